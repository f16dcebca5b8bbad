//! Gathers the shipped rules and the operator's own into one set, and checks its shape.

use std::collections::BTreeSet;
use std::path::Path;

use regorus::Engine;
use regorus::unstable::{self as ast, RuleHead};
use strum::IntoEnumIterator;
use walkdir::WalkDir;

use super::data::Data;
use crate::digest::digest;
use crate::payee::Country;
use crate::shipped;
use crate::source::{Source, SourceError, did_you_mean};

const RULES_PREFIX: &str = "data.lango.rules.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Rule {
    Block,
    Escalate,
    WaiveApproval,
}

pub(super) struct Module {
    pub source: Source,
    /// With its `data.` prefix.
    pub package: String,
    /// Every rule's name, and whether it is a set built with `contains`.
    pub heads: Vec<(String, bool)>,
}

pub struct Bundle {
    pub(super) modules: Vec<Module>,
    pub(super) shipped_tests: Vec<Module>,
    pub(super) own_tests: Vec<Module>,
    pub(super) data: Data,
    /// Shipped packages that the operator's own have replaced.
    pub replaced: BTreeSet<String>,
}

impl Bundle {
    /// The shipped policy, plus whatever is in `folder`. Listed phones without a code are in `home`.
    pub fn load(folder: Option<&Path>, home: Option<Country>) -> Result<Self, SourceError> {
        let mut data = Data::default();
        let mut own = Vec::new();
        for file in folder.into_iter().flat_map(visible_files) {
            let (path, within) = file?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            match name.rsplit_once('.').unwrap_or_default() {
                (_, "rego") => own.push(Module::parse(Source::read(&path)?)?),
                (stem, "json") if !stem.ends_with(".schema") => data.add(&Source::read(&path)?, &within, home)?,
                (_, "yaml" | "yml" | "csv" | "xlsx" | "toml") => {
                    return Err(SourceError::new(path.display(), "policy data is read from .json files only"));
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

    pub(super) fn with(own: Vec<Module>, data: Data) -> Result<Self, SourceError> {
        let rego = shipped::POLICIES.all().filter(|(_, source)| source.name.ends_with(".rego"));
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
        modules.iter().try_for_each(Module::check_shape)?;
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
        let deciding = self.modules.iter().filter(|module| module.package.starts_with(RULES_PREFIX));
        let rules = deciding.flat_map(|module| module.decision_rules().map(|rule| (module.package.clone(), rule)));
        rules.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn packages(&self) -> BTreeSet<String> {
        self.rules().into_iter().map(|(package, _)| package.replacen("data.", "", 1)).collect()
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

impl Module {
    pub fn parse(source: Source) -> Result<Self, SourceError> {
        let mut engine = Engine::new();
        let package = engine.add_policy(source.name.clone(), source.text.clone());
        let package = package.map_err(|error| syntax_error(&source, &error.to_string()))?;
        let rules = engine.get_modules().iter().flat_map(|module| &module.policy);
        let heads = rules
            .map(|rule| match rule.as_ref() {
                ast::Rule::Spec { head: RuleHead::Set { refr, .. }, .. } => (refr.span().text().to_owned(), true),
                ast::Rule::Spec { head: RuleHead::Compr { refr, .. } | RuleHead::Func { refr, .. }, .. }
                | ast::Rule::Default { refr, .. } => (refr.span().text().to_owned(), false),
            })
            .collect();
        Ok(Self { source, package, heads })
    }

    pub fn add_to(&self, engine: &mut Engine) -> Result<(), SourceError> {
        let added = engine.add_policy(self.source.name.clone(), self.source.text.clone());
        added.map(drop).map_err(|error| syntax_error(&self.source, &error.to_string()))
    }

    fn is_test(&self) -> bool {
        let named_as_test = self.source.name.to_lowercase().ends_with("_test.rego");
        named_as_test && self.decision_rules().next().is_none()
    }

    fn decision_rules(&self) -> impl Iterator<Item = Rule> {
        Rule::iter().filter(|rule| self.heads.iter().any(|(name, _)| name == <&str>::from(rule)))
    }

    /// A rule that Lango would never consult must not load as if it protected something.
    fn check_shape(&self) -> Result<(), SourceError> {
        let names: Vec<&str> = Rule::iter().map(Into::into).collect();
        let consulted = self.package.starts_with(RULES_PREFIX);
        for (head, is_set) in &self.heads {
            let name = head.split(['[', '.']).next().unwrap_or(head);
            let cause = if names.contains(&name) && !consulted {
                format!("`{name}` counts only in a package under lango.rules, such as lango.rules.my_rule")
            } else if names.contains(&name) && !(*is_set && name == head) {
                format!("`{name}` must be a set: {name} contains {{\"code\": …, \"message\": …}} if {{ … }}")
            } else if consulted
                && *is_set
                && !names.contains(&name)
                && self.source.text.matches(name).count() == self.count(head)
            {
                format!(
                    "nothing uses the set `{name}`; Lango reads {}{}",
                    names.join(", "),
                    did_you_mean(name, names.clone())
                )
            } else {
                continue;
            };
            let line = self.source.text.find(&format!("\n{head}")).map_or(0, |offset| offset + 1);
            return Err(self.source.error_at(line, cause));
        }
        Ok(())
    }

    fn count(&self, head: &str) -> usize {
        self.heads.iter().filter(|(other, _)| other == head).count()
    }
}

/// regorus writes `--> file:line:column`, the source line, then `error: cause`.
fn syntax_error(source: &Source, text: &str) -> SourceError {
    let place = text.lines().find_map(|line| line.trim().strip_prefix("--> "));
    let line = place.and_then(|place| place.rsplit(':').nth(1)?.parse().ok());
    let cause = text.lines().find_map(|line| line.strip_prefix("error: ")).unwrap_or(text.trim());
    SourceError { line, ..source.error(cause) }
}
