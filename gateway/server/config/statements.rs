//! Each upstream's `statement_layouts`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Config;
use crate::base::shipped;
use crate::base::source::{Source, SourceError};
use crate::evidence::statements::Layout;

/// By upstream, in the order in which they are tried.
pub type StatementLayouts = BTreeMap<String, Vec<Arc<Layout>>>;

impl Config {
    pub(super) fn statement_layouts(&self) -> Result<StatementLayouts, SourceError> {
        let load = |source: Source| Layout::load(&source).map(Arc::new);
        let shipped = shipped::STATEMENT_LAYOUTS
            .all()
            .map(|(_, source)| load(source));
        let shipped: Vec<_> = shipped.collect::<Result<_, _>>()?;
        let mut by_upstream = StatementLayouts::new();
        for (name, config) in &self.file.upstreams {
            let mut layouts = Vec::new();
            for written in &config.statement_layouts {
                let source = shipped::STATEMENT_LAYOUTS.name_or_path(written, &self.base);
                layouts.push(load(source.map_err(|error| {
                    self.error_at(name, format!("upstream {name}: {error}"))
                })?)?);
            }
            if layouts.is_empty() {
                layouts.clone_from(&shipped);
            }
            by_upstream.insert(name.get_ref().clone(), layouts);
        }
        Ok(by_upstream)
    }
}
