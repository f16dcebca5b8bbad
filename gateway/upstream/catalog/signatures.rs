//! Supplies the tools' schemas to the policy linter, which checks the rules that read their
//! arguments.

use rmcp::model::Tool;

use crate::policy::{KnownTools, Signatures};
use crate::store::Location;
use crate::upstream::connection::{Endpoint, Listing, UpstreamSettings};

/// An upstream's tools as they were pinned. The sandbox's are known before it has ever run.
pub fn pinned_tools(store: &Location, upstream: &UpstreamSettings) -> Option<Vec<Tool>> {
    let pins = store.read_pins(&upstream.name).ok().flatten();
    let listing = pins.and_then(|text| serde_json::from_str::<Listing>(&text).ok());
    let is_sandbox = matches!(&upstream.endpoint, Endpoint::Stdio(program) if std::env::current_exe().is_ok_and(|own| own == program.path))
        && upstream.manifest.is_some();
    listing
        .map(|listing| listing.into_values().collect())
        .or_else(|| is_sandbox.then(super::sandbox::tools))
}

/// The schemas available without a running gateway. An unreadable store counts as having no pins.
pub fn pinned_signatures(store: &Location, upstreams: &[UpstreamSettings]) -> Signatures {
    let mut signatures = Signatures::default();
    for upstream in upstreams {
        signatures.add(&known_tools(
            upstream,
            &pinned_tools(store, upstream).unwrap_or_default(),
        ));
    }
    signatures
}

pub fn known_tools<'a>(upstream: &'a UpstreamSettings, tools: &'a [Tool]) -> KnownTools<'a> {
    let manifest = upstream
        .manifest
        .as_ref()
        .map(|manifest| manifest.tools.keys().map(String::as_str).collect());
    KnownTools {
        name: &upstream.name,
        prefix: &upstream.prefix,
        manifest,
        tools,
    }
}
