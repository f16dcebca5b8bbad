//! Runs Rego unit tests in the same engine that decides calls, and measures the lines that they reach.

use std::collections::BTreeSet;

use regorus::coverage::File;
use regorus::{Engine, Value};
use serde::Serialize;

use super::Bundle;
use super::module::{Module, new_engine};
use crate::base::source::{Source, SourceError};

#[derive(Serialize)]
pub struct TestResult {
    pub name: String,
    pub file: String,
    pub line: usize,
    pub shipped: bool,
    /// `None` when the test passed.
    pub failure: Option<String>,
}

#[derive(Serialize)]
pub struct Coverage {
    pub file: String,
    pub shipped: bool,
    /// The number of lines that hold an expression.
    pub lines: usize,
    /// Rounded down, so that 100 means every line.
    pub covered_pct: usize,
    pub uncovered_lines: Vec<u32>,
}

#[derive(Serialize)]
pub struct TestReport {
    pub passed: usize,
    pub failed: usize,
    /// The operator's folder has Rego in it, and no test.
    pub untested: bool,
    pub tests: Vec<TestResult>,
    pub coverage: Vec<Coverage>,
}

/// Every `test_` rule of the shipped files and the operator's.
pub fn run(bundle: &Bundle) -> Result<TestReport, SourceError> {
    // The shipped tests bring their own payee lists, and some are about having none.
    let mut without_data = bundle.engine()?;
    without_data.clear_data();
    let (mut tests, mut reached) = (Vec::new(), Vec::new());
    let custom: Vec<&Module> = bundle
        .custom_modules()
        .chain(&bundle.custom_tests)
        .collect();
    for (mut engine, to_add, to_run) in [
        (
            without_data,
            &bundle.shipped_tests,
            &bundle.shipped_tests.iter().collect(),
        ),
        (bundle.engine()?, &bundle.custom_tests, &custom),
    ] {
        to_add
            .iter()
            .try_for_each(|module| module.add_to(&mut engine))?;
        engine.set_enable_coverage(true);
        tests.extend(run_in(&mut engine, to_run));
        reached.extend(lines_of(&engine)?);
    }
    let failed = tests.iter().filter(|test| test.failure.is_some()).count();
    let untested = !custom.is_empty() && tests.iter().all(|test| test.shipped);
    Ok(TestReport {
        passed: tests.len() - failed,
        failed,
        untested,
        tests,
        coverage: coverage(bundle, &reached)?,
    })
}

fn run_in(engine: &mut Engine, modules: &[&Module]) -> Vec<TestResult> {
    let mut results: Vec<TestResult> = Vec::new();
    for module in modules {
        for head in module.heads.iter().filter(|head| head.is_test()) {
            let name = format!("{}.{}", module.package, head.text);
            let failure = match engine.eval_rule(format!("data.{name}")) {
                _ if results.iter().any(|earlier| earlier.name == name) => {
                    Some("another test has this name, so either would pass for both".to_owned())
                }
                Ok(Value::Bool(true)) => None,
                Ok(_) => Some("it does not hold".to_owned()),
                Err(error) => Some(error.to_string().trim().to_owned()),
            };
            let (file, shipped) = (module.source.name.clone(), module.is_shipped);
            results.push(TestResult {
                name,
                file,
                line: head.line,
                shipped,
                failure,
            });
        }
    }
    results
}

fn lines_of(engine: &Engine) -> Result<Vec<File>, SourceError> {
    Ok(engine
        .get_coverage_report()
        .map_err(|error| SourceError::new("coverage", error))?
        .files)
}

fn coverage(bundle: &Bundle, reached: &[File]) -> Result<Vec<Coverage>, SourceError> {
    // regorus leaves out a file that no test entered. So each gets one more rule here, which is
    // evaluated only to have the file's lines listed.
    let mut engine = new_engine();
    for (number, module) in bundle.modules.iter().enumerate() {
        let text = format!("{}\nlango_probe_{number} := 1", module.source.text);
        Module::parse(Source {
            text,
            ..module.source.clone()
        })?
        .add_to(&mut engine)?;
    }
    engine.set_enable_coverage(true);
    for (number, module) in bundle.modules.iter().enumerate() {
        let probe = format!("data.{}.lango_probe_{number}", module.package);
        engine
            .eval_rule(probe)
            .map_err(|error| bundle.locate(&error.to_string()))?;
    }
    let listed = lines_of(&engine)?;

    let of_module = |module: &Module| {
        let is_this_module = |file: &&File| file.path == module.source.name;
        let lines = listed
            .iter()
            .filter(is_this_module)
            .flat_map(|file| file.covered.union(&file.not_covered));
        let mut lines: BTreeSet<u32> = lines.copied().collect();
        lines.pop_last();
        let is_covered = |line: &u32| {
            reached
                .iter()
                .filter(is_this_module)
                .any(|file| file.covered.contains(line))
        };
        let uncovered_lines: Vec<u32> = lines
            .iter()
            .copied()
            .filter(|line| !is_covered(line))
            .collect();
        Coverage {
            file: module.source.name.clone(),
            shipped: module.is_shipped,
            lines: lines.len(),
            covered_pct: ((lines.len() - uncovered_lines.len()) * 100)
                .checked_div(lines.len())
                .unwrap_or(100),
            uncovered_lines,
        }
    };
    Ok(bundle.modules.iter().map(of_module).collect())
}
