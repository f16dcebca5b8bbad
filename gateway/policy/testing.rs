//! Runs Rego unit tests in the same engine that decides calls.

use regorus::{Engine, Value};

use super::Bundle;
use super::module::Module;
use crate::source::SourceError;

#[derive(serde::Serialize)]
pub struct TestResult {
    pub name: String,
    /// `None` when the test passed.
    pub failure: Option<String>,
}

/// Every `test_` rule of the shipped and the operator's `_test.rego` files.
pub fn run(bundle: &Bundle) -> Result<Vec<TestResult>, SourceError> {
    // The shipped tests bring their own payee lists, and some are about having none.
    let mut without_data = bundle.engine()?;
    without_data.clear_data();
    let mut results = run_in(without_data, &bundle.shipped_tests)?;
    results.extend(run_in(bundle.engine()?, &bundle.own_tests)?);
    Ok(results)
}

fn run_in(mut engine: Engine, tests: &[Module]) -> Result<Vec<TestResult>, SourceError> {
    tests.iter().try_for_each(|module| module.add_to(&mut engine))?;
    let names = tests.iter().flat_map(|module| {
        let heads = module.heads.iter().filter(|head| head.text.starts_with("test_"));
        heads.map(|head| format!("{}.{}", module.package, head.text))
    });
    let result = |path: String| {
        let failure = match engine.eval_rule(path.clone()) {
            Ok(Value::Bool(true)) => None,
            Ok(_) => Some("it does not hold".to_owned()),
            Err(error) => Some(error.to_string().trim().to_owned()),
        };
        TestResult { name: path.replacen("data.", "", 1), failure }
    };
    Ok(names.map(result).collect())
}
