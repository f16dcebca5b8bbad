//! The agent in whose name people's batches are made.
//!
//! Budgets, daily limits, freezes and the duplicate rule all go by agent. So the uploads of a team
//! share one, and more people do not mean more to spend. Each batch is on behalf of the person who
//! uploaded it, who therefore cannot approve it.

use jiff::Timestamp;
use serde_json::Map;

use super::caller::{Caller, ISSUED_AT_MS_CLAIM, Identity};
use super::scope;

const AGENT: &str = "lango-uploads";

impl Identity {
    /// `lango-uploads`, or for a team, `lango-uploads.TEAM`.
    pub fn for_uploads(team: Option<&str>) -> Self {
        Self::new(team.map_or(AGENT.to_owned(), |team| format!("{AGENT}.{team}")))
    }

    /// Whether this is, in any letter case, the name of an agent of uploads. No token may have one.
    pub fn is_reserved_for_uploads(&self) -> bool {
        let first_part = self.as_str().split('.').next();
        first_part.is_some_and(|part| part.eq_ignore_ascii_case(AGENT))
    }

    /// The team whose uploads this is the agent of.
    pub fn team_of_uploads(&self) -> Option<&str> {
        self.as_str().strip_prefix(AGENT)?.strip_prefix('.')
    }
}

impl Caller {
    /// Revoking the agent stops the batches that were uploaded before `now`.
    pub fn for_upload(person: &Identity, team: Option<&str>, now: Timestamp) -> Self {
        Self {
            id: Identity::for_uploads(team),
            client: None,
            on_behalf_of: Some(person.clone()),
            scopes: [scope::EXECUTE.to_owned()].into(),
            claims: Map::from_iter([(ISSUED_AT_MS_CLAIM.to_owned(), now.as_millisecond().into())]),
            why_no_scope: None,
        }
    }

    /// The person who uploaded this caller's batch, if it is an upload.
    pub fn uploader(&self) -> Option<&Identity> {
        let is_upload = self.id.as_str() == AGENT || self.id.team_of_uploads().is_some();
        self.on_behalf_of.as_ref().filter(|_| is_upload)
    }
}
