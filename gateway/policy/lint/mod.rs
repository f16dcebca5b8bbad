//! Finds, at load, the rules that could never work. What cannot be known for certain passes:
//! a false refusal would keep a gateway from starting.

mod finding;
mod references;
mod schema;
mod signatures;
mod term;
mod walk;

use serde_json::Value;

pub use signatures::{Signatures, pinned_tools};

use super::data::Data;
use super::module::Module;
use crate::shipped;
use crate::source::{Source, SourceError};

/// One step of a path into `input`.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    /// An index, or a key that is computed.
    Any,
}

/// A condition that holds a rule to some tools.
#[derive(Clone, Debug)]
enum Tie {
    Names(Vec<Value>),
    Upstreams(Vec<Value>),
}

/// One place where a rule reads `input`.
#[derive(Clone, Debug)]
pub struct Read {
    file: String,
    line: usize,
    path: Vec<Step>,
    /// The literals that it is compared with there.
    compared: Vec<Value>,
    /// Whether that is by `<` or its like.
    is_ordered: bool,
    ties: Vec<Tie>,
}

impl Read {
    fn is_within(&self, keys: &[&str]) -> bool {
        keys.len() <= self.path.len()
            && keys.iter().zip(&self.path).all(|(key, step)| *step == Step::Key((*key).to_owned()))
    }

    /// The first `steps` of its path, as Rego writes them.
    fn written(&self, steps: usize) -> String {
        let step = |step: &Step| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Any => "[_]".to_owned(),
        };
        format!("input{}", self.path.iter().take(steps).map(step).collect::<String>())
    }

    fn fault(&self, message: String) -> SourceError {
        SourceError { file: self.file.clone(), line: Some(self.line), message }
    }
}

pub(super) fn input_schema() -> Result<Value, SourceError> {
    Source::new("(shipped) input.schema.json", shipped::INPUT_SCHEMA).json()
}

/// What is left to say of rules that load.
#[derive(Clone, Default)]
pub(super) struct Doubts {
    /// What they read that only the tools' own schemas can vouch for.
    tool_reads: Vec<Read>,
    /// Members that they read, and the data files lack.
    absent_data: Vec<String>,
}

impl Doubts {
    /// Fails if the tools prove a rule wrong.
    pub fn warnings(&self, tools: &Signatures) -> Result<Vec<String>, SourceError> {
        Ok([self.absent_data.clone(), tools.check(&self.tool_reads)?].concat())
    }
}

/// Checks what is the same on every gateway.
pub(super) fn check(modules: &[Module], data: &Data) -> Result<Doubts, SourceError> {
    let input = input_schema()?;
    let mut doubts = Doubts::default();
    for module in modules {
        let (reads, references, findings) = walk::module(modules, module);
        findings.iter().try_for_each(|written| finding::check(written))?;
        for reference in references {
            match reference.check(modules, data).map_err(|missing| module.source.error_on(reference.line, missing)) {
                Err(absent) if reference.is_into_a_file(data) => doubts.absent_data.push(absent.to_string()),
                checked => checked?,
            }
        }
        for read in reads {
            let schemas = schema::descend(vec![&input], &read, 0).map_err(|missing| read.fault(missing.to_string()))?;
            schemas.iter().try_for_each(|schema| schema::check_comparison(schema, &read))?;
            let names_a_tool = read.is_within(&["tool"]) && !read.compared.is_empty();
            if !module.is_shipped && (names_a_tool || read.is_within(&["arguments"])) {
                doubts.tool_reads.push(read);
            }
        }
    }
    Ok(doubts)
}
