//! Says whether a path under `data` leads to anything: a package, a rule, or a member of the data files.

use std::collections::BTreeSet;

use super::schema::Missing;
use crate::policy::data::Data;
use crate::policy::module::Module;

/// One step of such a path, where a rule takes it.
pub(super) struct Reference {
    pub line: usize,
    pub parent: Vec<String>,
    pub key: String,
}

impl Reference {
    /// A data file may lack a member today and have it tomorrow, unlike a package or `data` itself.
    pub fn is_into_a_file(&self, data: &Data) -> bool {
        self.parent.first().is_some_and(|root| data.has_document(root))
    }

    pub fn check(&self, modules: &[Module], data: &Data) -> Result<(), Missing> {
        let Some(documents) = data.members(&self.parent) else { return Ok(()) };
        let parent: String = self.parent.iter().map(|key| format!("{key}.")).collect();
        let defined = modules.iter().flat_map(|module| {
            let rules = module.heads.iter().map(|head| format!("{}.{}", module.package, head.name()));
            rules.chain([module.package.clone()])
        });
        let next_name = |path: String| Some(path.strip_prefix(&parent)?.split('.').next()?.to_owned());
        let others: BTreeSet<String> = defined.filter_map(next_name).chain(documents).collect();
        if others.contains(&self.key) {
            return Ok(());
        }
        Err(Missing {
            parent: format!("data.{parent}").trim_end_matches('.').to_owned(),
            key: self.key.clone(),
            others,
        })
    }
}
