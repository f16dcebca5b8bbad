//! What an agent asked for.

use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::batches::{Batch, RowOf};
use super::settlement::escrow::EscrowLink;
use super::{FirstStep, ResultUse};
use crate::base::digest::digest;
use crate::model::attached_payment::AttachedPayment;
use crate::model::audit;
use crate::model::budget::{Entry, Kind, Spender};
use crate::model::caller::{Caller, Identity};
use crate::model::effect::Effect;
use crate::model::money::{Cost, Currency, Money};
use crate::model::payment::{Direction, Payment};
use crate::model::run::RunId;

/// Exactly what an agent asked for, in canonical form. This is what an approval is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub id: Uuid,
    /// Salts the digest, and is erased with the call, so that the digest cannot confirm a guess at
    /// the payee.
    pub salt: Uuid,
    pub caller: Arc<Caller>,
    /// Its agent's team at the time. Ask [`Ledger::team_of`](super::Ledger::team_of) whose it is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// Reads have none.
    pub key: Option<String>,
    pub run: Option<RunId>,
    /// The tool's name as agents see it.
    pub name: String,
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub tool: String,
    /// The case of the tool that it matched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// Digest of the tool's pinned definition.
    pub definition: String,
    pub has_manifest: bool,
    pub effect: Effect,
    /// As forwarded, except that secret values are replaced, and JSON text is decoded.
    pub arguments: Map<String, Value>,
    /// The paths of the arguments that are forwarded as JSON text, outer ones first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub json_arguments: Vec<String>,
    /// The paths of the arguments that hold personal data.
    pub personal: Vec<String>,
    /// For a list: its total, with a stand-in for a payee, such as `list:3-PAYMENTS`. Whatever
    /// goes by payee must use [`Intent::payments`].
    pub payment: Option<Payment>,
    /// The payments of a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Payment>,
    /// For a batch, which has no payment of its own. Its `cost` is that of the rows that it still
    /// reserves for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Box<Batch>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_of: Option<RowOf>,
    /// The name that the requester gave for the payee. It is personal data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stated_name: Option<String>,
    /// For a second step: the payment that it completes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completes: Option<FirstStep>,
    /// What it was described by. Only admission reads this, and a hold is described afresh first.
    #[serde(skip)]
    pub earlier_results: Vec<ResultUse>,
    /// The policy that judges it reads the totals of the week and the month.
    #[serde(skip)]
    pub needs_period_totals: bool,
    pub rail: Option<String>,
    pub cost: Cost,
    /// It was asked of `lango_pay`, and Lango chose the tool.
    pub is_neutral: bool,
    /// The idempotency key that the upstream is given, which a provider's callback may repeat.
    pub upstream_key: Option<String>,
    pub escrow: Option<EscrowLink>,
    /// The attached payment, whether it came by x402 or by MPP.
    pub x402: Option<AttachedPayment>,
    /// It may move money that Lango cannot count.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_unmetered: bool,
    /// Its upstream, or its x402 network, moves no real money.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_simulated: bool,
    /// Digest of the upstream's endpoint and settings.
    #[serde(default)]
    pub endpoint: String,
    /// If the upstream has been renamed since: its name at the time, which the digest goes on
    /// using.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_upstream: Option<String>,
}

impl Intent {
    pub fn agent(&self) -> &Identity {
        &self.caller.id
    }

    /// Each payment that it makes, with its real payee.
    pub fn payments(&self) -> &[Payment] {
        if self.items.is_empty() {
            self.payment.as_slice()
        } else {
            &self.items
        }
    }

    /// Its own payment, or the one that it completes.
    pub fn payment_at_stake(&self) -> Option<&Payment> {
        let completed = self.completes.as_ref().map(|first| &first.payment);
        self.payment.as_ref().or(completed)
    }

    /// Its payment's or its rows', or what it would complete, or move within an escrow.
    pub fn amount(&self) -> Option<Money> {
        self.payment_at_stake()
            .map(|payment| payment.amount)
            .or(self.escrow.as_ref().map(|link| link.amount))
            .or(self.batch.as_ref().map(|batch| batch.total))
    }

    pub fn currency(&self) -> Option<Currency> {
        self.amount().map(|amount| amount.currency)
    }

    pub fn may_move_money(&self) -> bool {
        self.amount().is_some() || self.is_unmetered
    }

    /// A `write` with an x402 payment. Paying for it clears only its price, and not what it does.
    pub fn is_paid_write(&self) -> bool {
        self.x402.as_ref().is_some_and(|terms| !terms.is_keyless)
    }

