//! What an upstream offers: its tools, prompts and resources.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use rmcp::model::{ErrorCode, Prompt, Resource, ResourceTemplate, Tool};
use rmcp::service::MergedList;
use rmcp::{Peer, RoleClient, ServiceError};

use super::cause;
use super::tool_list::ToolList;
use crate::base::digest::digest;

const MAX_LIST_PAGES: usize = 100;

/// An upstream's tools by name.
pub type Listing = BTreeMap<String, Tool>;

/// Changes with anything that a client or a model would see, but not with the order of keys.
pub fn definition_digest(tool: &Tool) -> String {
    digest([serde_json::json!(tool).to_string()])[..16].to_owned()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub tools: Listing,
    pub prompts: Vec<Prompt>,
    pub resources: Vec<Resource>,
    pub templates: Vec<ResourceTemplate>,
    /// Why some part could not be listed. The rest is still served.
    pub fault: Option<String>,
}

impl Inventory {
    pub(super) async fn take(peer: &Peer<RoleClient>) -> anyhow::Result<Self> {
        let offers = peer
            .peer_info()
            .map(|info| info.capabilities.clone())
            .unwrap_or_default();
        let mut inventory = Self::default();
        let listed = match ToolList::fetch(peer, MAX_LIST_PAGES).await {
            Err(ServiceError::McpError(_)) if offers.tools.is_none() => Ok(ToolList::default()),
            listed => listed,
        };
        let ToolList { tools, unreadable } = listed
            .map_err(|error| anyhow!("cannot list its tools: {}", cause::of_request(&error)))?;
        if unreadable > 0 {
            inventory.fault = Some(format!(
                "{unreadable} of its tools have no name, and are left out"
            ));
        }
        for tool in tools {
            if let Some(twice) = inventory.tools.insert(tool.name.to_string(), tool) {
                bail!("it lists the tool {:?} twice", twice.name);
            }
        }
        if offers.prompts.is_some() {
            inventory.prompts = inventory.items(
                "prompts",
                peer.list_all_prompts_with_max_pages(MAX_LIST_PAGES).await,
            );
        }
        if offers.resources.is_some() {
            let resources = peer.list_all_resources_with_max_pages(MAX_LIST_PAGES).await;
            let templates = peer
                .list_all_resource_templates_with_max_pages(MAX_LIST_PAGES)
                .await;
            inventory.resources = inventory.items("resources", resources);
            inventory.templates = inventory.items("resource templates", templates);
        }
        Ok(inventory)
    }

    fn items<T>(&mut self, what: &str, listed: Result<MergedList<T>, ServiceError>) -> Vec<T> {
        match listed {
            Ok(list) => return list.items,
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {}
            Err(error) => {
                self.fault = Some(format!(
                    "cannot list its {what}: {}",
                    cause::of_request(&error)
                ))
            }
        }
        Vec::new()
    }
}
