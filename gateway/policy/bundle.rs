//! Gathers the shipped rules and the operator's own into one set, and checks its shape.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regorus::Engine;
use walkdir::WalkDir;

use super::data::Data;
use super::module::{Module, Rule, syntax_error};
use crate::digest::digest;
use crate::payee::PayeeForms;
use crate::shipped;
use crate::source::{Source, SourceError};

const OTHER_DATA_FORMATS: [&str; 4] = ["yaml", "yml", "xlsx", "toml"];

pub struct Bundle {
    pub(super) modules: Vec<Module>,
    pub(super) shipped_tests: Vec<Module>,
    pub(super) own_tests: Vec<Module>,
    pub(super) data: Data,
    /// Shipped packages that the operator's own have replaced.
    pub replaced: BTreeSet<String>,
}

impl Bundle {
    /// The shipped policy, plus whatever is in `folder`.
    pub fn load(folder: Option<&Path>, payees: &PayeeForms) -> Result<Self, SourceError> {
        let mut data = Data::default();
        let mut own = Vec::new();
        for file in folder.into_iter().flat_map(visible_files) {
            let (path, within) = file?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            match name.rsplit_once('.').unwrap_or_default() {
                (_, "rego") => own.push(Module::parse(Source::read(&path)?)?),
                (stem, "json") if !stem.ends_with(".schema") => data.add(&Source::read(&path)?, &within, payees)?,
                (stem, "csv") => data.add_sheet(stem, &Source::read(&path)?, payees)?,
                (stem, extension) if stem.contains("payee") || OTHER_DATA_FORMATS.contains(&extension) => {
                    return Err(SourceError::new(
                        path.display(),
                        "policy data is read from .json files only, and payee lists from .csv too",
                    ));
                }
                (stem, "txt") if stem.ends_with(".rego") || stem.ends_with(".json") => {
                    return Err(SourceError::new(
                        path.display(),
                        "remove `.txt` from the name, or this file is not loaded",
                    ));
                }
                _ => {}
            }
        }
        Self::with(own, data)
    }

    fn with(own: Vec<Module>, mut data: Data) -> Result<Self, SourceError> {
        let rego = shipped::POLICIES.tree().filter(|(_, source)| source.name.ends_with(".rego"));
        let shipped: Vec<Module> = rego.map(|(_, source)| Module::parse(source)).collect::<Result<_, _>>()?;
        let (own_tests, own): (Vec<_>, Vec<_>) = own.into_iter().partition(Module::is_test);
        let (mut shipped_tests, shipped): (Vec<_>, Vec<_>) = shipped.into_iter().partition(Module::is_test);
        let (replaced, mut modules): (Vec<_>, Vec<_>) =
            shipped.into_iter().partition(|module| own.iter().any(|own| own.package == module.package));
        shipped_tests.retain(|test| {
            !replaced.iter().any(|module| test.package == format!("{}_test", module.package))
                && !own_tests.iter().any(|own| own.package == test.package)
        });
        modules.extend(own);
        let mentions = |name: &str| modules.iter().map(|module| module.mentions(name)).sum::<usize>();
        for module in &modules {
            let decides = modules.iter().any(|it| it.package == module.package && it.decision_rules().next().is_some());
            module.check_shape(decides, mentions)?;
        }
        data.check_all_read(|name| mentions(name) > 0 || own_tests.iter().any(|test| test.mentions(name) > 0))?;
        let replaced = replaced.iter().map(|module| module.package.replacen("data.", "", 1)).collect();
        Ok(Self { modules, shipped_tests, own_tests, data, replaced })
    }

    /// An engine with the rules and data, without the tests.
    pub(super) fn engine(&self) -> Result<Engine, SourceError> {
        let mut engine = Engine::new();
        self.modules.iter().try_for_each(|module| module.add_to(&mut engine))?;
        engine.add_data(self.data.to_rego()).map_err(|error| SourceError::new("policy data", error))?;
        Ok(engine)
    }

    /// Every decision rule that some package defines.
    pub(super) fn rules(&self) -> Vec<(String, Rule)> {
        let deciding = self.modules.iter().filter(|module| module.is_consulted());
        let rules = deciding.flat_map(|module| module.decision_rules().map(|rule| (module.package.clone(), rule)));
        rules.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn packages(&self) -> BTreeSet<String> {
        self.rules().into_iter().map(|(package, _)| package.replacen("data.", "", 1)).collect()
    }

    pub fn payee_list_sizes(&self) -> BTreeMap<&'static str, usize> {
        self.data.payee_list_sizes()
    }

    /// Changes when any rule or datum does, and not with file names or line ends.
    pub(super) fn revision(&self) -> String {
        let mut texts: Vec<&str> = self.modules.iter().map(|module| module.source.text.trim()).collect();
        texts.sort_unstable();
        let data = self.data.canonical_text();
        digest(texts.into_iter().chain([data.as_str()]))[..16].to_owned()
    }

    /// Places a compiler's message: where it says, or else at a call of the function that it ends with.
    pub(super) fn locate(&self, message: &str) -> SourceError {
        let mut sources = self.modules.iter().map(|module| &module.source);
        if let Some(source) = sources.clone().find(|source| message.contains(&format!("--> {}:", source.name))) {
            return syntax_error(source, message);
        }
        let call = format!("{}(", message.trim().rsplit(' ').next().unwrap_or_default().trim_matches(['\'', '`']));
        match sources.find(|source| source.text.contains(&call)) {
            Some(source) => source.error_near(&call, message.trim()),
            None => SourceError::new("policy", message.trim()),
        }
    }
}

/// Files in name order, each with the folders between `root` and it. Hidden ones are editors'
/// and Kubernetes' own copies.
fn visible_files(root: &Path) -> impl Iterator<Item = Result<(std::path::PathBuf, Vec<String>), SourceError>> {
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
        .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()))
        .map(move |entry| {
            let path = entry.map_err(|error| SourceError::new(root.display(), error))?.into_path();
            let within = path.parent().and_then(|parent| parent.strip_prefix(root).ok()).unwrap_or(Path::new(""));
            let within = within.iter().map(|part| part.to_string_lossy().into_owned()).collect();
            Ok((path, within))
        })
}
