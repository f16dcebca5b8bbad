//! Each payee's last known registered name, from a look-up or from the result of a payment.
//!
//! When a name changes, the former one is kept beside it until people have approved a payment to
//! the new one. Until then every payment to that payee is flagged, however often the provider
//! repeats the new name.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_in_use, put};
use crate::base::digest::digest;
use crate::ledger::documents::Document;
use crate::ledger::{Call, Facts, History, Intent, Stored, Tx};
use crate::model::payee::Payee;
use crate::model::payment::{Direction, Payment};
use crate::model::registered_name::{agree, detail};

/// A look-up is not repeated within this time.
const LOOK_UP_LASTS: SignedDuration = SignedDuration::from_mins(10);
/// A result that only confirms a name is written at most this often, so that a payment to a regular
/// payee writes nothing more.
const CONFIRMATION_LASTS: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    key: String,
    name: String,
    /// When the provider last gave it.
    at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    former: Option<String>,
}

impl Document for Record {
    const KIND: &str = "payee_name";

    fn id(&self) -> String {
        self.key.clone()
    }
}

/// A subaccount has a record of its own, since in some manifests the account is only the bank.
fn key(intent: &Intent, payee: &Payee) -> String {
    let realm = if intent.is_simulated {
        "simulated"
    } else {
        "real"
    };
    digest([realm, payee.as_str()])[..32].to_owned()
}

impl Record {
    fn of(tx: &mut dyn Tx, intent: &Intent, payment: &Payment) -> Stored<Option<Self>> {
        if payment.direction != Direction::Out || !is_in_use::<Self>(tx)? {
            return Ok(None);
        }
        // It never expires, so the time does not matter.
        tx.get(&key(intent, &payment.payee), Timestamp::MIN)
    }

    /// The record once the provider has given `name` at a later time.
    fn with(mut self, name: &str, at: Timestamp) -> Self {
        if !agree(&self.name, name) {
            let accepted = self.former.take().unwrap_or(self.name);
            self.former = Some(accepted).filter(|accepted| !agree(accepted, name));
            self.name = name.to_owned();
        } else if detail(name) > detail(&self.name) {
            // The fuller spelling stays, so that a masked name cannot bridge two different ones.
            name.clone_into(&mut self.name);
        }
        Self { at, ..self }
    }
}

/// Takes in the name that the provider had for the payee at `at`. If that only confirms the record,
/// it is written once the record is `refresh_after` old.
fn note(
    tx: &mut dyn Tx,
    intent: &Intent,
    payment: &Payment,
    (name, at): (&str, Timestamp),
    refresh_after: SignedDuration,
) -> Stored<()> {
    if payment.direction != Direction::Out || detail(name) == 0 {
        return Ok(());
    }
    let Some(known) = Record::of(tx, intent, payment)? else {
        let first = Record {
            key: key(intent, &payment.payee),
            name: name.to_owned(),
            at,
            former: None,
        };
        return put(tx, &first);
    };
    // The results of payments can come in any order.
    if at < known.at {
        return Ok(());
    }
    let next = known.clone().with(name, at);
    if next.name != known.name || at.duration_since(known.at) >= refresh_after {
        tx.put(&next)?;
    }
    Ok(())
}

/// Runs at every change of a call.
pub(in crate::ledger) fn note_result(
    tx: &mut dyn Tx,
    before: Option<&Call>,
    after: &Call,
) -> Stored<()> {
    let is_new = before.is_none_or(|before| before.provider.registered_name.is_none());
    let Some(name) = after.provider.registered_name.as_ref().filter(|_| is_new) else {
        return Ok(());
    };
    // One name says nothing of the payees of a list.
    let [payment] = after.intent.payments() else {
        return Ok(());
    };
    let given = (name.as_str(), after.counted_at);
    note(tx, &after.intent, payment, given, CONFIRMATION_LASTS)
}

pub fn note_look_up(
    tx: &mut dyn Tx,
    intent: &Intent,
    payment: &Payment,
    name: &str,
    now: Timestamp,
) -> Stored<()> {
    note(tx, intent, payment, (name, now), SignedDuration::ZERO)
}

/// One payment for each payee whose name should be looked up before this call is judged. A repeat of
/// an earlier call is not judged, and so has none.
pub fn to_look_up(tx: &mut dyn Tx, intent: &Intent, now: Timestamp) -> Stored<Vec<Payment>> {
    if let Some(key) = &intent.key
        && let Some(earlier) = tx.call_by_key(intent.agent(), key)?
        && earlier.id() != intent.id
        && !earlier.may_fail_over()
    {
        return Ok(Vec::new());
    }
    let (mut payees, mut due) = (BTreeSet::new(), Vec::new());
    for payment in intent.payments() {
        let is_fresh = |record: Record| now.duration_since(record.at) < LOOK_UP_LASTS;
        if payment.direction == Direction::Out
            && payees.insert(&payment.payee)
            && !Record::of(tx, intent, payment)?.is_some_and(is_fresh)
        {
            due.push(payment.clone());
        }
    }
    Ok(due)
}

