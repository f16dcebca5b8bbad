//! `lango nodes`.

use super::Options;
use super::admin::Admin;
use super::output::{plain, show, table, time};
use crate::server::api::nodes::NodeView;
use crate::server::reload::FileState;

/// Fails unless every node runs what is on its disk, and all run the same, so that a deployment can
/// wait for that.
pub async fn list(options: &Options) -> anyhow::Result<()> {
    let nodes: Vec<NodeView> = Admin::connect(options)?.get(&["nodes"], &()).await?;
    let revision = |revision: &str, state: FileState| match state {
        FileState::Loaded => revision.to_owned(),
        state => format!("{revision} ({})", state.label()),
    };
    let row = |node: &NodeView| {
        let own = if node.is_this_node { " (this)" } else { "" };
        [
            format!("{}{own}", node.name),
            node.version.clone(),
            revision(&node.config_revision, node.config_file),
            time(node.config_loaded_at),
            revision(&node.policy_revision, node.policy_folder),
        ]
    };
    let headings = ["NODE", "VERSION", "CONFIGURATION", "LOADED", "POLICY"];
    show(options, &nodes[..], |nodes| {
        table(headings, nodes.iter().map(row), "")
    })?;
    let mut warnings: Vec<String> = nodes.iter().flat_map(NodeView::warnings).collect();
    let own = nodes.iter().filter(|node| node.is_this_node);
    warnings.extend(
        own.filter_map(NodeView::policy_warning)
            .map(|warning| format!("{warning} Run `lango check`.")),
    );
    let lines: Vec<String> = warnings.iter().map(|warning| plain(warning)).collect();
    anyhow::ensure!(lines.is_empty(), "{}", lines.join("\n"));
    Ok(())
}
