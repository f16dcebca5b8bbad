//! The nodes that serve the store, and whether they run the same configuration and policy.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::Nothing;
use super::{AdminContext, Reply};
use crate::server::nodes::{self, NodeRecord, NodeState};
use crate::server::reload::FileState;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    /// Its host's name and its port.
    pub name: String,
    /// Whether it is the node that answered. That one is listed first.
    pub is_this_node: bool,
    pub version: String,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
    pub config_revision: String,
    #[schemars(with = "String")]
    pub config_loaded_at: Timestamp,
    pub config_file: FileState,
    /// Why the configuration on its disk is not in force. An auditor is not told of a fault's cause.
    pub config_problem: Option<String>,
    pub policy_revision: String,
    pub policy_folder: FileState,
    /// The settings in which it differs from the node that answered, and `policy` or `version`.
    pub differs_in: Vec<String>,
}

pub(super) async fn list(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<NodeView>> {
    let app = admin.app();
    let own = NodeRecord {
        state: NodeState::of(app).await,
        seen_at: app.ledger.clock.now(),
    };
    let view = |NodeRecord { state, seen_at }| NodeView {
        differs_in: state.differences_from(&own.state),
        is_this_node: state.node == own.state.node,
        name: state.node.name,
        version: state.version,
        started_at: state.node.started_at,
        seen_at,
        config_revision: state.config_revision,
        config_loaded_at: state.config_loaded_at,
        config_file: state.config_file,
        // The cause of a fault can quote the file.
        config_problem: (state.config_problem)
            .filter(|_| admin.acts_on_payments() || state.config_file == FileState::NeedsRestart),
        policy_revision: state.policy_revision,
        policy_folder: state.policy_folder,
    };
    let others = nodes::others(app).await?;
    Ok([own.clone()].into_iter().chain(others).map(view).collect())
}

impl NodeView {
    /// What an operator must act on, as sentences.
    pub fn warnings(&self) -> Vec<String> {
        let (name, mut warnings) = (&self.name, Vec::new());
        if [self.config_file, self.policy_folder].contains(&FileState::Pending) {
            warnings.push(format!("An edit on the disk of {name} is not loaded yet."));
        }
        if matches!(
            self.config_file,
            FileState::Rejected | FileState::NeedsRestart
        ) {
            let cause = self.config_problem.as_deref().unwrap_or("it does not load");
            warnings.push(format!(
                "The configuration on the disk of {name} is not in force: {cause}. The last good one still is."
            ));
        }
        // This node's own policy has an alert with the cause.
        warnings.extend(self.policy_warning().filter(|_| !self.is_this_node));
        if !self.differs_in.is_empty() {
            warnings.push(format!(
                "{name} differs from this node in {}, so a call may be decided otherwise there.",
                self.differs_in.join(", ")
            ));
        }
        warnings
    }

    pub fn policy_warning(&self) -> Option<String> {
        let fault = match self.policy_folder {
            FileState::Rejected => "does not load",
            FileState::Unreachable => "cannot be downloaded",
            _ => return None,
        };
        Some(format!(
            "The latest policy of {} {fault}. The last good one is in force.",
            self.name
        ))
    }
}

impl FileState {
    pub fn label(self) -> &'static str {
        match self {
            Self::Loaded => "in force",
            Self::Rejected => "edit rejected",
            Self::NeedsRestart => "needs a restart",
            Self::Pending => "edit not loaded yet",
            Self::Unreachable => "server unreachable",
        }
    }
}
