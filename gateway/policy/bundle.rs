//! Combines the shipped rules and the operator's custom rules into one bundle, and lints it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regorus::Engine;

use super::archive::Archive;
use super::data::Data;
use super::folder::{FileKind, PolicyFile, refuse_lists_left_out, visible_files};
use super::lint::{self, Signatures, TeamUses, ToolReads};
use super::module::{Module, new_engine, syntax_error};
use super::source::{Fallback, Loaded, PolicySource};
use super::{Policy, builtins, guards};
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
    /// `None` if there is no source to reload it from.
    pub(super) loaded: Option<Loaded>,
    /// The revision in an OPA bundle's manifest.
    pub manifest_revision: Option<String>,
    /// The digest of an OPA bundle's bytes.
    pub(super) archive_digest: Option<String>,
    /// The folder from which an OPA bundle is presumably built.
    pub(super) built_from: Option<PathBuf>,
    pub fallback: Option<Fallback>,
}

impl Bundle {
    /// The shipped policy, plus whatever is in `folder`.
    pub fn load(folder: Option<&Path>, payees: &PayeeForms) -> Result<Self, SourceError> {
        let files = folder.into_iter().flat_map(|root| {
            visible_files(root).map(move |path| Ok(PolicyFile::in_folder(root, path?)))
        });
        Self::of_files(files, payees)
    }

    /// The shipped policy, plus an OPA bundle.
    pub(super) fn of_archive(
        name: &str,
        archive: Archive,
        payees: &PayeeForms,
    ) -> Result<Self, SourceError> {
        let bundle = Self::of_files(archive.files.into_iter().map(Ok), payees)?;
        if !bundle.has_custom() {
            let cause = "the bundle has no rules and no data; was it built from the right folder?";
            return Err(SourceError::new(name, cause));
        }
        Ok(Self {
            manifest_revision: archive.revision,
            archive_digest: Some(archive.digest),
            ..bundle
        })
    }

    fn of_files(
        files: impl Iterator<Item = Result<PolicyFile, SourceError>>,
        payees: &PayeeForms,
    ) -> Result<Self, SourceError> {
        let mut data = Data::default();
        let mut custom = Vec::new();
        for file in files {
            let file = file?;
            match FileKind::of(&file.path)? {
                FileKind::Rules => custom.push(Module::parse(file.source()?)?),
                FileKind::Json => data.add(&file.source()?, &file.within, payees)?,
                FileKind::Yaml => data.add_yaml(&file.source()?, &file.within, payees)?,
                FileKind::Sheet(stem) => data.add_sheet(&stem, &file, payees)?,
                FileKind::Ignored => {}
            }
        }
        Self::with(custom, data, payees)
    }

    /// Refuses an OPA bundle that lacks a payee list of this folder. Its successors are held to the same.
    pub fn built_from(self, folder: &Path) -> Result<Self, SourceError> {
        refuse_lists_left_out(folder, &self)?;
        Ok(Self {
            built_from: Some(folder.to_owned()),
            ..self
        })
    }

    /// Makes the checks that need the rest of the configuration, and compiles.
    pub fn compiled_for(
        self,
        teams: &Teams,
        tools: &Signatures,
    ) -> Result<(Self, Policy), SourceError> {
        self.check_teams(teams)?;
        let bundle = self.checked_against(tools)?;
        Policy::compile(&bundle).map(|policy| (bundle, policy))
    }

    /// `None` for the shipped policy alone.
    pub fn source(&self) -> Option<PolicySource> {
        self.loaded.as_ref().map(Loaded::source)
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
            loaded: None,
            manifest_revision: None,
            archive_digest: None,
            built_from: None,
            fallback: None,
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
        self.engine_of(&self.modules)
    }

    pub(super) fn engine_of(&self, modules: &[Module]) -> Result<Engine, SourceError> {
        let mut engine = new_engine();
        builtins::replace(&mut engine).map_err(|error| SourceError::new("policy", error))?;
        modules
            .iter()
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
