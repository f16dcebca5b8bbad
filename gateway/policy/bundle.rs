//! Combines the shipped rules and the operator's custom rules into one bundle, and lints it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regorus::Engine;

use super::data::Data;
use super::folder::{FileKind, FolderSnapshot, visible_files};
use super::lint::{self, Signatures, TeamUses, ToolReads};
use super::module::{Module, new_engine, syntax_error};
use super::{builtins, guards};
use crate::base::digest::digest;
use crate::base::shipped;
use crate::base::source::{Source, SourceError};
use crate::model::finding::Rule;
use crate::model::payee::PayeeForms;
use crate::model::team::Teams;

#[derive(Clone)]
pub struct Bundle {
    pub(super) modules: Vec<Module>,
    pub(super) shipped_tests: Vec<Module>,
    pub(super) custom_tests: Vec<Module>,
    pub(super) data: Data,
    /// Shipped packages that a custom package replaces.
    pub replaced: BTreeSet<String>,
    /// Rules that cannot fire with these tools and data, though they might with others.
    pub warnings: Vec<String>,
    pub(super) tool_reads: ToolReads,
    team_uses: TeamUses,
    /// The source folder, and its file metadata from just before it was read.
    pub(super) folder: Option<(PathBuf, FolderSnapshot)>,
}

impl Bundle {
    /// The shipped policy, plus whatever is in `folder`.
    pub fn load(folder: Option<&Path>, payees: &PayeeForms) -> Result<Self, SourceError> {
        let snapshot = folder.map(|folder| (folder.to_owned(), FolderSnapshot::of(folder)));
        let mut data = Data::default();
        let mut custom = Vec::new();
        for path in folder.into_iter().flat_map(visible_files) {
            let path = path?;
            let within = folder
                .zip(path.parent())
                .and_then(|(root, parent)| parent.strip_prefix(root).ok());
            let within: Vec<_> = within
                .into_iter()
                .flatten()
                .map(|part| part.to_string_lossy().into_owned())
                .collect();
            match FileKind::of(&path)? {
                FileKind::Rules => custom.push(Module::parse(Source::read(&path)?)?),
                FileKind::Json => data.add(&Source::read(&path)?, &within, payees)?,
                FileKind::Yaml => data.add_yaml(&Source::read(&path)?, &within, payees)?,
                FileKind::Sheet(stem) => data.add_sheet(&stem, &path, &within, payees)?,
                FileKind::Ignored => {}
            }
        }
        Ok(Self {
            folder: snapshot,
            ..Self::with(custom, data, payees)?
        })
    }

    /// A copy with more rules and payees, which no longer follows a folder.
    pub fn extended(
        &self,
        rules: Option<Source>,
        lists: &Source,
        payees: &PayeeForms,
    ) -> Result<Self, SourceError> {
        let mut data = self.data.clone();
        data.add(lists, &[], payees)?;
        Self::with(
            self.custom_modules()
                .cloned()
                .chain(rules.map(Module::parse).transpose()?)
                .collect(),
            data,
            payees,
        )
    }

    /// Refuses a rule that reads an argument which its tools do not take.
    pub fn checked_against(self, tools: &Signatures) -> Result<Self, SourceError> {
        Ok(Self {
            warnings: self.tool_reads.check(tools)?,
            ..self
        })
    }

    /// Refuses a rule that names a team or a group that there is not, or a quorum too large for its
    /// group.
    pub fn check_teams(&self, teams: &Teams) -> Result<(), SourceError> {
        self.team_uses.check(teams)
    }

