//! When each person chose their password. An account that was made for a hold must not approve it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::documents::Document;
use crate::model::caller::Identity;

/// People who sign in at an outside provider have none: no administrator here can take their
/// credential.
#[derive(Serialize, Deserialize)]
pub struct Enrolment {
    pub person: Identity,
    pub at: Timestamp,
    /// Whether nobody had enrolled before, so that nobody else could approve what was already held.
    pub is_first: bool,
}

impl Document for Enrolment {
    const KIND: &str = "enrolment";

    fn id(&self) -> String {
        self.person.to_string()
    }
}
