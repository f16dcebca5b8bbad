//! Which tools agents can call, and why the others are withheld.

mod arguments;
mod cases;
mod diff;
mod lango_pay;
mod listing;
mod listings;
mod pins;
mod registry;
mod resource_catalog;
pub mod sandbox;
pub mod signatures;
mod tool;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use arguments::{Checked, take_key};
pub use listing::key_schema;
pub use listings::{Listings, UpstreamReport};
pub use pins::{Change, Difference};
pub use registry::{Registry, RegistryChange};
pub use resource_catalog::ResourceCatalog;
use resource_catalog::UpstreamListing;
pub use tool::{KEY_ARGUMENT, Method, Tool};

use super::connection::ChangeNotification;
use crate::base::text::quoted;
use crate::model::reason::{Code, Reason};

/// Names that Lango's own tools have or may come to have.
const OWN_PREFIX: &str = "lango_";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Withheld {
    pub upstream: String,
    /// The upstream's name for the tool, without the prefix.
    pub tool: String,
    /// The name that agents would call it by.
    pub name: String,
    pub reason: String,
    /// The tool was pinned, and has changed or gone since. No other upstream may take its name.
    #[serde(skip)]
    reserves_name: bool,
}

/// One upstream's part of the catalog.
#[derive(Default)]
struct Offer {
    tools: Vec<Arc<Tool>>,
    withheld: Vec<Withheld>,
    listing: Option<Arc<UpstreamListing>>,
}

/// A snapshot. Any change replaces it whole.
#[derive(Default)]
pub struct Catalog {
    tools: BTreeMap<String, Arc<Tool>>,
    withheld: Vec<Withheld>,
    pub resource_catalog: ResourceCatalog,
}

impl Catalog {
    /// Merges all upstreams' tools. Tools whose names collide are all withheld, so start-up order
    /// cannot decide which is served.
    fn merge<'a>(offers: impl Iterator<Item = &'a Offer> + Clone) -> Self {
        let resource_catalog = ResourceCatalog::new(
            offers
                .clone()
                .filter_map(|offer| offer.listing.clone())
                .collect(),
        );
        let mut catalog = Self {
            resource_catalog,
            ..Self::default()
        };
        let mut claims = BTreeMap::<&str, Vec<&Arc<Tool>>>::new();
        for offer in offers {
            catalog.withheld.extend(offer.withheld.iter().cloned());
            offer
                .tools
                .iter()
                .for_each(|tool| claims.entry(tool.name()).or_default().push(tool));
        }
        for (name, claimants) in claims {
            let mut sides: Vec<String> = claimants
                .iter()
                .map(|tool| format!("{} of {}", tool.unprefixed_name(), tool.for_policy.upstream))
                .collect();
            // A withheld tool keeps its name, or calls meant for it would reach another upstream.
            let paused = catalog
                .withheld
                .iter()
                .filter(|withheld| withheld.name == name && withheld.reserves_name);
            sides.extend(
                paused.map(|withheld| format!("{} of {}", withheld.tool, withheld.upstream)),
            );
            if name.starts_with(OWN_PREFIX) {
                sides.push("Lango's own tools".to_owned());
            }
            if let ([tool], 1) = (&claimants[..], sides.len()) {
                catalog.tools.insert(name.to_owned(), (*tool).clone());
                continue;
            }
            sides.sort_unstable();
            let reason = format!(
                "the name {name} collides: {}; give one upstream another prefix",
                sides.join(" and ")
            );
            catalog
                .withheld
                .extend(claimants.iter().map(|tool| Withheld {
                    upstream: tool.for_policy.upstream.clone(),
                    tool: tool.unprefixed_name().to_owned(),
                    name: name.to_owned(),
                    reason: reason.clone(),
                    reserves_name: false,
                }));
        }
        catalog
    }

    fn changes_since(&self, before: &Self) -> impl Iterator<Item = ChangeNotification> {
        let (now, then) = (&self.resource_catalog, &before.resource_catalog);
        let changes = [
            (
                ChangeNotification::Tools,
                !self
                    .tools()
                    .map(|tool| &tool.listed)
                    .eq(before.tools().map(|tool| &tool.listed)),
            ),
            (ChangeNotification::Prompts, now.prompts != then.prompts),
            (
                ChangeNotification::Resources,
                now.resources != then.resources || now.templates != then.templates,
            ),
        ];
        changes
            .into_iter()
            .filter_map(|(changes, has_changed)| has_changed.then_some(changes))
    }

    pub fn tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values()
    }

    pub fn withheld(&self) -> &[Withheld] {
        &self.withheld
    }

    pub fn named(&self, name: &str) -> Result<&Arc<Tool>, Reason> {
        self.tools
            .get(name)
            .ok_or_else(|| self.unavailable_reason(name, |withheld| withheld.name == name))
    }

    /// Finds a tool by upstream and unprefixed name, which stay the same when the prefix changes.
    pub fn of_upstream(&self, upstream: &str, unprefixed_name: &str) -> Result<&Arc<Tool>, Reason> {
        (self.tools().find(|tool| {
            tool.for_policy.upstream == upstream && tool.unprefixed_name() == unprefixed_name
        }))
        .ok_or_else(|| {
            self.unavailable_reason(unprefixed_name, |withheld| {
                withheld.upstream == upstream && withheld.tool == unprefixed_name
            })
        })
    }

    fn unavailable_reason(&self, name: &str, is_wanted: impl Fn(&&Withheld) -> bool) -> Reason {
        match self.withheld.iter().find(is_wanted) {
            Some(withheld) => Code::ToolWithheld.because(format!(
                "{} is withheld: {}.",
                quoted(name),
                withheld.reason
            )),
            None => Code::UnknownTool.because(format!(
                "There is no tool {}. List the tools again.",
                quoted(name)
            )),
        }
    }
}
