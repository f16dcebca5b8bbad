//! The upstreams' prompts and resources under one set of names, and which upstream each belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use rmcp::model::{JsonObject, Prompt, Resource, ResourceTemplate};
use serde_json::Value;

use super::{Method, Tool};
use crate::base::text::quoted;
use crate::model::reason::{Code, Reason};
use crate::upstream::connection::{Inventory, Upstream};

/// URIs stay as their upstream wrote them, so that links in its results work. Where two
/// upstreams would both answer to one, this prefix and the upstream's name tell them apart.
const QUALIFIED: &str = "lango://upstreams/";

/// One upstream's prompts, resources and templates.
pub struct UpstreamListing {
    pub upstream: Arc<Upstream>,
    prompts: Vec<Prompt>,
    resources: Vec<Resource>,
    templates: Vec<ResourceTemplate>,
    has_fault: bool,
    /// Matches the URIs that its templates expand to.
    patterns: Vec<Regex>,
    /// One pseudo-tool for each MCP method, so that these requests cross the pipeline like tool
    /// calls.
    methods: Vec<Arc<Tool>>,
}

impl UpstreamListing {
    pub(super) fn new(upstream: &Arc<Upstream>, inventory: &Inventory) -> Self {
        let templates = inventory
            .templates
            .iter()
            .map(|template| &template.uri_template);
        // Some servers list templates among their resources.
        let patterns = templates.chain(
            inventory
                .resources
                .iter()
                .map(|resource| &resource.uri)
                .filter(|uri| uri.contains('{')),
        );
        let methods = [Method::ReadResource, Method::GetPrompt, Method::Complete];
        Self {
            upstream: upstream.clone(),
            prompts: inventory.prompts.clone(),
            resources: inventory.resources.clone(),
            templates: inventory.templates.clone(),
            has_fault: inventory.fault.is_some(),
            patterns: patterns.filter_map(|template| pattern(template)).collect(),
            methods: methods
                .into_iter()
                .map(|method| Arc::new(Tool::for_method(upstream, method)))
                .collect(),
        }
    }

    fn name(&self) -> &str {
        &self.upstream.settings.name
    }

    /// 2 for a URI or template that it lists, 1 for an expansion of a template, else 0.
    fn claim_on(&self, uri: &str) -> u8 {
        let listed = self.resources.iter().any(|resource| resource.uri == uri)
            || self
                .templates
                .iter()
                .any(|template| template.uri_template == uri);
        if listed {
            2
        } else {
            self.patterns
                .iter()
                .any(|pattern| pattern.is_match(uri))
                .into()
        }
    }

    fn reason_to_withhold(&self, uri: &str) -> Option<&String> {
        let withheld = &self.upstream.settings.manifest.as_ref()?.withheld_resources;
        let uri = uri.to_lowercase();
        withheld
            .iter()
            .find(|(prefix, _)| uri.starts_with(&prefix.to_lowercase()))
            .map(|(_, reason)| reason)
    }
}

/// Only routing depends on this, so each `{expression}` may match anything.
fn pattern(template: &str) -> Option<Regex> {
    let literals: Vec<String> = template
        .split(['{', '}'])
        .step_by(2)
        .map(regex::escape)
        .collect();
    Regex::new(&format!("^{}$", literals.join(".*"))).ok()
}

#[derive(Default)]
pub struct ResourceCatalog {
    listings: Vec<Arc<UpstreamListing>>,
    pub prompts: Vec<Prompt>,
    pub resources: Vec<Resource>,
    pub templates: Vec<ResourceTemplate>,
    /// Some upstream offers prompts or resources and failed to list them.
    pub is_incomplete: bool,
}

impl ResourceCatalog {
    pub(super) fn new(listings: Vec<Arc<UpstreamListing>>) -> Self {
        let mut claims = BTreeMap::<String, usize>::new();
        for listing in &listings {
            let uris = listing
                .resources
                .iter()
                .map(|resource| &resource.uri)
                .chain(
                    listing
                        .templates
                        .iter()
                        .map(|template| &template.uri_template),
                );
            let prompts = listing
                .prompts
                .iter()
                .map(|prompt| format!("{}{}", listing.upstream.settings.prefix, prompt.name));
            uris.cloned()
                .chain(prompts)
                .for_each(|name| *claims.entry(name).or_default() += 1);
        }
        let mut resource_catalog = Self::default();
        for listing in &listings {
            let is_shared = |name: &String| claims.get(name).is_some_and(|claims| *claims > 1);
            let served = |uri: &String| {
                let is_taken = is_shared(uri) || uri.starts_with("lango:");
                let served = if is_taken {
                    format!("{QUALIFIED}{}/{uri}", listing.name())
                } else {
                    uri.clone()
                };
                listing.reason_to_withhold(uri).is_none().then_some(served)
            };
            for mut resource in listing.resources.iter().cloned() {
                let Some(uri) = served(&resource.uri) else {
                    continue;
                };
                resource.uri = uri;
                resource_catalog.resources.push(resource);
            }
            for mut template in listing.templates.iter().cloned() {
                let Some(uri) = served(&template.uri_template) else {
                    continue;
                };
                template.uri_template = uri;
                resource_catalog.templates.push(template);
            }
            for mut prompt in listing.prompts.iter().cloned() {
                prompt.name.insert_str(0, &listing.upstream.settings.prefix);
                if !is_shared(&prompt.name) {
                    resource_catalog.prompts.push(prompt);
                }
            }
        }
        Self {
            is_incomplete: listings.iter().any(|listing| listing.has_fault),
            listings,
            ..resource_catalog
        }
    }

