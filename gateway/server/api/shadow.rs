//! Where the shadow policy would decide otherwise than the policy in force.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AdminContext, Reply};
use crate::base::source::SourceError;
use crate::evidence::shadow::{self, ShadowResults};
use crate::model::reason::Code;
use crate::policy::Shadow;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShadowQuery {
    /// A revision of the shadow policy other than the one that this node has loaded.
    pub revision: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShadowView {
    /// Whether this node has `shadow_policies`.
    pub is_configured: bool,
    /// The revision of the shadow policy that this node has loaded.
    pub loaded_revision: Option<String>,
    pub revision_in_force: String,
    /// Why the shadow policy, as it is now, does not load or cannot be downloaded.
    pub problem: Option<String>,
    /// Calls in this node's queue.
    pub waiting: u64,
    /// False if other teams' calls are left out.
    pub covers_all_teams: bool,
    /// From every node. Null until a call has been compared or dropped.
    pub results: Option<ShadowResults>,
    /// Earlier revisions and other nodes', the latest first.
    pub other_revisions: Vec<ShadowRevision>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShadowRevision {
    pub revision: String,
    #[schemars(with = "String")]
    pub last_at: Timestamp,
    pub calls: u64,
    pub changed_calls: u64,
}

pub(super) async fn show(admin: &AdminContext, _: &str, query: ShadowQuery) -> Reply<ShadowView> {
    let (policy, viewer) = (&admin.app().pipeline.policy, admin.permissions.clone());
    let reading =
        (admin.app().ledger).read(move |ledger, tx, now| shadow::results(ledger, tx, &viewer, now));
    let mut all = reading.await?;

    let status = policy.shadow().map(|shadow| shadow.tracker.status());
    let loaded_revision = (status.as_ref().map(|status| status.revision.clone()))
        .filter(|revision| !revision.is_empty());
    let wanted = query.revision.as_ref().or(loaded_revision.as_ref());
    let found = all
        .iter()
        .position(|results| Some(&results.revision) == wanted);
    if found.is_none() && wanted != loaded_revision.as_ref() {
        return Err(Code::NotFound.because("No call was compared under that revision."));
    }
    let mut results = found.map(|index| all.remove(index));
    let (waiting, uncommitted_drops) = policy.shadow().map_or((0, 0), Shadow::backlog);
    if let Some(results) = results
        .as_mut()
        .filter(|_| wanted == loaded_revision.as_ref())
    {
        results.dropped += uncommitted_drops;
    }
    let fault = status.and_then(|status| status.rejection.or(status.outage));
    let summary = |results: ShadowResults| ShadowRevision {
        revision: results.revision,
        last_at: results.last_at,
        calls: results.differences.calls,
        changed_calls: results.differences.changed.calls,
    };
    Ok(ShadowView {
        is_configured: policy.shadow().is_some(),
        loaded_revision,
        revision_in_force: policy.current().revision().to_owned(),
        problem: fault.map(|fault| admin.policy_fault(&fault.error)),
        waiting,
        covers_all_teams: admin.permissions.sees_all(),
        results,
        other_revisions: all.into_iter().map(summary).collect(),
    })
}

impl AdminContext {
    /// Why a policy does not load, as far as the person may read that. The cause can quote a line
    /// of the file, with its comment.
    pub fn policy_fault(&self, error: &SourceError) -> String {
        if self.acts_on_payments() {
            self.app.pipeline.profile.mask.text(&error.to_string())
        } else {
            format!("The fault is in {}.", error.file)
        }
    }
}
