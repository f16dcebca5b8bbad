//! Checks that each reference under `data` resolves, and that each package and data file is
//! referenced.

use std::collections::BTreeSet;

use super::PathSegment;
use super::schema::Missing;
use super::walk::Uses;
use crate::base::source::SourceError;
use crate::policy::data::{Data, PAYEE_LISTS};
use crate::policy::module::Module;

/// One step of a path under `data`, with its source position.
pub(super) struct Reference {
    pub file: String,
    pub line: usize,
    pub parent: Vec<String>,
    pub key: String,
}

impl Reference {
    pub fn check(&self, modules: &[Module], data: &Data) -> Result<(), SourceError> {
        let Some(documents) = data.members(&self.parent) else {
            return Ok(());
        };
        let parent: String = self.parent.iter().map(|key| format!("{key}.")).collect();
        let defined = modules.iter().flat_map(|module| {
            let rules = module
                .heads
                .iter()
                .map(|head| format!("{}.{}", module.package, head.name()));
            rules.chain([module.package.clone()])
        });
        let next_name =
            |path: String| Some(path.strip_prefix(&parent)?.split('.').next()?.to_owned());
        let others: BTreeSet<String> = defined.filter_map(next_name).chain(documents).collect();
        if others.contains(&self.key) {
            return Ok(());
        }
        let parent = format!("data.{parent}").trim_end_matches('.').to_owned();
        let mut message = Missing {
            parent,
            key: self.key.clone(),
            others,
        }
        .to_string();
        if self
            .parent
            .first()
            .is_some_and(|root| data.has_document(root))
        {
            message.push_str(" (read a member that may be absent with `object.get`)");
        }
        Err(SourceError {
            file: self.file.clone(),
            line: Some(self.line),
            message,
        })
    }
}

/// Refuses data, and packages outside `lango.rules`, that no rule reaches. `uses` has an entry for each module.
pub(super) fn check_all_reached(
    modules: &[Module],
    uses: &[Uses],
    tests: &[Module],
    data: &Data,
) -> Result<(), SourceError> {
    let is_reached = |target: &str| {
        let names: Vec<&str> = target.split('.').collect();
        let leads_there = |path: &Vec<PathSegment>| {
            let is_long_enough =
                path.len() >= names.len() || path.last() == Some(&PathSegment::Any);
            is_long_enough
                && path
                    .iter()
                    .zip(&names)
                    .all(|(step, name)| step.admits(name))
        };
        let mut others = modules
            .iter()
            .zip(uses)
            .filter(|(module, _)| module.package != target);
        others.any(|(_, uses)| uses.data_paths.iter().any(leads_there))
    };
    // Tests may keep their cases in a data file, and their helpers in a package.
    let is_for_tests =
        |name: &str| !PAYEE_LISTS.contains(&name) && tests.iter().any(|test| test.mentions(name));
    let custom = || modules.iter().filter(|module| !module.is_shipped);
    data.check_all_read(
        |path| is_reached(path) || is_for_tests(path),
        |word| custom().any(|module| module.mentions(word)),
    )?;
    for module in modules.iter().filter(|module| !module.is_consulted()) {
        let package = &module.package;
        let has_tests = module.heads.iter().any(|head| head.is_test());
        if !has_tests
            && !is_reached(package)
            && !package.rsplit('.').next().is_some_and(is_for_tests)
        {
            return Err(module.error_at_package(format!(
                "no rule uses the package `{package}`, and Lango itself consults only those under lango.rules; \
                 move it there, import it, or remove it"
            )));
        }
    }
    Ok(())
}
