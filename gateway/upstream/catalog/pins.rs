//! Pinned tool definitions, and how an upstream's live ones differ from them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::caller::Identity;
use crate::upstream::connection::{Listing, Upstream, definition_digest};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    New,
    Changed,
    Removed,
}

impl Change {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::New => "it is new; an operator must review and accept it",
            Self::Changed => {
                "its definition changed; an operator must review the change and accept it"
            }
            Self::Removed => "its upstream no longer offers it",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Difference {
    pub upstream: String,
    pub tool: String,
    pub change: Change,
    pub pinned: Value,
    pub live: Value,
}

pub(super) fn differences(upstream: &str, pinned: &Listing, live: &Listing) -> Vec<Difference> {
    let names: BTreeSet<&String> = pinned.keys().chain(live.keys()).collect();
    let difference = |name: &String| {
        let (pinned, live) = (json!(pinned.get(name)), json!(live.get(name)));
        let change = match (&pinned, &live) {
            _ if pinned == live => return None,
            (Value::Null, _) => Change::New,
            (_, Value::Null) => Change::Removed,
            _ => Change::Changed,
        };
        Some(Difference {
            upstream: upstream.to_owned(),
            tool: name.clone(),
            change,
            pinned,
            live,
        })
    };
    names.into_iter().filter_map(difference).collect()
}

/// Live definitions arrive redacted. A pin can be older than the setting that made some of its
/// text a secret, so pins are redacted too, or a diff would show that text.
pub(super) fn load(tx: &mut dyn Tx, upstream: &Upstream) -> Stored<Option<Listing>> {
    let Some(text) = tx.pins(&upstream.settings.name)? else {
        return Ok(None);
    };
    let pinned: Listing = serde_json::from_str(&text)?;
    let redactor = upstream.redactor();
    let tools = pinned
        .into_values()
        .filter_map(|tool| redactor.within(tool));
    Ok(Some(
        tools.map(|tool| (tool.name.to_string(), tool)).collect(),
    ))
}

/// Compare-and-swap of an upstream's pins. Returns the pins now stored, which are another node's if
/// they no longer equal `expected`. `by` is `None` for pinning on first use.
pub(super) fn replace(
    tx: &mut dyn Tx,
    upstream: &Upstream,
    expected: Option<&Listing>,
    pins: Listing,
    by: Option<&Identity>,
    now: Timestamp,
) -> Stored<Listing> {
    match load(tx, upstream)? {
        Some(theirs) if Some(&theirs) != expected => Ok(theirs),
        _ => save(tx, &upstream.settings.name, &pins, by, now).map(|()| pins),
    }
}

fn save(
    tx: &mut dyn Tx,
    upstream: &str,
    pins: &Listing,
    by: Option<&Identity>,
    now: Timestamp,
) -> Stored<()> {
    tx.put_pins(upstream, &serde_json::to_string(pins)?)?;
    let digests: serde_json::Map<_, _> = pins
        .iter()
        .map(|(name, tool)| (name.clone(), definition_digest(tool).into()))
        .collect();
    let event =
        Event::new(Kind::Pinned, now).with(json!({ "upstream": upstream, "tools": digests }));
    tx.audit(&match by {
        Some(person) => event.by(person),
        None => event,
    })
}
