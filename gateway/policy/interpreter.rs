//! Evaluates decision rules in regorus's interpreter, from which every finding comes.
//!
//! regorus's bytecode VM is faster, but it lets a rule that errors not fire. Speed comes from
//! [`super::prefilter`] instead, which spares most calls the interpreter.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use regorus::utils::limits::{ExecutionTimerConfig, set_fallback_execution_timer_config};
use regorus::{Engine, Value};

use super::verdict::Finding;
use crate::model::finding::Rule;

pub(super) const TIME_LIMIT: Duration = Duration::from_millis(250);
pub(super) const ENTRY_PACKAGE: &str = "lango.entry";
const ENTRY_RULE: &str = "data.lango.entry.findings";

/// Some decision rules, evaluated together.
pub(super) struct Interpreter {
    /// The package and rule of each element of the entry rule's array.
    names: Vec<(String, Rule)>,
    engines: EnginePool,
    time_limit: Duration,
}

/// Copies of one engine, so that calls are decided in parallel.
pub(super) struct EnginePool {
    /// Prepared, so that its clones need no preparing.
    original: Engine,
    idle: Mutex<Vec<Engine>>,
}

impl EnginePool {
    /// Adds `rules` to [`ENTRY_PACKAGE`]. `first` is the path of one of them.
    pub fn new(
        mut engine: Engine,
        rules: &str,
        first: &str,
        time_limit: Duration,
    ) -> anyhow::Result<Self> {
        let entry = format!("package {ENTRY_PACKAGE}\n{rules}");
        engine.add_policy("(generated) entry.rego".to_owned(), entry)?;
        engine.set_execution_timer_config(timer(time_limit));
        engine.compile_with_entrypoint(&first.into())?;
        Ok(Self {
            original: engine,
            idle: Mutex::default(),
        })
    }

    /// An engine is used again only after a clean run.
    pub fn run<T>(
        &self,
        input: &Value,
        work: impl FnOnce(&mut Engine) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let idle = self.idle.lock().pop();
        let mut engine = idle.unwrap_or_else(|| self.original.clone());
        engine.set_input(input.clone());
        work(&mut engine).inspect(|_| self.idle.lock().push(engine))
    }
}

fn timer(limit: Duration) -> ExecutionTimerConfig {
    ExecutionTimerConfig {
        limit,
        check_interval: NonZeroU32::new(64).unwrap_or(NonZeroU32::MIN),
    }
}

impl Interpreter {
    pub fn compile(
        engine: Engine,
        names: Vec<(String, Rule)>,
        time_limit: Duration,
    ) -> anyhow::Result<Self> {
        // The limit of every engine that has none of its own, including those that run tests.
        set_fallback_execution_timer_config(Some(timer(TIME_LIMIT)));

        let paths: Vec<String> = names
            .iter()
            .map(|(package, rule)| format!("data.{package}.{rule}"))
            .collect();
        let entry = format!("findings := [\n{}\n]\n", paths.join(",\n"));
        Ok(Self {
            names,
            engines: EnginePool::new(engine, &entry, ENTRY_RULE, time_limit)?,
            time_limit,
        })
    }

    pub fn interpret(&self, input: &Value) -> anyhow::Result<Vec<Finding>> {
        if self.names.is_empty() {
            return Ok(Vec::new());
        }
        let (started, limit) = (Instant::now(), self.time_limit);
        let result = (self.engines).run(input, |engine| engine.eval_rule(ENTRY_RULE.to_owned()));
        // The timer cannot interrupt a single builtin, so an overrun is also checked afterwards.
        ensure!(
            started.elapsed() < limit,
            "it ran past its time limit of {limit:?}"
        );
        self.findings(&result?)
    }

    fn findings(&self, result: &Value) -> anyhow::Result<Vec<Finding>> {
        let sets = result
            .as_array()
            .ok()
            .filter(|sets| sets.len() == self.names.len());
        let mut findings = Vec::new();
        for ((package, rule), set) in self
            .names
            .iter()
            .zip(sets.context("a rule is undefined")?.iter())
        {
            let malformed = || format!("{package}.{rule} gave a malformed finding");
            for element in set.as_set().ok().with_context(malformed)?.iter() {
                findings.push(Finding::read(package, *rule, element).with_context(malformed)?);
            }
        }
        Ok(findings)
    }
}
