//! Account changes that wait for a second person.
//!
//! Whoever adds or resets an account receives its enrolment link, and could use it to approve a
//! payment twice. So once two people can approve payments, adding or resetting an account also
//! needs two.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Person, links};
use crate::base::clock::after;
use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::caller::Identity;
use crate::model::scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AccountChange {
    Add,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RequestState {
    Open,
    Approved,
    Denied,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AccountRequest {
    pub id: Uuid,
    pub change: AccountChange,
    /// The account as it will be stored on approval.
    pub person: Person,
    pub by: Identity,
    pub created_at: Timestamp,
    pub state: RequestState,
}

impl Document for AccountRequest {
    const KIND: &str = "account_request";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.created_at, links::LIFETIME))
    }
}

impl AccountRequest {
    /// Oldest first.
    pub fn all_open(tx: &mut dyn Tx, now: Timestamp) -> Stored<Vec<Self>> {
        let mut requests = tx.all::<Self>(now)?;
        requests.retain(|request| request.state == RequestState::Open);
        Ok(requests)
    }

    pub(super) fn withdraw(
        tx: &mut dyn Tx,
        which: impl Fn(&Self) -> bool,
        now: Timestamp,
    ) -> Stored<()> {
        Self::all_open(tx, now)?
            .iter()
            .filter(|request| which(request))
            .try_for_each(|request| tx.delete(request))
    }
}

/// A permanent marker. Without it, an administrator could remove the other approvers and then add
/// one alone.
#[derive(Serialize, Deserialize)]
struct HadTwoApprovers;

impl Document for HadTwoApprovers {
    const KIND: &str = "had_two_approvers";

    fn id(&self) -> String {
        String::new()
    }
}

/// Whether two people can approve, or ever could. Call it before every account change, since it
/// also stores the marker.
pub(super) fn has_had_two_approvers(tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
    if tx.get::<HadTwoApprovers>("", now)?.is_some() {
        return Ok(true);
    }
    let people = tx.all::<Person>(now)?;
    if people
        .iter()
        .filter(|person| person.has_enrolled() && person.scopes.contains(scope::DECIDE))
        .count()
        < 2
    {
        return Ok(false);
    }
    tx.put(&HadTwoApprovers).map(|()| true)
}
