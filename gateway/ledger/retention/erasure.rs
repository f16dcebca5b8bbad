//! Erases personal data, and keeps whatever a promise rests on: digests of keys, amounts,
//! references, and the payee of any payment that a budget or a rule's total still counts by payee.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use uuid::Uuid;

use super::{Cursor, Page, Table};
use crate::base::digest::digest;
use crate::ledger::admission::{listed, periods, totals};
use crate::ledger::audit::Body;
use crate::ledger::budgets::meters::every_budget;
use crate::ledger::search::{RecordedCall, references};
use crate::ledger::{Call, Callback, Ledger, Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::model::budget::{Budget, Entry, Per, Window};
use crate::model::caller::Identity;
use crate::model::mandate::Mandate;
use crate::model::payee::Payee;
use crate::model::run::RunId;

const ERASED_TEXT: &str = "[erased]";
/// An erased call has this name as its only argument.
const ERASED_ARGUMENT: &str = "lango/erased";
/// Marks an erased key. It cannot collide with a real key, which has no control characters.
const ERASED_KEY_PREFIX: &str = "erased\t";
static NOBODY: LazyLock<Payee> =
    LazyLock::new(|| Payee::account("erased:-").expect("it is a valid account"));
/// How many of an escrow's newest records are searched for its last change.
const ESCROW_RECORDS: u32 = 100;

/// How many rows of each kind lost something.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Erased {
    pub records: u64,
    pub calls: u64,
    pub entries: u64,
    pub callbacks: u64,
    pub mandates: u64,
}

/// One pass over the store. Any step is safe to repeat, and so is the whole.
#[derive(Clone)]
pub struct Erasure {
    pub before: Timestamp,
    /// `None` when it is the retention period that has passed.
    pub by: Option<Identity>,
    pub erased: Erased,
}

impl Erasure {
    /// Calls come first, because an entry loses its payee when its call has.
    pub const TABLES: [Table; 5] = [
        Table::Calls,
        Table::Entries,
        Table::Callbacks,
        Table::Mandates,
        Table::Audit,
    ];
}

enum ErasureDecision {
    Erased,
    Kept,
    /// The row is too new to erase. So are the rows after it, unless its time came from a clock
    /// that ran ahead.
    TooNew(Timestamp),
}

impl Ledger {
    /// Erases one page of a table, and returns where to go on from.
    pub fn erase(
        &self,
        tx: &mut dyn Tx,
        erasure: &mut Erasure,
        table: Table,
        from: Option<&Cursor>,
        now: Timestamp,
    ) -> Stored<Option<Cursor>> {
        let Page { rows, mut next } = tx.writes().page(table, from)?;
        let (before, erased) = (erasure.before, &mut erasure.erased);
        let was_untouched = *erased == Erased::default();
        for (cursor, body) in &rows {
            let (decision, count) = match table {
                Table::Calls => (
                    self.erase_call(tx, &serde_json::from_str(body)?, before, now)?,
                    &mut erased.calls,
                ),
                Table::Entries => (
                    erase_entry(tx, cursor, serde_json::from_str(body)?, before)?,
                    &mut erased.entries,
                ),
                Table::Callbacks => (
                    erase_callback(tx, cursor, serde_json::from_str(body)?, before)?,
                    &mut erased.callbacks,
                ),
                Table::Mandates => (
                    erase_mandate(tx, serde_json::from_str(body)?, before)?,
                    &mut erased.mandates,
                ),
                Table::Audit => (erase_record(tx, cursor, body, before)?, &mut erased.records),
                Table::Outbox => continue,
            };
            match decision {
                ErasureDecision::Erased => *count += 1,
                ErasureDecision::TooNew(at) if at <= now => next = None,
                ErasureDecision::TooNew(_) | ErasureDecision::Kept => {}
            }
        }
        // Audit the erasure in the transaction of its first change, so that a crash cannot leave it
        // unrecorded.
        if was_untouched && *erased != Erased::default() {
            let event = Event::new(Kind::Erased, now).with(json!({ "before": before }));
            tx.audit(&erasure.by.iter().fold(event, Event::by))?;
        }
        Ok(next)
    }

    /// Deletes some of the payees' balances of closed windows. Returns whether there may be more.
    pub fn erase_balances(
        &self,
        tx: &mut dyn Tx,
        before: Timestamp,
        now: Timestamp,
    ) -> Stored<bool> {
        let mut has_more = false;
        for budget in every_budget(tx)? {
            if budget.measure.per == Per::Payee && budget.measure.window != Window::Total {
                has_more |= tx
                    .writes()
                    .delete_balances(&budget.meter, before.min(budget.window_starts_at(now)))?;
            }
        }
        Ok(has_more)
    }

