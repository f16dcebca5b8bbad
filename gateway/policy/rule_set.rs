//! Decision rules that are compiled and evaluated apart from others: the shipped ones, or an
//! operator's.

use std::time::Duration;

use regorus::{Engine, Value};

use super::interpreter::Interpreter;
use super::module::Module;
use super::prefilter::Prefilter;
use super::verdict::Finding;
use crate::model::finding::Rule;

pub(super) struct RuleSet {
    pub interpreter: Interpreter,
    pub prefilter: Option<Prefilter>,
}

impl RuleSet {
    /// `engine` holds `modules`, in order.
    pub fn compile(
        engine: Engine,
        modules: &[Module],
        names: &[(String, Rule)],
        time_limit: Duration,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            interpreter: Interpreter::compile(engine.clone(), names.to_vec(), time_limit)?,
            prefilter: Prefilter::compile(engine, modules, names)?,
        })
    }

    pub fn findings(&self, input: &Value) -> anyhow::Result<Vec<Finding>> {
        let filtered = (self.prefilter.as_ref()).and_then(|prefilter| prefilter.findings(input));
        filtered.map_or_else(|| self.interpreter.interpret(input), Ok)
    }
}
