//! Keeps an upstream's calls, spending, freezes and pins with it when its name changes.
//!
//! All of those are stored under the upstream's name, so a rename that went unnoticed would lift
//! its freeze, empty its budget and pin whatever it lists next. The ledger therefore remembers each
//! name. When one has gone and a new one has come, the operator must say which happened: a rename
//! or a retirement.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::documents::{Document, UPSTREAM_LOGIN};
use super::retention::Cursor;
use super::upgrade::each_call;
use super::{Callback, CommandResult, Ledger, Stored, Tx};
use crate::base::source::did_you_mean;
use crate::model::audit::{Event, Kind};
use crate::model::freeze::{Freeze, Target};
use crate::model::reason::Code;

const ENTRIES_PER_PAGE: u32 = 10_000;

/// An upstream as it was last configured.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KnownUpstream {
    pub name: String,
    /// Mandates name tools with this before them.
    pub prefix: String,
    pub is_simulated: bool,
    /// Empty for one that had already left the configuration when the store was upgraded from
    /// format 1.
    pub endpoint: String,
    pub is_retired: bool,
    #[serde(skip)]
    pub renamed_from: Option<String>,
}

impl Document for KnownUpstream {
    const KIND: &str = "upstream";

    fn id(&self) -> String {
        self.name.clone()
    }
}

impl KnownUpstream {
    pub(super) fn is_or_was(&self, name: &str) -> bool {
        self.name == name || self.renamed_from.as_deref() == Some(name)
    }

    /// Whether the store still has this upstream under the name that `renamed_from` gives.
    pub fn awaits_rename(&self, tx: &mut dyn Tx, now: Timestamp) -> Stored<bool> {
        match &self.renamed_from {
            Some(old) => Ok(tx.get::<Self>(old, now)?.is_some()),
            None => Ok(false),
        }
    }
}

impl Ledger {
    /// At a start or a reload: carries out the renames that `configured` declares, and refuses what may be an
    /// undeclared one.
    pub fn open_upstreams(
        &self,
        tx: &mut dyn Tx,
        configured: &[KnownUpstream],
        now: Timestamp,
    ) -> CommandResult<()> {
        let (known, freezes) = (tx.all::<KnownUpstream>(now)?, tx.freezes()?);
        let find = |name: &str| known.iter().find(|upstream| upstream.name == name);
        let appeared = configured
            .iter()
            .find(|new| !known.iter().any(|old| new.is_or_was(&old.name)));
        for old in known
            .iter()
            .filter(|old| !old.is_retired && !configured.iter().any(|new| new.is_or_was(&old.name)))
        {
            let is_frozen = freezes
                .iter()
                .any(|freeze| freeze.target == Target::Upstream(old.name.clone()));
            // One that never connected has no pins, and so no calls either.
            let has_state = is_frozen || (!old.is_simulated && tx.pins(&old.name)?.is_some());
            if let Some(new) = appeared.filter(|_| has_state) {
                let (old, new) = (&old.name, &new.name);
                return Ok(Err(Code::WrongState.because(format!(
                    "upstream {old} has left the configuration, and {new} is new. If it is the same server, add \
                     `renamed_from = \"{old}\"` to [upstreams.{new}], which keeps its calls, spending, freezes and \
                     pins. If not, run `lango upstreams retire {old}`"
                ))));
            }
        }
        for new in configured {
            if let Some(old) = new.renamed_from.as_deref().and_then(find) {
                self.rename_upstream(tx, old, new, now)?;
                rename_tools_in_mandates(tx, old, new)?;
            } else if let Some(old) = find(&new.name) {
                if old.endpoint.is_empty() {
                    move_calls(tx, &old.name, new)?;
                }
                rename_tools_in_mandates(tx, old, new)?;
            }
            tx.put(new)?;
        }
        Ok(Ok(()))
    }

