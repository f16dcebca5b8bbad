//! The money that one call moves.

use serde::{Deserialize, Serialize};

use crate::money::Money;
use crate::payee::Payee;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    Out,
    In,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    pub amount: Money,
    /// The other party: who is paid, or for money in, who is asked to pay.
    pub payee: Payee,
    pub direction: Direction,
}
