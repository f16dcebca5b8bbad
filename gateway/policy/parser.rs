//! Turns the recorded text of an input into the value that rules read.

use std::collections::BTreeMap;

use quick_cache::sync::Cache;
use regorus::Value;
use serde_json::value::RawValue;

use super::builtins::check_numbers;

pub(super) const UNREAD_BY_SHIPPED: [&str; 5] =
    ["agent", "arguments", "input_responses", "mandate", "now"];
/// These members make up most of `input` and rarely change, so their parsed values are cached.
const CACHED_MEMBERS: [&str; 3] = ["agent", "profile", "tool"];
/// The members whose numbers the gateway did not write itself.
const FROM_OUTSIDE: [&str; 3] = ["agent", "arguments", "input_responses"];
const CACHE_CAPACITY: usize = 1024;

pub(super) struct InputParser {
    /// Members that no rule reads, and that are left out.
    unread: &'static [&'static str],
    cache: Cache<String, Value>,
}

impl InputParser {
    pub fn new(has_custom_rules: bool) -> Self {
        Self {
            unread: if has_custom_rules {
                &[]
            } else {
                &UNREAD_BY_SHIPPED
            },
            cache: Cache::new(CACHE_CAPACITY),
        }
    }

    pub fn parse(&self, input: &RawValue) -> anyhow::Result<Value> {
        let texts: BTreeMap<&str, &RawValue> = serde_json::from_str(input.get())?;
        let mut members = BTreeMap::new();
        for (name, text) in texts {
            if self.unread.contains(&name) {
                continue;
            }
            let parse = || {
                if FROM_OUTSIDE.contains(&name) {
                    check_numbers(text.get())?;
                }
                Value::from_json_str(text.get())
            };
            let value = if CACHED_MEMBERS.contains(&name) {
                self.cache.get_or_insert_with(text.get(), parse)?
            } else {
                parse()?
            };
            members.insert(Value::from(name), value);
        }
        Ok(members.into())
    }
}