    /// Whether a repeated key is being used for the same call. A new signature does not make
    /// another.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        match (&self.x402, &other.x402) {
            (None, None) if self.is_neutral && other.is_neutral => {
                // The fees of another rail do not make it another payment.
                let asked = |payment: &Payment| (payment.without_fees(), payment.payee.clone());
                self.payment.as_ref().map(asked) == other.payment.as_ref().map(asked)
            }
            (None, None) => self.calls_the_same_as(other),
            (Some(ours), Some(theirs)) => {
                self.calls_the_same_as(other)
                    && (&ours.asset, &self.payment) == (&theirs.asset, &other.payment)
            }
            _ => false,
        }
    }

    pub fn calls_the_same_as(&self, other: &Self) -> bool {
        (&self.upstream, &self.tool, &self.arguments)
            == (&other.upstream, &other.tool, &other.arguments)
    }

    /// Equal for calls that would do the same thing: the same money between the same parties
    /// by any tool, or where no money is metered, the same tool and arguments. An x402 payment
    /// has both, since a service charges one price for many different things.
    pub fn fingerprint(&self) -> String {
        self.fingerprint_with(self.payment.as_ref())
    }

    /// The same, had the call made only this payment.
    pub fn fingerprint_with(&self, payment: Option<&Payment>) -> String {
        let mut parts = vec![self.agent().to_string()];
        parts.extend(
            payment
                .into_iter()
                .flat_map(|payment| self.money_parts(payment)),
        );
        if payment.is_none() || self.x402.is_some() {
            let mut arguments = self.arguments.clone();
            if let Some(key) = &self.upstream_key {
                remove_key(&mut arguments, key);
            }
            parts.extend([
                self.upstream.clone(),
                self.tool.clone(),
                Value::from(arguments).to_string(),
            ]);
        }
        let mut fingerprint = digest(parts);
        fingerprint.truncate(32);
        fingerprint
    }

    /// Equal for payments of the same money to the same payee, whichever agent asks and by
    /// whichever tool.
    pub fn payment_fingerprint(&self) -> Option<String> {
        let payment = self.payment.as_ref()?;
        Some(self.fingerprint_for_any_agent(payment))
    }

    /// The same, for any one of its payments.
    pub fn fingerprint_for_any_agent(&self, payment: &Payment) -> String {
        digest(self.money_parts(payment))[..32].to_owned()
    }

    fn money_parts(&self, payment: &Payment) -> Vec<String> {
        let mut parts = vec![
            <&str>::from(payment.direction).to_owned(),
            payment.payee.to_string(),
            payment.without_fees().to_string(),
        ];
        parts.extend(self.is_simulated.then(|| "simulated".to_owned()));
        parts
    }

    /// Names this exact call: who asks, of which tool as it was defined, and with what arguments
    /// and money.
    pub fn digest(&self) -> String {
        digest(self.digest_parts())
    }

    pub(super) fn digest_parts(&self) -> Vec<String> {
        let (asset, escrow) = (
            self.x402.as_ref().map(|attached| &attached.asset),
            self.escrow.as_ref().map(|link| link.call),
        );
        let tool = (
            self.former_upstream.as_ref().unwrap_or(&self.upstream),
            &self.tool,
            &self.definition,
        );
        let asked = json!([
            self.id,
            self.agent(),
            self.key,
            tool,
            self.arguments,
            self.payment,
            asset,
            escrow
        ]);
        let mut parts = vec![self.salt.to_string(), asked.to_string()];
        // Only where they apply, so that the digests of other calls stay as they were stored.
        if !self.items.is_empty() || self.completes.is_some() {
            parts.push(json!([self.items, self.completes]).to_string());
        }
        parts.extend(self.batch.iter().map(|batch| batch.terms().to_string()));
        parts
    }

    pub fn spender(&self) -> Spender {
        self.spender_for(self.payment.as_ref())
    }

    fn spender_for(&self, payment: Option<&Payment>) -> Spender {
        Spender {
            agent: self.agent().clone(),
            upstream: self.upstream.clone(),
            payee: payment.map(|payment| payment.payee.clone()),
            run: self.run.as_ref().map(RunId::pseudonym),
            team: self.team.clone(),
        }
    }

    /// What this call draws from budgets if it is counted at `at`: each payment, then its cost.
    pub fn entries(&self, at: Timestamp) -> Vec<Entry> {
        let money = self
            .payments()
            .iter()
            .map(|payment| match payment.direction {
                Direction::Out => (Kind::Pay, payment.amount, Some(payment)),
                Direction::In => (Kind::Collect, payment.amount, Some(payment)),
            });
        let cost = (!self.cost.is_free())
            .then(|| (Kind::Cost, self.cost.as_money(), self.payment.as_ref()));
        let rows = (self.batch.as_ref()).map(|batch| (Kind::Pay, batch.reserved(), None));
        (money.chain(rows).chain(cost))
            .map(|(kind, amount, payment)| Entry {
                call: self.id,
                counted_at: at,
                kind,
                amount: amount.amount_minor,
                currency: amount.currency.to_string(),
                spender: self.spender_for(payment),
                is_simulated: self.is_simulated && kind != Kind::Cost,
            })
            .collect()
    }

    pub fn subject(&self) -> audit::Subject {
        audit::Subject {
            id: self.id,
            agent: Some(self.agent().clone()),
            team: None,
            run: self.run.clone(),
            upstream: Some(self.upstream.clone()),
            tool: Some(self.tool.clone()),
            effect: Some(self.effect),
            amount: self.payment.as_ref().map(|payment| payment.amount),
            simulated: self.is_simulated,
            payee: self.payment.as_ref().map(|payment| payment.payee.clone()),
        }
    }
}

/// Removes the upstream's idempotency key, wherever an object holds it.
fn remove_key(members: &mut Map<String, Value>, key: &str) {
    members.retain(|_, value| value.as_str() != Some(key));
    let objects = members.values_mut().filter_map(Value::as_object_mut);
    objects.for_each(|inner| remove_key(inner, key));
}
