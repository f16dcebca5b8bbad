//! Static checks that reject, at load, rules that could never work.
//!
//! `walk` collects every place where a module reads `input` or `data`. `schema` checks the reads of
//! `input` against `input.schema.json`, `references` checks the paths under `data`, and
//! `signatures` checks tool names and arguments against the upstreams' schemas. `calls` checks the
//! functions that rules call. Anything uncertain passes,
//! because a false positive would keep a gateway from starting.

mod calls;
mod constants;
mod finding;
mod references;
mod schema;
mod signatures;
mod teams;
mod term;
mod walk;

use std::collections::BTreeSet;

use self::walk::Uses;
use serde_json::Value;

pub use signatures::{KnownTools, Signatures};
pub(super) use teams::TeamUses;

use super::data::Data;
use super::module::Module;
use crate::base::shipped;
use crate::base::source::{Source, SourceError};
use crate::model::payee::{PayeeError, PayeeForms};

/// One step of a path into `input` or `data`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum PathSegment {
    Key(String),
    /// An index, or a key that is computed.
    Any,
}

impl PathSegment {
    pub fn admits(&self, name: &str) -> bool {
        match self {
            Self::Key(key) => key == name,
            Self::Any => true,
        }
    }
}

/// A path as Rego writes it.
fn written(root: &str, path: &[PathSegment]) -> String {
    let step = |step: &PathSegment| match step {
        PathSegment::Key(key) => format!(".{key}"),
        PathSegment::Any => "[_]".to_owned(),
    };
    format!("{root}{}", path.iter().map(step).collect::<String>())
}

/// A condition that restricts a rule to some tools.
#[derive(Clone, Debug)]
enum ToolFilter {
    Names(Vec<Value>),
    Upstreams(Vec<Value>),
}

/// One place where a rule reads `input`.
#[derive(Clone, Debug)]
pub struct InputRead {
    file: String,
    line: usize,
    path: Vec<PathSegment>,
    /// The constants that it is compared with there.
    compared: Vec<Value>,
    /// The location of those constants, if they come from a data file.
    compared_origin: Option<String>,
    /// Whether they are the keys of a table in which it is looked up.
    is_lookup: bool,
    /// Whether this is one of a function's several definitions, which may be meant for other arguments.
    is_alternative: bool,
    /// Whether the comparison is an ordering, such as `<`.
    is_ordered: bool,
    tool_filters: Vec<ToolFilter>,
}

impl InputRead {
    fn is_within(&self, keys: &[&str]) -> bool {
        keys.len() <= self.path.len()
            && keys
                .iter()
                .zip(&self.path)
                .all(|(key, step)| *step == PathSegment::Key((*key).to_owned()))
    }

    /// The first `steps` of its path, as Rego writes them.
    fn written(&self, steps: usize) -> String {
        written("input", &self.path[..steps])
    }

    fn fault(&self, message: String) -> SourceError {
        let message = match &self.compared_origin {
            Some(origin) => format!("{message} (among {origin})"),
            None => message,
        };
        SourceError {
            file: self.file.clone(),
            line: Some(self.line),
            message,
        }
    }

    /// Checks that the input schema allows the path, and each constant that it is compared with.
    fn check(&self, input: &Value, payees: &PayeeForms) -> Result<(), SourceError> {
        for schema in schema::descend(vec![input], self, 0)
            .map_err(|missing| self.fault(missing.to_string()))?
        {
            schema::check_comparison(schema, self)?;
            if schema["format"] == "lango-payee" && !self.is_ordered {
                for account in self
                    .compared
                    .iter()
                    .filter_map(Value::as_str)
                    .filter(|text| text.contains(':'))
                {
                    if let Err(error @ PayeeError::UnknownKind(..)) = payees.parse(account) {
                        return Err(self.fault(error.to_string()));
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether a valid `other` read makes this invalid one a false positive. That is so when one of
    /// a function's several definitions is walked with arguments meant for another, or when one
    /// data table is compared with several fields.
    fn is_excused_by(&self, other: &Self) -> bool {
        let has_same_end = self.path.last() == other.path.last();
        let is_same_code =
            (&self.file, self.line, &self.compared) == (&other.file, other.line, &other.compared);
        let is_same_data =
            self.compared_origin.is_some() && self.compared_origin == other.compared_origin;
        (self.is_alternative && is_same_code && has_same_end) || (is_same_data && !has_same_end)
    }
}

pub(super) fn input_schema() -> Result<Value, SourceError> {
    Source::new("(shipped) input.schema.json", shipped::INPUT_SCHEMA).json()
}

/// The reads of tool names and arguments, which can only be checked once the tools' schemas are
/// known.
#[derive(Clone, Default)]
pub(super) struct ToolReads {
    reads: Vec<InputRead>,
}

impl ToolReads {
    /// Checks the reads against `tools`. A definite mistake is an error, and a possible one is a
    /// warning.
    pub fn check(&self, tools: &Signatures) -> Result<Vec<String>, SourceError> {
        tools.check(&self.reads)
    }
}

/// Runs the checks that do not depend on the upstreams' tools.
pub(super) fn check(
    modules: &[Module],
    tests: &[Module],
    data: &Data,
    payees: &PayeeForms,
) -> Result<(ToolReads, TeamUses), SourceError> {
    calls::check(modules)?;
    let mut uses: Vec<Uses> = modules
        .iter()
        .map(|module| walk::module(modules, module, data))
        .collect();
    // A table may have an entry such as `default`, which a rule reads by name.
    let named_keys: BTreeSet<String> = uses
        .iter()
        .flat_map(|uses| uses.named_keys.clone())
        .collect();
    for lookup in uses
        .iter_mut()
        .flat_map(|uses| &mut uses.reads)
        .filter(|read| read.is_lookup)
    {
        lookup
            .compared
            .retain(|key| key.as_str().is_none_or(|key| !named_keys.contains(key)));
    }

    let input = input_schema()?;
    let (mut tool_reads, mut team_uses) = (ToolReads::default(), TeamUses::default());
    let all_reads = || uses.iter().flat_map(|uses| &uses.reads);
    for (
        module,
        Uses {
            reads,
            references,
            findings,
            faults,
            ..
        },
    ) in modules.iter().zip(&uses)
    {
        if let Some(fault) = faults.first() {
            return Err(fault.clone());
        }
        for (rule, written) in findings {
            finding::check(*rule, written)?;
            team_uses.note_finding(written);
        }
        references
            .iter()
            .try_for_each(|reference| reference.check(modules, data))?;
        for read in reads {
            if let Err(fault) = read.check(&input, payees)
                && !all_reads()
                    .any(|other| read.is_excused_by(other) && other.check(&input, payees).is_ok())
            {
                return Err(fault);
            }
            team_uses.note_read(read);
            let names_a_tool = read.is_within(&["tool"]) && !read.compared.is_empty();
            if !module.is_shipped
                && !read.is_alternative
                && (names_a_tool || read.is_within(&["arguments"]))
            {
                tool_reads.reads.push(read.clone());
            }
        }
    }
    references::check_all_reached(modules, &uses, tests, data)?;
    Ok((tool_reads, team_uses))
}
