//! A changed tool definition, member by member, for a person to review.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Difference;

impl Difference {
    /// Each member that differs, as `/path: value`, with `true` for the live value and `false` for
    /// the pinned one.
    pub fn lines(&self) -> Vec<(bool, String)> {
        let mut lines = Vec::new();
        compare("", &self.pinned, &self.live, &mut lines);
        lines
    }
}

fn compare(path: &str, pinned: &Value, live: &Value, lines: &mut Vec<(bool, String)>) {
    let is_container = |value: &Value| value.is_object() || value.is_null();
    let keys: BTreeSet<&String> = [pinned, live]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|members| members.keys())
        .collect();
    if is_container(pinned) && is_container(live) && !keys.is_empty() {
        keys.into_iter()
            .for_each(|key| compare(&format!("{path}/{key}"), &pinned[key], &live[key], lines));
    } else if pinned != live {
        let sides = [(false, pinned), (true, live)]
            .into_iter()
            .filter(|(_, value)| !value.is_null());
        lines.extend(sides.map(|(is_live, value)| (is_live, format!("{path}: {value}"))));
    }
}