/// Who is being paid, as approvers see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PayeeName {
    /// The name in which the provider has the payee's account, if it has said.
    pub registered: Option<String>,
    /// When it last said so.
    #[schemars(with = "Option<String>")]
    pub as_of: Option<Timestamp>,
    /// The registered name before it changed, until a payment to the new one is approved.
    pub former: Option<String>,
    /// The name that came with the payment, as in a batch's sheet.
    pub stated: Option<String>,
    /// The stated name is not the registered one.
    pub differs: bool,
}

impl PayeeName {
    pub fn of(
        tx: &mut dyn Tx,
        intent: &Intent,
        payment: &Payment,
        stated: Option<&str>,
    ) -> Stored<Self> {
        let mut found = Self {
            stated: stated.map(str::to_owned),
            ..Self::default()
        };
        if let Some(record) = Record::of(tx, intent, payment)? {
            found.differs = stated.is_some_and(|stated| !agree(stated, &record.name));
            found.registered = Some(record.name);
            (found.as_of, found.former) = (Some(record.at), record.former);
        }
        Ok(found)
    }

    /// What a hold keeps of this name, if approvers must be warned of it.
    pub(in crate::ledger) fn warning(&self, intent: &Intent, payment: &Payment) -> Option<String> {
        let is_due = self.former.is_some() || self.differs;
        let registered = self.registered.as_ref().filter(|_| is_due)?;
        Some(warning_of(intent, payment, registered))
    }

    /// One for each of the call's payments.
    pub fn of_each(tx: &mut dyn Tx, intent: &Intent) -> Stored<Vec<Self>> {
        let stated = intent.stated_name.as_deref();
        let name = |payment| Self::of(tx, intent, payment, stated);
        intent.payments().iter().map(name).collect()
    }
}

/// The same, as a part of `input.history`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct NameFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    payee_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payee_name_age_seconds: Option<i64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    payee_name_changed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stated_name: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    payee_name_differs: bool,
    /// What these were made from, if a name is registered.
    #[serde(skip)]
    pub shown: Option<Box<PayeeName>>,
}

impl Facts {
    pub(in crate::ledger) fn add_names(
        &mut self,
        tx: &mut dyn Tx,
        intent: &Intent,
        now: Timestamp,
    ) -> Stored<()> {
        let histories = match &mut self.items[..] {
            [] => std::slice::from_mut(&mut self.history),
            items => items,
        };
        for (history, name) in histories.iter_mut().zip(PayeeName::of_each(tx, intent)?) {
            history.name = NameFacts {
                shown: name.registered.is_some().then(|| Box::new(name.clone())),
                payee_name: name.registered,
                payee_name_age_seconds: name.as_of.map(|at| now.duration_since(at).as_secs()),
                payee_name_changed: name.former.is_some(),
                stated_name: name.stated,
                payee_name_differs: name.differs,
            };
        }
        Ok(())
    }

    fn of_each_payment(&self) -> &[History] {
        match &self.items[..] {
            [] => std::slice::from_ref(&self.history),
            items => items,
        }
    }

    /// The names that approvers must be warned of, each with its payee. They are digests under the
    /// call's salt, so a hold keeps no name.
    pub(in crate::ledger) fn name_warnings(&self, intent: &Intent) -> BTreeSet<String> {
        let warning = |(payment, history): (&Payment, &History)| {
            history.name.shown.as_ref()?.warning(intent, payment)
        };
        let payments = intent.payments().iter().zip(self.of_each_payment());
        payments.filter_map(warning).collect()
    }
}

fn warning_of(intent: &Intent, payment: &Payment, name: &str) -> String {
    digest([&intent.salt.to_string(), payment.payee.as_str(), name])[..16].to_owned()
}

/// Runs as an approved call is sent. A changed name that its approvers were warned of becomes the
/// payee's accepted name.
pub(in crate::ledger) fn accept(
    tx: &mut dyn Tx,
    intent: &Intent,
    warned_of: &BTreeSet<String>,
) -> Stored<()> {
    if warned_of.is_empty() {
        return Ok(());
    }
    for payment in intent.payments() {
        if let Some(mut record) = Record::of(tx, intent, payment)?
            && warned_of.contains(&warning_of(intent, payment, &record.name))
            && record.former.take().is_some()
        {
            tx.put(&record)?;
        }
    }
    Ok(())
}
