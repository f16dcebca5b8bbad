//! The YAML form of a trajectory. `docs/reference/workbench.md` explains each key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use walkdir::WalkDir;

use crate::base::source::{Source, SourceError, path_from};
use crate::base::{duration, shipped};
use crate::model::budget::{Per, Window};
use crate::model::money::{Cost, Money};
use crate::model::state::{Decision, State};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trajectory {
    pub name: String,
    #[serde(skip)]
    pub file: String,
    /// A `lango.toml` whose profile and policy it runs under.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) config: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) profile: Option<String>,
    /// The payment rail that the sandbox reports.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) rail: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) start: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) budgets: Option<Vec<Budget>>,
    /// Keyed by the sandbox's unprefixed tool name.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) costs: Option<BTreeMap<String, Cost>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) rules: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) blocked_payees: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) allowed_payees: Option<Vec<String>>,
    pub(super) steps: Vec<TrajectoryStep>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Budget {
    pub per: Per,
    pub window: Window,
    pub limit: Money,
}

/// One of `call`, `approve`, `deny`, `settle`, `show`, `mandate`, `freeze` and `wait`, with what goes with it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct TrajectoryStep {
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<String>,
    /// The label by which later steps refer to this call.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "is_default", serialize_with = "plain_numbers")]
    pub arguments: Map<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub settle: Option<String>,
    #[serde(rename = "as", skip_serializing_if = "is_default")]
    pub settled_as: Option<State>,
    #[serde(skip_serializing_if = "is_default")]
    pub show: Option<String>,
    /// The terms, as the admin API takes them.
    #[serde(skip_serializing_if = "is_default")]
    pub mandate: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "is_default")]
    pub freeze: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub scopes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub expect: Expect,
    /// A comment, with no effect on the run.
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Expect {
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub decision: Option<Decision>,
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<State>,
    /// The complete set of codes, in any order.
    #[serde(skip_serializing_if = "is_default")]
    pub codes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub replayed: Option<bool>,
    /// The number of payments that reach the sandbox. Defaults to zero, so an unexpected payment
    /// fails the step.
    pub executions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub reads: Option<u32>,
    /// Some members of the structured result.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Map<String, Value>,
}

/// serde_json keeps a number as its text, which another format would write as a map.
fn plain_numbers<S: Serializer>(
    arguments: &Map<String, Value>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Plain<'a> {
        Whole(i64),
        /// Amounts have at most 15 digits, which a double keeps.
        Fraction(f64),
        Other(&'a Value),
    }
    serializer.collect_map(arguments.iter().map(|(name, value)| {
        (
            name,
            value
                .as_i64()
                .map(Plain::Whole)
                .or(value.as_f64().map(Plain::Fraction))
                .unwrap_or(Plain::Other(value)),
        )
    }))
}

impl Trajectory {
    /// Resolves a path relative to the trajectory's file.
    pub(super) fn path(&self, written: &str) -> PathBuf {
        path_from(
            Path::new(&self.file).parent().unwrap_or(Path::new("")),
            written,
        )
    }

    pub(super) fn config_path(&self) -> Option<PathBuf> {
        self.config.as_ref().map(|written| self.path(written))
    }

    fn check(&self) -> Result<(), String> {
        if self.steps.iter().all(|step| step.call.is_none()) {
            return Err("it makes no call, so it could not fail".to_owned());
        }
        let check = |(index, step): (usize, &TrajectoryStep)| {
            step.check(&self.steps[..index])
                .map_err(|cause| format!("step {}: {cause}", index + 1))
        };
        self.steps.iter().enumerate().try_for_each(check)
    }
}

impl TrajectoryStep {
    /// The `id` of the call that it acts on.
    pub fn subject(&self) -> Option<&String> {
        [&self.approve, &self.deny, &self.settle, &self.show]
            .into_iter()
            .flatten()
            .next()
    }

    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        let actions = [
            &self.call,
            &self.approve,
            &self.deny,
            &self.settle,
            &self.show,
            &self.wait,
        ]
        .map(Option::is_some);
        let is_known = |id: &String| earlier.iter().any(|step| step.id.as_ref() == Some(id));
        let Expect {
            status,
            decision,
            state,
            codes,
            ..
        } = &self.expect;
        let says_how_it_ends =
            status.is_some() || decision.is_some() || state.is_some() || codes.is_some();
        let cause = if actions
            .into_iter()
            .chain([self.mandate.is_some(), self.freeze.is_some()])
            .filter(|is_set| *is_set)
            .count()
            != 1
        {
            "give exactly one of call, approve, deny, settle, show, mandate, freeze and wait"
        } else if self.call.is_none()
            && (self.id.is_some() || self.run.is_some() || !self.arguments.is_empty())
        {
            "only a call has an `id`, a `run` or `arguments`"
        } else if (self.call.is_some() || self.show.is_some()) && !says_how_it_ends {
            "say what to `expect`: a decision, a state, codes or a status"
        } else if self.settle.is_some() != self.settled_as.is_some() {
            "`settle` and `as` go together"
        } else if self.subject().is_some_and(|id| !is_known(id)) {
            "no earlier call has that `id`"
        } else if self.id.as_ref().is_some_and(is_known) {
            "an earlier call has that `id`"
        } else if self.arguments.get("payee").is_some_and(Value::is_number) {
            "put the payee in quotes, or YAML reads it as a number"
        } else {
            return self
                .wait
                .iter()
                .try_for_each(|length| duration::parse(length).map(drop));
        };
        Err(cause.to_owned())
    }
}

/// Loads the trajectories in these files and folders, or the shipped ones if `paths` is empty.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Trajectory>, SourceError> {
    let mut sources: Vec<Source> = shipped::TRAJECTORIES
        .all()
        .filter(|_| paths.is_empty())
        .map(|(_, source)| source)
        .collect();
    for path in paths {
        let walk = WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        for entry in walk.filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        }) {
            let entry = entry.map_err(|error| SourceError::new(path.display(), error))?;
            let is_yaml = entry.path().extension().is_some_and(|extension| {
                extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
            });
            if entry.file_type().is_file() && (is_yaml || entry.depth() == 0) {
                sources.push(Source::read(entry.path())?);
            }
        }
    }
    let mut all = Vec::new();
    for source in sources {
        let documents = source.yaml::<Trajectory>()?;
        if documents.is_empty() {
            return Err(source.error("it holds no trajectory"));
        }
        for trajectory in documents {
            trajectory
                .check()
                .map_err(|cause| source.error(format!("{}: {cause}", trajectory.name)))?;
            all.push(Trajectory {
                file: source.name.clone(),
                ..trajectory
            });
        }
    }
    Ok(all)
}