    /// Whether any upstream has been listed since the gateway started.
    pub(super) fn has_any_listing(&self) -> bool {
        !self.listings.is_empty()
    }

    /// Finds the upstream that a request is for, and rewrites its parameters in that upstream's
    /// names.
    pub fn route(&self, method: Method, params: &mut JsonObject) -> Result<Arc<Tool>, Reason> {
        let names = if method == Method::Complete {
            params.get_mut("ref").and_then(Value::as_object_mut)
        } else {
            Some(params)
        };
        let listing = match names.map(|names| {
            names
                .iter_mut()
                .find(|(key, _)| *key == "uri" || *key == "name")
        }) {
            Some(Some((key, Value::String(name)))) => {
                let (listing, own) = if key == "uri" {
                    self.resource(name)?
                } else {
                    self.prompt(name)?
                };
                *name = own.to_owned();
                Some(listing)
            }
            _ => None,
        };
        let tool =
            listing.and_then(|listing| listing.methods.iter().find(|tool| tool.method == method));
        tool.cloned()
            .ok_or_else(|| Code::InvalidRequest.because("The request names no prompt or resource."))
    }

    /// The resource's upstream, and its URI there.
    pub fn resource<'a>(&self, uri: &'a str) -> Result<(&UpstreamListing, &'a str), Reason> {
        let (owners, own): (Vec<&Arc<UpstreamListing>>, _) = match uri
            .strip_prefix(QUALIFIED)
            .and_then(|rest| rest.split_once('/'))
        {
            Some((upstream, own)) => (
                self.listings
                    .iter()
                    .filter(|listing| listing.name() == upstream)
                    .collect(),
                own,
            ),
            None => {
                // A link in a tool's result need not be listed. An unlisted URI is routed only if
                // exactly one upstream has resources.
                let with_resources = || {
                    self.listings.iter().filter(|listing| {
                        !(listing.resources.is_empty() && listing.templates.is_empty())
                    })
                };
                let strongest = with_resources()
                    .map(|listing| listing.claim_on(uri))
                    .max()
                    .unwrap_or_default();
                let owners: Vec<_> = with_resources()
                    .filter(|listing| listing.claim_on(uri) == strongest)
                    .collect();
                (
                    if strongest == 0 && owners.len() > 1 {
                        Vec::new()
                    } else {
                        owners
                    },
                    uri,
                )
            }
        };
        let listing = only(&owners, "resource", uri)?;
        match listing.reason_to_withhold(own) {
            Some(reason) => {
                Err(Code::ToolWithheld.because(format!("{} is withheld: {reason}.", quoted(uri))))
            }
            None => Ok((listing, own)),
        }
    }

    fn prompt<'a>(&self, name: &'a str) -> Result<(&UpstreamListing, &'a str), Reason> {
        let unprefixed_name = |listing: &UpstreamListing| {
            name.strip_prefix(&listing.upstream.settings.prefix)
                .unwrap_or_default()
        };
        let has_it = |listing: &&Arc<UpstreamListing>| {
            listing
                .prompts
                .iter()
                .any(|prompt| prompt.name == unprefixed_name(listing))
        };
        let listing = only(
            &self.listings.iter().filter(has_it).collect::<Vec<_>>(),
            "prompt",
            name,
        )?;
        Ok((listing, unprefixed_name(listing)))
    }
}

fn only<'a>(
    owners: &[&'a Arc<UpstreamListing>],
    kind: &str,
    name: &str,
) -> Result<&'a UpstreamListing, Reason> {
    match owners {
        [listing] => Ok(listing),
        [] => Err(Code::NotFound.because(format!("There is no {kind} {}.", quoted(name)))),
        _ => {
            let sides: Vec<&str> = owners.iter().map(|listing| listing.name()).collect();
            let remedy = if kind == "prompt" {
                "give one another prefix".to_owned()
            } else {
                format!("read {QUALIFIED}UPSTREAM/URI")
            };
            Err(Code::InvalidRequest.because(format!(
                "{} all offer the {kind} {}; {remedy}.",
                sides.join(" and "),
                quoted(name)
            )))
        }
    }
}