    fn erase_call(
        &self,
        tx: &mut dyn Tx,
        call: &Call,
        before: Timestamp,
        now: Timestamp,
    ) -> Stored<ErasureDecision> {
        if before <= call.created_at {
            return Ok(ErasureDecision::TooNew(call.created_at));
        }
        let escrow = call.intent.escrow.as_ref().map(|link| link.call);
        if before <= call.updated_at
            || now < call.remembered_until()
            || call.is_open()
            || is_open(tx, escrow)?
            || escrow_moved_since(tx, call, before)?
        {
            return Ok(ErasureDecision::Kept);
        }
        let keeps_payee = self.counts_by_payee(tx, call, now)?;
        let erased = call.erased(keeps_payee);
        if erased == *call && keeps_payee {
            return Ok(ErasureDecision::Kept);
        }
        totals::recount(tx, Some(call), &erased)?;
        listed::unindex(tx, &call.intent, now)?;
        crate::ledger::batches::erase_rows(tx, call)?;
        tx.writes()
            .put_erased_call(&erased, !keeps_payee)
            .map(|()| ErasureDecision::Erased)
    }

    /// Whether the totals that rules read, or a budget whose window is still open, must know whom it paid.
    fn counts_by_payee(&self, tx: &mut dyn Tx, call: &Call, now: Timestamp) -> Stored<bool> {
        if call.intent.payment.is_none() {
            return Ok(false);
        }
        let entries = call.intent.entries(call.counted_at);
        let does_so = |budget: &Budget| {
            (budget.measure.per == Per::Payee || budget.measure.only_payee.is_some())
                && budget.resets_at(call.counted_at).is_none_or(|at| now < at)
                && entries.iter().any(|entry| budget.bucket(entry).is_some())
        };
        let teams_zones = self.teams.profiles().map(|profile| &profile.time_zone);
        let mut zones = teams_zones.chain([&self.zone]);
        let windows: &[Window] = match call.state.keeps_money() && periods::are_in_use(tx, now)? {
            true => &[Window::Week, Window::Month],
            false => &[Window::Day],
        };
        let is_in_a_total = zones.any(|zone| {
            (windows.iter()).any(|window| window.around(now, zone).0 <= call.counted_at)
        });
        Ok(is_in_a_total || (call.sent && every_budget(tx)?.iter().any(does_so)))
    }
}

fn erase_entry(
    tx: &mut dyn Tx,
    cursor: &Cursor,
    mut entry: Entry,
    before: Timestamp,
) -> Stored<ErasureDecision> {
    if before <= entry.counted_at {
        return Ok(ErasureDecision::TooNew(entry.counted_at));
    }
    let payee = tx
        .call(entry.call)?
        .and_then(|call| call.intent.spender().payee);
    if payee.as_ref() != Some(&NOBODY) {
        return Ok(ErasureDecision::Kept);
    }
    entry.spender.payee = payee;
    tx.writes()
        .put_erased_entry(cursor, &entry)
        .map(|()| ErasureDecision::Erased)
}

fn erase_callback(
    tx: &mut dyn Tx,
    cursor: &Cursor,
    mut callback: Callback,
    before: Timestamp,
) -> Stored<ErasureDecision> {
    if before <= callback.received_at {
        return Ok(ErasureDecision::TooNew(callback.received_at));
    }
    if callback.match_at.is_some() || callback.relay_at().is_some() || is_open(tx, callback.call)? {
        return Ok(ErasureDecision::Kept);
    }
    if let Some(notice) = &mut callback.notice {
        notice.report.details.erase_personal_data();
    }
    let (fingerprint, erased) = (
        callback.fingerprint(),
        Callback {
            body: String::new(),
            ..callback
        },
    );
    // A fingerprint that was computed from the body would confirm a guess at the body.
    let fingerprint = if fingerprint == erased.fingerprint() {
        fingerprint
    } else {
        erased.id.to_string()
    };
    tx.writes()
        .put_erased_callback(cursor, &erased, &fingerprint)
        .map(|()| ErasureDecision::Erased)
}

fn erase_mandate(
    tx: &mut dyn Tx,
    mut mandate: Mandate,
    before: Timestamp,
) -> Stored<ErasureDecision> {
    if before <= mandate.terms.expires_at || mandate.terms.payees.is_empty() {
        return Ok(ErasureDecision::Kept);
    }
    // A mandate with no payees covers every payee, so the list must not become empty.
    mandate.terms.payees = vec![NOBODY.clone()];
    tx.writes()
        .put_mandate(&mandate)
        .map(|()| ErasureDecision::Erased)
}

