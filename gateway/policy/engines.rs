//! Runs rules in either regorus engine: the bytecode VM or the interpreter.
//!
//! The VM is several times faster, but differs in two ways: a rule that errors silently does not
//! fire, and assigning an undefined value does not end a rule. So the VM runs only the shipped
//! rules, which depend on neither behaviour, and a test compares its results with the
//! interpreter's. Custom rules are interpreted, unless [`super::prefilter`] proves that they cannot
//! fire.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use regorus::languages::rego::compiler::Compiler;
use regorus::rvm::{Program, RegoVM};
use regorus::utils::limits::{ExecutionTimerConfig, set_fallback_execution_timer_config};
use regorus::{CompiledPolicy, Engine, Value};

use super::verdict::Finding;
use crate::model::finding::Rule;

pub const TIME_LIMIT: Duration = Duration::from_millis(250);
pub(super) const ENTRY_PACKAGE: &str = "lango.entry";
const ENTRY_RULE: &str = "data.lango.entry.findings";

/// Some decision rules, prepared for the interpreter.
pub(super) struct Rules {
    /// The package and rule of each element of the entry rule's array.
    names: Vec<(String, Rule)>,
    /// For the VM's compiler only. Evaluating it would lose all of `data` under a `with`.
    compiled: CompiledPolicy,
    /// Prepared, so that its clones need no preparing.
    engine: Engine,
    idle_engines: Mutex<Vec<Engine>>,
}

/// The shipped rules, compiled for the VM. Its compiler has limits that the interpreter lacks, such
/// as about 250 rules, so it never sees the operator's.
pub(super) struct Bytecode {
    pub rules: Rules,
    program: Arc<Program>,
    data: Value,
    idle_machines: Mutex<Vec<RegoVM>>,
}

impl Rules {
    pub fn compile(mut engine: Engine, names: Vec<(String, Rule)>) -> anyhow::Result<Self> {
        // The limit of every engine that has none of its own, including those that run tests.
        let check_interval = NonZeroU32::new(64).unwrap_or(NonZeroU32::MIN);
        set_fallback_execution_timer_config(Some(ExecutionTimerConfig {
            limit: TIME_LIMIT,
            check_interval,
        }));

        let paths: Vec<String> = names
            .iter()
            .map(|(package, rule)| format!("data.{package}.{rule}"))
            .collect();
        let entry = format!(
            "package {ENTRY_PACKAGE}\n\nfindings := [\n{}\n]\n",
            paths.join(",\n")
        );
        engine.add_policy("(generated) entry.rego".to_owned(), entry)?;
        let compiled = engine.compile_with_entrypoint(&ENTRY_RULE.into())?;
        Ok(Self {
            names,
            compiled,
            engine,
            idle_engines: Mutex::default(),
        })
    }

    pub fn interpret(&self, input: &Value) -> anyhow::Result<Vec<Finding>> {
        if self.names.is_empty() {
            return Ok(Vec::new());
        }
        let idle = self.idle_engines.lock().pop();
        let mut engine = idle.unwrap_or_else(|| self.engine.clone());
        engine.set_input(input.clone());
        let started = Instant::now();
        let result = engine.eval_rule(ENTRY_RULE.to_owned());
        // An engine goes back to the pool only after a clean run.
        if result.is_ok() {
            self.idle_engines.lock().push(engine);
        }
        // The timer cannot interrupt a single builtin, so an overrun is also checked afterwards.
        ensure!(
            started.elapsed() < TIME_LIMIT,
            "it ran past its time limit of {TIME_LIMIT:?}"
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

impl Bytecode {
    pub fn compile(engine: Engine, names: Vec<(String, Rule)>) -> anyhow::Result<Self> {
        let data = engine.get_data();
        let rules = Rules::compile(engine, names)?;
        Ok(Self {
            program: Compiler::compile_from_policy(&rules.compiled, &[ENTRY_RULE])?,
            rules,
            data,
            idle_machines: Mutex::default(),
        })
    }

    pub fn run(&self, input: &Value) -> anyhow::Result<Vec<Finding>> {
        let idle = self.idle_machines.lock().pop();
        let mut machine = idle.map_or_else(|| self.machine(), Ok)?;
        machine.set_input(input.clone());
        let result = machine.execute_entry_point_by_index(0)?;
        self.idle_machines.lock().push(machine);
        self.rules.findings(&result)
    }

    fn machine(&self) -> anyhow::Result<RegoVM> {
        let mut machine = RegoVM::new();
        machine.load_program(self.program.clone());
        // The VM's instruction limit bounds evaluation. A wall-clock limit would also block calls
        // whenever the host stalls.
        machine.set_execution_timer_config(Some(ExecutionTimerConfig {
            limit: Duration::MAX,
            check_interval: NonZeroU32::MAX,
        }));
        machine.set_data(self.data.clone())?;
        Ok(machine)
    }
}
