//! Cases: one tool that does several things, told apart by the values of its arguments.
//!
//! Each case is a whole entry, with an effect of its own. A call must match exactly one. There is
//! no default case, since whatever a manifest's author did not think of would take its effect.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Fault, ManifestFile, Pattern, ToolSpec};
use crate::model::argument_path::ArgumentPath;
use crate::model::effect::Effect;

/// The keys that a tool with cases may have beside them.
pub(super) const SHARED_KEYS: [&str; 4] = ["cases", "json", "withhold", "unconfirmed"];

/// What one argument must be for a call to match a case.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub enum Selector {
    OneOf(Vec<Value>),
    Matches(Pattern),
}

impl TryFrom<Value> for Selector {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let is_plain = |value: &Value| !value.is_array() && !value.is_object();
        if let (Some(1), Some(pattern)) = (
            written.as_object().map(Map::len),
            written["matches"].as_str(),
        ) {
            // Compiled alone first, so that a stray bracket cannot reach outside the anchors.
            let whole = Pattern::try_from(pattern.to_owned())
                .and_then(|_| Pattern::try_from(format!("^(?:{pattern})$")));
            return whole.map(Self::Matches).map_err(|error| error.to_string());
        }
        match written {
            Value::Array(values) if !values.is_empty() && values.iter().all(is_plain) => {
                Ok(Self::OneOf(values))
            }
            value if is_plain(&value) => Ok(Self::OneOf(vec![value])),
            _ => Err("expected a value, a list of values, or { matches = '…' }; \
                      a path as a key needs quotes, as in \"request.method\""
                .to_owned()),
        }
    }
}

impl Selector {
    /// The value to forward, if `given` matches. Servers differ on letter case, so text matches in
    /// any, and the server gets the spelling for which the manifest was written.
    fn accept<'a>(&'a self, given: &'a Value) -> Option<&'a Value> {
        match self {
            Self::OneOf(values) => values.iter().find(|value| match (value, given) {
                (Value::String(ours), Value::String(theirs)) => ours.eq_ignore_ascii_case(theirs),
                _ => *value == given,
            }),
            Self::Matches(pattern) => pattern.is_match(given.as_str()?).then_some(given),
        }
    }

    pub(super) fn values(&self) -> &[Value] {
        match self {
            Self::OneOf(values) => values,
            Self::Matches(_) => &[],
        }
    }

    /// Two patterns count as disjoint. A call that matches both is refused.
    fn overlaps(&self, other: &Self) -> bool {
        let takes_one_of = |ours: &Self, theirs: &Self| {
            (theirs.values().iter()).any(|value| ours.accept(value).is_some())
        };
        takes_one_of(self, other) || takes_one_of(other, self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneOf(values) => {
                let values: Vec<String> = values.iter().map(Value::to_string).collect();
                f.write_str(&values.join("|"))
            }
            Self::Matches(pattern) => write!(f, "/{}/", pattern.as_str()),
        }
    }
}

impl ToolSpec {
    /// Its cases, or itself if it has none.
    pub fn entries(&self) -> impl Iterator<Item = &Self> {
        let cases = self.cases.values().map(|case| &**case);
        cases.chain(self.cases.is_empty().then_some(self))
    }

    pub fn is_selected_by(&self, arguments: &Map<String, Value>) -> bool {
        self.when.iter().all(|(path, selector)| {
            (path.get(arguments)).is_some_and(|given| selector.accept(given).is_some())
        })
    }

    /// Rewrites the arguments that select this case in the manifest's spelling.
    pub fn spell_selectors(&self, arguments: &mut Map<String, Value>) {
        for (path, selector) in &self.when {
            path.update(arguments, |given| {
                if let Some(spelling) = selector.accept(given).cloned() {
                    *given = spelling;
                }
            });
        }
    }

    /// Such as `service="refunds" method="get"|"list"`.
    pub fn conditions(&self) -> String {
        let conditions = self.when.iter();
        let conditions = conditions.map(|(path, selector)| format!("{path}={selector}"));
        conditions.collect::<Vec<_>>().join(" ")
    }

    /// Arguments that select this case, unless it goes by a pattern.
    pub(super) fn selecting_arguments(&self) -> Option<Map<String, Value>> {
        let mut arguments = Map::new();
        for (path, selector) in &self.when {
            path.insert(&mut arguments, selector.values().first()?);
        }
        Some(arguments)
    }

    /// Completes each case. The tool itself takes the gravest effect among them, which is what
    /// clients are told.
    pub(super) fn complete_cases(&mut self, name: &str, file: &ManifestFile) -> Result<(), Fault> {
        let mut cases = BTreeMap::<String, Arc<Self>>::new();
        for (label, written) in &self.written_cases {
            let fault = |cause: String| Fault {
                offset: label.span().start,
                cause: format!("case {label}: {cause}"),
            };
            let mut case = written.clone();
            (case.case, case.offset) = (Some(label.get_ref().clone()), label.span().start);
            case.json.extend(self.json.iter().cloned());
            case.check_case(&self.json).map_err(fault)?;
            case.complete(name, file).map_err(fault)?;
            if let Some((other, _)) = cases.iter().find(|(_, other)| case.overlaps(other)) {
                return Err(fault(format!(
                    "a call could match both it and the case {other}; tell them apart in `when`"
                )));
            }
            cases.insert(label.get_ref().clone(), Arc::new(case));
        }
        let served = || cases.values().filter(|case| case.is_served());
        // A read that leaves `method` open would be taken for every method that no case names.
        let unpinned = served()
            .filter(|case| !case.may_move_money())
            .find_map(|harmless| {
                let others = cases.values().filter(|case| case.effect.is_side_effect());
                let mut selectors = others.flat_map(|case| case.when.keys());
                Some((harmless, selectors.find(|path| !harmless.pins(path))?))
            });
        if let Some((case, path)) = unpinned {
            return Err(Fault {
                offset: case.offset,
                cause: format!(
                    "a case that moves no money leaves `{path}` to the agent, though other cases \
                     go by it; name it in `when`, `set` or `deny`"
                ),
            });
        }
        self.effect = [Effect::Pay, Effect::Collect, Effect::Write]
            .into_iter()
            .find(|effect| served().any(|case| case.effect == *effect))
            .unwrap_or(Effect::Read);
        self.local = served().all(|case| case.local);
        self.cases = cases;
        Ok(())
    }

    fn pins(&self, path: &ArgumentPath) -> bool {
        let mut fixed = self.deny.iter().chain(self.set.keys());
        self.when.contains_key(path) || fixed.any(|outer| path == outer || path.is_within(outer))
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.when
            .iter()
            .all(|(path, ours)| (other.when.get(path)).is_none_or(|theirs| ours.overlaps(theirs)))
    }

    fn check_case(&self, shared_json: &[ArgumentPath]) -> Result<(), String> {
        let is_within_own_json = |path: &ArgumentPath| {
            (self.json.iter()).any(|text| path.is_within(text) && !shared_json.contains(text))
        };
        let cause = if self.when.is_empty() {
            "it needs `when`, since a call that matches no case is refused"
        } else if self.when.keys().any(|path| path.list().is_some()) {
            "`when` cannot go by the items of a list"
        } else if self.when.keys().any(is_within_own_json) {
            "`when` reads JSON within a string, so `json` belongs on the tool"
        } else if !self.written_cases.is_empty() {
            "a case cannot have cases"
        } else if self.callback.is_some() || self.lango_pay || self.escrow.is_some() {
            "`callback`, `lango_pay` and `escrow` are for a tool without cases"
        } else {
            return Ok(());
        };
        Err(cause.to_owned())
    }
}
