//! Pinned tool definitions, and how an upstream's live ones differ from them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{Event, Kind};
use crate::auth::Identity;
use crate::ledger::{Stored, Tx};
use crate::upstream::{Listing, definition_digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display)]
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
            Self::New => "it is new; an operator must review it with `lango upstreams diff` and accept it",
            Self::Changed => {
                "its definition changed; an operator must review it with `lango upstreams diff` and accept it"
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
        Some(Difference { upstream: upstream.to_owned(), tool: name.clone(), change, pinned, live })
    };
    names.into_iter().filter_map(difference).collect()
}

pub(super) fn load(tx: &mut dyn Tx, upstream: &str) -> Stored<Option<Listing>> {
    Ok(tx.pins(upstream)?.map(|text| serde_json::from_str(&text)).transpose()?)
}

/// Replaces the pins that were `expected`, and returns those that now stand. If another node has
/// changed them meanwhile, its pins stay. `by` is `None` for pinning on first sight.
pub(super) fn replace(
    tx: &mut dyn Tx,
    upstream: &str,
    expected: Option<&Listing>,
    pins: Listing,
    by: Option<&Identity>,
    now: Timestamp,
) -> Stored<Listing> {
    match load(tx, upstream)? {
        Some(theirs) if Some(&theirs) != expected => Ok(theirs),
        _ => save(tx, upstream, &pins, by, now).map(|()| pins),
    }
}

fn save(tx: &mut dyn Tx, upstream: &str, pins: &Listing, by: Option<&Identity>, now: Timestamp) -> Stored<()> {
    tx.put_pins(upstream, &serde_json::to_string(pins)?)?;
    let digests: serde_json::Map<_, _> =
        pins.iter().map(|(name, tool)| (name.clone(), definition_digest(tool).into())).collect();
    let event = Event::new(Kind::Pinned, now).with(json!({ "upstream": upstream, "tools": digests }));
    tx.audit(&match by {
        Some(person) => event.by(person),
        None => event,
    })
}