fn erase_record(
    tx: &mut dyn Tx,
    cursor: &Cursor,
    body: &str,
    before: Timestamp,
) -> Stored<ErasureDecision> {
    // A record that was tampered with is evidence, and must not keep the rest from being erased.
    let Ok(Body {
        at, event, call, ..
    }) = serde_json::from_str(body)
    else {
        return Ok(ErasureDecision::Kept);
    };
    if before <= at {
        return Ok(ErasureDecision::TooNew(at));
    }
    if event == Kind::Erased || (event != Kind::Read && is_open(tx, call.map(|call| call.id))?) {
        return Ok(ErasureDecision::Kept);
    }
    if let (Kind::Refused, Cursor::Seq(seq)) = (event, cursor) {
        for refusal in tx
            .audit_before(seq + 1, 1)?
            .iter()
            .filter_map(RecordedCall::of)
        {
            for name in references::personal_of_refusal(&refusal.subject, refusal.key.as_deref()) {
                tx.writes().delete_reference(&name, refusal.subject.id)?;
            }
        }
    }
    tx.writes()
        .erase_personal_part(cursor)
        .map(|()| ErasureDecision::Erased)
}

/// The digest that replaces an erased call's idempotency key, since an agent may have built the key
/// from a phone number. A repeat under the original key still finds the call.
pub fn erased_key(key: &str) -> String {
    if key.starts_with(ERASED_KEY_PREFIX) {
        key.to_owned()
    } else {
        format!("{ERASED_KEY_PREFIX}{}", digest(["key", key]))
    }
}

fn is_open(tx: &mut dyn Tx, call: Option<Uuid>) -> Stored<bool> {
    Ok(call
        .map(|id| tx.call(id))
        .transpose()?
        .flatten()
        .is_some_and(|call| call.is_open()))
}

/// An escrow's steps move its money without changing `updated_at`.
fn escrow_moved_since(tx: &mut dyn Tx, call: &Call, since: Timestamp) -> Stored<bool> {
    let records = if call.escrow.is_some() {
        tx.audit_of_call(call.id(), ESCROW_RECORDS)?
    } else {
        Vec::new()
    };
    let mut bodies = records
        .iter()
        .filter_map(|record| serde_json::from_str::<Body>(record.body.get()).ok());
    Ok(bodies.any(|body| body.event == Kind::Escrow && since <= body.at))
}

impl Call {
    pub fn is_erased(&self) -> bool {
        self.intent.arguments.contains_key(ERASED_ARGUMENT)
    }

    /// Its idempotency key, unless that has been erased.
    pub fn key_as_given(&self) -> Option<&str> {
        self.intent.key.as_deref().filter(|_| !self.is_erased())
    }

    /// Whether something is yet to be sent, learnt or paid out.
    fn is_open(&self) -> bool {
        let holds_money = self.escrow.as_ref().is_some_and(|escrow| {
            escrow.captured_minor < self.standing_minor() && !self.is_settled_in_part()
        });
        self.state.is_open() || self.check.is_some() || holds_money
    }

    fn erased(&self, keeps_payee: bool) -> Self {
        let mut call = self.clone();
        let intent = Arc::make_mut(&mut call.intent);
        intent.salt = Uuid::nil();
        intent.stated_name = None;
        intent
            .row_of
            .iter_mut()
            .for_each(|row| row.reference = None);
        intent.key = intent.key.as_deref().map(erased_key);
        intent.run = intent.run.as_ref().map(RunId::pseudonym);
        intent.arguments = Map::from_iter([(ERASED_ARGUMENT.to_owned(), true.into())]);
        intent
            .payment
            .iter_mut()
            .chain(&mut intent.items)
            .filter(|_| !keeps_payee)
            .chain(intent.completes.iter_mut().map(|first| &mut first.payment))
            .for_each(|payment| payment.payee = NOBODY.clone());
        intent
            .escrow
            .iter_mut()
            .for_each(|link| link.payee = NOBODY.clone());
        // Keep the claims that identify the requester, who still must not reverse this call.
        let claims = &mut Arc::make_mut(&mut intent.caller).claims;
        let actor = claims
            .get("act")
            .map(|actor| ("act".to_owned(), json!({ "sub": actor["sub"] })));
        *claims = actor.into_iter().collect();

        let reasons = call
            .reasons
            .iter_mut()
            .chain(call.hold.iter_mut().flat_map(|hold| &mut hold.reasons));
        reasons.for_each(|reason| reason.message = ERASED_TEXT.to_owned());
        call.settlement
            .iter_mut()
            .for_each(|settlement| (settlement.note, settlement.evidence) = (None, None));
        call.provider.erase_personal_data();
        // The status tool may need the erased arguments, so from now on a callback is judged by its
        // own proof alone.
        Self {
            result: None,
            has_status_tool: false,
            ..call
        }
    }
}

impl Entry {
    /// Whether it has a payee that erasure has yet to remove.
    pub fn names_payee(&self) -> bool {
        (self.spender.payee.as_ref()).is_some_and(|payee| *payee != *NOBODY)
    }
}
