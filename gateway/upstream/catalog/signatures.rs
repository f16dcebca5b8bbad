//! Supplies the tools' pinned schemas to the checks of what names their arguments: the policy's
//! rules, and manifests.

use rmcp::model::Tool;

use crate::base::source::SourceError;
use crate::policy::{KnownTools, Signatures};
use crate::store::Location;
use crate::upstream::connection::{Endpoint, Listing, UpstreamSettings};
use crate::upstream::schema::{Shape, dialect};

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

/// Fails on a path that a manifest names, and that its tool's pinned schema cannot have.
///
/// Unless `is_strict`, two faults only withhold their tool, so that a server's new release cannot
/// keep the gateway from starting: a missing top-level argument, and any in a shipped manifest.
pub fn check_manifests(
    store: &Location,
    upstreams: &[UpstreamSettings],
    is_strict: bool,
) -> Result<(), SourceError> {
    for upstream in upstreams {
        let Some(manifest) = &upstream.manifest else {
            continue;
        };
        for tool in pinned_tools(store, upstream).unwrap_or_default() {
            let Some(spec) = manifest.tools.get(&*tool.name) else {
                continue;
            };
            let shape = Shape::of(&dialect::standard(&tool.input_schema));
            for entry in spec.entries().filter(|entry| entry.is_served()) {
                if let Err(fault) = entry.narrow(shape.clone())
                    && (is_strict || !(fault.path.is_top_level() || manifest.is_shipped()))
                {
                    return Err(manifest.locate(&tool.name, fault));
                }
            }
        }
    }
    Ok(())
}

pub fn known_tools<'a>(upstream: &'a UpstreamSettings, tools: &'a [Tool]) -> KnownTools<'a> {
    let manifest = upstream
        .manifest
        .as_ref()
        .map(|manifest| manifest.tools.keys().map(String::as_str).collect());
    let undescribed = upstream
        .manifest
        .iter()
        .flat_map(|manifest| &manifest.tools);
    let undescribed = undescribed.flat_map(|(tool, spec)| {
        let paths = spec
            .entries()
            .flat_map(|entry| entry.arguments_beyond_schema());
        paths.map(|path| (tool.as_str(), path.split().0))
    });
    KnownTools {
        undescribed: undescribed.collect(),
        name: &upstream.name,
        prefix: &upstream.prefix,
        manifest,
        tools,
    }
}
