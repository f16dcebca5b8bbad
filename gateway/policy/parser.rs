//! Turns the recorded text of an input into the value that every engine evaluates.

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

pub(super) struct ParsedInput {
    pub value: Value,
    /// The text of every member that the shipped rules read, for a call with no payment. It is the
    /// same for all reads of one tool, and so is what those rules find.
    pub read_by_shipped: Option<String>,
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

    pub fn parse(&self, input: &RawValue) -> anyhow::Result<ParsedInput> {
        let texts: BTreeMap<&str, &RawValue> = serde_json::from_str(input.get())?;
        let mut read_by_shipped = (!texts.contains_key("payment") && !texts.contains_key("list"))
            .then(|| String::with_capacity(input.get().len()));
        let mut members = BTreeMap::new();
        for (name, text) in texts {
            if let Some(read) = &mut read_by_shipped
                && !UNREAD_BY_SHIPPED.contains(&name)
            {
                read.extend([name, ":", text.get(), ","]);
            }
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
        Ok(ParsedInput {
            value: members.into(),
            read_by_shipped,
        })
    }
}