    fn rename_upstream(
        &self,
        tx: &mut dyn Tx,
        old: &KnownUpstream,
        new: &KnownUpstream,
        now: Timestamp,
    ) -> Stored<()> {
        let (from, to) = (&old.name, &new.name);
        tracing::info!("upstream {from} is now {to}; moving its calls, spending, freezes and pins");
        move_calls(tx, from, new)?;
        rename_in_entries(tx, from, to)?;
        // Balances are sums of the entries, and are built again when the meters are opened.
        tx.meters()?
            .iter()
            .try_for_each(|meter| tx.writes().delete_meter(meter))?;
        for callback in tx
            .callbacks_to_match(Timestamp::MAX, u32::MAX)?
            .into_iter()
            .filter(|callback| callback.upstream == *from)
        {
            tx.put_callback(&Callback {
                upstream: to.clone(),
                ..callback
            })?;
        }
        for freeze in tx
            .freezes()?
            .into_iter()
            .filter(|freeze| freeze.target == Target::Upstream(from.clone()))
        {
            tx.writes().delete_freeze(&freeze.target)?;
            tx.writes().put_freeze(&Freeze {
                target: Target::Upstream(to.clone()),
                ..freeze
            })?;
        }
        if let Some(pins) = tx.pins(from)? {
            tx.put_pins(to, &pins)?;
            tx.delete_pins(from)?;
        }
        tx.delete(old)?;
        if let Some(login) = tx.document(UPSTREAM_LOGIN, from)? {
            let mut login: serde_json::Value = serde_json::from_str(&login)?;
            login["upstream"] = json!(to);
            tx.put_document(UPSTREAM_LOGIN, to, None, &login.to_string())?;
            tx.delete_document(UPSTREAM_LOGIN, from)?;
        }
        tx.audit(
            &Event::new(Kind::UpstreamChanged, now)
                .with(json!({ "upstream": to, "renamed_from": from })),
        )
    }
}

/// Records that an upstream is gone for good. Its calls stay, and its freeze and pins bind again
/// should its name return.
pub fn retire_upstream(tx: &mut dyn Tx, name: &str, now: Timestamp) -> CommandResult<()> {
    let known = tx.all::<KnownUpstream>(now)?;
    let Some(upstream) = known.iter().find(|upstream| upstream.name == name) else {
        let suggestion = did_you_mean(name, known.iter().map(|upstream| upstream.name.as_str()));
        return Ok(Err(Code::NotFound.because(format!(
            "the store knows no upstream {name:?}{suggestion}"
        ))));
    };
    tx.put(&KnownUpstream {
        is_retired: true,
        ..upstream.clone()
    })?;
    tx.delete_document(UPSTREAM_LOGIN, name)?;
    tx.audit(
        &Event::new(Kind::UpstreamChanged, now).with(json!({ "upstream": name, "retired": true })),
    )
    .map(Ok)
}

fn move_calls(tx: &mut dyn Tx, from: &str, to: &KnownUpstream) -> Stored<()> {
    each_call(tx, |tx, mut call| {
        if call.intent.upstream != from {
            return Ok(());
        }
        let intent = Arc::make_mut(&mut call.intent);
        if intent.endpoint.is_empty() {
            intent.endpoint.clone_from(&to.endpoint);
        }
        if from != to.name {
            intent
                .former_upstream
                .get_or_insert(std::mem::replace(&mut intent.upstream, to.name.clone()));
            call.external_references()
                .iter()
                .try_for_each(|name| tx.writes().insert_reference(name, call.id()))?;
        }
        tx.writes().update_call(&call)?;
        if call.is_erased() {
            Ok(())
        } else {
            tx.writes().update_fingerprints(&call)
        }
    })
}

fn rename_in_entries(tx: &mut dyn Tx, from: &str, to: &str) -> Stored<()> {
    let mut last_seq = 0;
    loop {
        let page = tx.entries(last_seq, ENTRIES_PER_PAGE)?;
        let Some((seq, _)) = page.last() else {
            return Ok(());
        };
        last_seq = *seq;
        for (seq, mut entry) in page
            .into_iter()
            .filter(|(_, entry)| entry.spender.upstream == from)
        {
            to.clone_into(&mut entry.spender.upstream);
            tx.writes().put_erased_entry(&Cursor::Seq(seq), &entry)?;
        }
    }
}

/// A mandate names tools as agents see them. Under a new prefix it would miss them, or meet another
/// upstream's.
fn rename_tools_in_mandates(
    tx: &mut dyn Tx,
    old: &KnownUpstream,
    new: &KnownUpstream,
) -> Stored<()> {
    if old.prefix == new.prefix {
        return Ok(());
    }
    let pins: serde_json::Map<_, _> =
        serde_json::from_str(tx.pins(&new.name)?.as_deref().unwrap_or("{}"))?;
    for mut mandate in tx.mandates(u32::MAX)? {
        for name in &mut mandate.terms.tools {
            if let Some(tool) = name
                .strip_prefix(&old.prefix)
                .filter(|tool| pins.contains_key(*tool))
            {
                *name = format!("{}{tool}", new.prefix);
            }
        }
        tx.writes().put_mandate(&mandate)?;
    }
    Ok(())
}
