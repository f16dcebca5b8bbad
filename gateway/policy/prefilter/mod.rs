//! Keeps the interpreter away from the rules that cannot fire on a call.
//!
//! The interpreter takes about 15 µs to reach a rule, before it tries the first condition. So each
//! definition of a decision rule is also translated, at load, into a
//! [`Body`]: its leading statements, as far as they use only simple expressions. A rule is skipped
//! when every one of its bodies provably fails without an error. Each other rule goes to the
//! interpreter by itself, so every finding comes from the interpreter.
//!
//! The prefilter never reports an error. If a rule errors, or time runs short, it gives no answer,
//! and the caller interprets the whole policy.

mod body;
mod paths;
#[cfg(test)]
mod tests;
mod translate;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use regorus::{Engine, Value};

use super::interpreter::{ENTRY_PACKAGE, EnginePool};
use super::module::{Module, tokens, words_of};
use super::verdict::Finding;
use crate::model::finding::Rule;
use body::{Body, Evaluation};
use paths::InputPaths;
use translate::Package;

/// A tenth of the policy's time limit, which starts afresh if the prefilter gives up.
const TIME_BUDGET: Duration = Duration::from_millis(25);

pub(super) struct Prefilter {
    rules: Vec<FilteredRule>,
    paths: InputPaths,
    /// They have an entry rule for each of `rules`.
    engines: EnginePool,
}

struct FilteredRule {
    package: String,
    rule: Rule,
    entry: String,
    /// One for each definition.
    bodies: Vec<Body>,
}

impl Prefilter {
    /// `engine` holds `modules`, in order. Gives `None` if the rules must be evaluated together.
    pub fn compile(
        mut engine: Engine,
        modules: &[Module],
        names: &[(String, Rule)],
    ) -> anyhow::Result<Option<Self>> {
        let data = engine.get_data();
        if names.is_empty() || !are_independent(modules, &data)? {
            return Ok(None);
        }
        // Unlike a module's own tree, the engine's has the guards in it.
        let trees = engine.get_modules().clone();
        let mut entries = String::new();
        let (mut rules, paths) = (Vec::new(), RefCell::default());
        for (number, (package, rule)) in names.iter().enumerate() {
            // Nested as deeply as in the whole policy's entry rule, since regorus limits depth.
            entries += &format!("rule_{number} := [data.{package}.{rule}]\n");
            rules.push(FilteredRule {
                package: package.clone(),
                rule: *rule,
                entry: format!("data.{ENTRY_PACKAGE}.rule_{number}"),
                bodies: Package::new(package, modules, &trees, &data, &paths).bodies_of(*rule),
            });
        }
        let engines = EnginePool::new(engine, &entries, &rules[0].entry, TIME_BUDGET)?;
        Ok(Some(Self {
            rules,
            paths: paths.into_inner(),
            engines,
        }))
    }

    /// What interpreting the whole policy would find, or `None` if that must be done to know.
    pub fn findings(&self, input: &Value) -> Option<Vec<Finding>> {
        let deadline = Instant::now() + TIME_BUDGET;
        let candidates = self.candidates(input, deadline);
        if candidates.is_empty() {
            return (Instant::now() < deadline).then(Vec::new);
        }
        // One evaluation of everything is cheaper than many of a rule each.
        if candidates.len() > self.rules.len().div_ceil(2) {
            return None;
        }
        let findings = self.engines.run(input, |engine| {
            let mut findings = Vec::new();
            for FilteredRule {
                package,
                rule,
                entry,
                ..
            } in candidates
            {
                let result = engine.eval_rule(entry.clone())?;
                ensure!(Instant::now() < deadline, "time is up");
                for element in result[0].as_set()?.iter() {
                    findings.push(Finding::read(package, *rule, element).context("malformed")?);
                }
            }
            Ok(findings)
        });
        findings.ok()
    }

    /// The rules that may fire or error.
    fn candidates(&self, input: &Value, deadline: Instant) -> Vec<&FilteredRule> {
        let inputs = &self.paths.resolve(input);
        let evaluation = Evaluation { inputs, deadline };
        let fails = |body: &Body| evaluation.holds(body, &[]) == Some(false);
        self.rules
            .iter()
            .filter(|rule| !rule.bodies.iter().all(fails))
            .collect()
    }
}

/// Whether each package's decision rules give the same result alone as after the others. They may
/// not if one package reads the decision packages, or if two things share a path under `data`.
fn are_independent(modules: &[Module], data: &Value) -> anyhow::Result<bool> {
    for module in modules {
        let shares_a_name = |other: &Module| {
            let below = other.package.strip_prefix(&module.package);
            let Some(path) = below.and_then(|path| path.strip_prefix('.')) else {
                return false;
            };
            let name = first_segment(path);
            module.names(name) || module.heads.iter().any(|head| head.name() == name)
        };
        if modules.iter().any(shares_a_name) || may_read_decisions(module)? {
            return Ok(false);
        }
    }
    Ok(data["lango"] == Value::Undefined)
}

/// Whether a reference to `data` could lead into `lango.rules` or the entry rules.
fn may_read_decisions(module: &Module) -> anyhow::Result<bool> {
    let tokens = tokens(&module.source)?;
    let words = words_of(&tokens);
    Ok((1..words.len()).any(|at| match words[at - 1..] {
        [".", ..] => false,
        [_, "data", ".", "lango", ".", name, ..] => matches!(name, "rules" | "entry"),
        [_, "data", ".", name, ..] => name == "lango",
        [_, word, ..] => word == "data",
        _ => false,
    }))
}

fn first_segment(path: &str) -> &str {
    path.split(['.', '[']).next().unwrap_or_default()
}