    fn with(custom: Vec<Module>, data: Data, payees: &PayeeForms) -> Result<Self, SourceError> {
        let rego = shipped::POLICIES
            .tree()
            .filter(|(_, source)| source.name.ends_with(".rego"));
        let shipped: Vec<Module> = rego
            .map(|(_, source)| Module::shipped(source))
            .collect::<Result<_, _>>()?;
        let (custom_tests, custom): (Vec<_>, Vec<_>) =
            custom.into_iter().partition(Module::is_test);
        let (mut shipped_tests, shipped): (Vec<_>, Vec<_>) =
            shipped.into_iter().partition(Module::is_test);
        let (replaced, mut modules): (Vec<_>, Vec<_>) = shipped
            .into_iter()
            .partition(|module| custom.iter().any(|custom| custom.package == module.package));
        shipped_tests.retain(|test| {
            !replaced
                .iter()
                .any(|module| test.package == format!("{}_test", module.package))
                && !custom_tests
                    .iter()
                    .any(|custom| custom.package == test.package)
        });
        replaced
            .iter()
            .try_for_each(|shipped| shipped.check_replacement(&custom))?;
        modules.extend(custom);
        for module in &modules {
            let decides = modules.iter().any(|other| {
                other.package == module.package && other.decision_rules().next().is_some()
            });
            // An identifier in a shipped file does not count as a use of a custom rule.
            let users = modules
                .iter()
                .filter(|user| user.is_shipped == module.is_shipped);
            module.check_shape(decides, |name| users.clone().any(|user| user.names(name)))?;
            module.check_package_path(&modules)?;
        }
        let (tool_reads, team_uses) = lint::check(&modules, &custom_tests, &data, payees)?;
        guards::add(&mut modules)?;
        let replaced = replaced.into_iter().map(|module| module.package).collect();
        Ok(Self {
            modules,
            shipped_tests,
            custom_tests,
            data,
            replaced,
            warnings: Vec::new(),
            tool_reads,
            team_uses,
            folder: None,
        })
    }

    pub(super) fn custom_modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().filter(|module| !module.is_shipped)
    }

    /// Whether the operator's folder adds any rule or datum to the shipped policy.
    pub(super) fn has_custom(&self) -> bool {
        self.custom_modules().next().is_some() || !self.data.is_empty()
    }

    /// An engine with the rules and data, without the tests.
    pub(super) fn engine(&self) -> Result<Engine, SourceError> {
        self.engine_with(|_| true)
    }

    pub(super) fn engine_with(
        &self,
        is_wanted: fn(&Module) -> bool,
    ) -> Result<Engine, SourceError> {
        let mut engine = new_engine();
        builtins::replace(&mut engine).map_err(|error| SourceError::new("policy", error))?;
        self.modules
            .iter()
            .filter(|module| is_wanted(module))
            .try_for_each(|module| module.add_to(&mut engine))?;
        engine
            .add_data(self.data.to_rego())
            .map_err(|error| SourceError::new("policy data", error))?;
        Ok(engine)
    }

    /// Every decision rule that some package defines.
    pub(super) fn rules(&self) -> Vec<(String, Rule)> {
        let deciding = self.modules.iter().filter(|module| module.is_consulted());
        let rules = deciding.flat_map(|module| {
            module
                .decision_rules()
                .map(|rule| (module.package.clone(), rule))
        });
        rules.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn packages(&self) -> BTreeSet<String> {
        self.rules()
            .into_iter()
            .map(|(package, _)| package)
            .collect()
    }

    pub fn payee_list_sizes(&self) -> BTreeMap<&'static str, usize> {
        self.data.payee_list_sizes()
    }

    /// Changes when any rule or datum does, and not with file names or line ends.
    pub fn revision(&self) -> String {
        let mut texts: Vec<&str> = self
            .modules
            .iter()
            .map(|module| module.source.text.trim())
            .collect();
        texts.sort_unstable();
        let data = self.data.canonical_text();
        digest(texts.into_iter().chain([data.as_str()]))[..16].to_owned()
    }

    /// Locates a compiler error: at the position that the message gives, or else at the first call
    /// of the function that the message names last.
    pub(super) fn locate(&self, message: &str) -> SourceError {
        let mut sources = self.modules.iter().map(|module| &module.source);
        if let Some(source) = sources
            .clone()
            .find(|source| message.contains(&format!("--> {}:", source.name)))
        {
            return syntax_error(source, message);
        }
        let call = format!(
            "{}(",
            message
                .trim()
                .rsplit(' ')
                .next()
                .unwrap_or_default()
                .trim_matches(['\'', '`'])
        );
        match sources.find(|source| source.text.contains(&call)) {
            Some(source) => source.error_near(&call, message.trim()),
            None => SourceError::new("policy", message.trim()),
        }
    }
}
