//! The configuration and policy that each node runs, and any edit that is not in force.

use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, table, text, time};
use super::policy::rejection_alert;
use super::request::AuthenticatedRequest;
use crate::server::api::NODES;
use crate::server::api::nodes::NodeView;
use crate::server::api::views::Nothing;
use crate::server::reload::FileState;

pub const PATH: &str = "/console/configuration";

/// Nothing while every node runs what is on its disk, and all run the same.
pub fn alerts(request: &AuthenticatedRequest, nodes: &[NodeView]) -> Markup {
    html! {
        @for warning in nodes.iter().flat_map(NodeView::warnings) {
            p.alert.bad {
                (text(warning))
                @if request.uri.path() != PATH { " " a href=(PATH) { "See the nodes" } }
            }
        }
    }
}

pub async fn show(request: AuthenticatedRequest) -> Page {
    let nodes = request.admin.perform(&NODES, "", Nothing {}).await?;
    let revision = |revision: &str, state: FileState| {
        html! { code { (revision) } @if state != FileState::Loaded { " " (badge("bad", state.label())) } }
    };
    let row = |node: &NodeView| {
        [
            html! { (text(&node.name)) @if node.is_this_node { " " (badge("", "this node")) } },
            text(&node.version),
            revision(&node.config_revision, node.config_file),
            time(&request, node.config_loaded_at),
            revision(&node.policy_revision, node.policy_folder),
            html! { @if node.differs_in.is_empty() { "Nothing" } @else { (text(node.differs_in.join(", "))) } },
        ]
    };
    let headings = [
        "Node",
        "Version",
        "Configuration",
        "Loaded",
        "Policy",
        "Differs in",
    ];
    let content = html! {
        div #nodes data-live {
            (rejection_alert(&request))
            (alerts(&request, &nodes))
            (table(headings, nodes.iter().map(row), ""))
            p.hint { "Each node reloads its own files within seconds of a change. A node that has died stays listed for 30 seconds." }
        }
    };
    page(&request, "Configuration", content).await
}
