//! What an agent asked for.

use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::settlement::escrow::EscrowLink;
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
    /// Reads have none.
    pub key: Option<String>,
    pub run: Option<RunId>,
    /// The tool's name as agents see it.
    pub name: String,
    pub upstream: String,
    /// The upstream's own name for the tool.
    pub tool: String,
    /// Digest of the tool's pinned definition.
    pub definition: String,
    pub has_manifest: bool,
    pub effect: Effect,
    /// As forwarded, except that secret values are replaced.
    pub arguments: Map<String, Value>,
    /// The arguments that hold personal data.
    pub personal: Vec<String>,
    pub payment: Option<Payment>,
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

    /// Its payment's, or what it would move within an escrow.
    pub fn amount(&self) -> Option<Money> {
        self.payment
            .as_ref()
            .map(|payment| payment.amount)
            .or(self.escrow.as_ref().map(|link| link.amount))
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
            (None, None) if self.is_neutral && other.is_neutral => self.payment == other.payment,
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
        let mut parts = vec![self.agent().to_string()];
        parts.extend(self.money_parts());
        if self.payment.is_none() || self.x402.is_some() {
            let mut arguments = self.arguments.clone();
            arguments.retain(|_, value| {
                value.as_str().is_none() || value.as_str() != self.upstream_key.as_deref()
            });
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
        self.payment
            .as_ref()
            .map(|_| digest(self.money_parts())[..32].to_owned())
    }

    fn money_parts(&self) -> Vec<String> {
        let Some(Payment {
            amount,
            payee,
            direction,
        }) = &self.payment
        else {
            return Vec::new();
        };
        let mut parts = vec![
            <&str>::from(direction).to_owned(),
            payee.to_string(),
            amount.to_string(),
        ];
        parts.extend(self.is_simulated.then(|| "simulated".to_owned()));
        parts
    }

    /// Names this exact call: who asks, of which tool as it was defined, and with what arguments
    /// and money.
    pub fn digest(&self) -> String {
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
        digest([self.salt.to_string(), asked.to_string()])
    }

    pub fn spender(&self) -> Spender {
        Spender {
            agent: self.agent().clone(),
            upstream: self.upstream.clone(),
            payee: self.payment.as_ref().map(|payment| payment.payee.clone()),
            run: self.run.as_ref().map(RunId::pseudonym),
        }
    }

    /// What this call draws from budgets if it is counted at `at`: its money, then its cost.
    pub fn entries(&self, at: Timestamp) -> Vec<Entry> {
        let money = self
            .payment
            .as_ref()
            .map(|payment| match payment.direction {
                Direction::Out => (Kind::Pay, payment.amount),
                Direction::In => (Kind::Collect, payment.amount),
            });
        let cost = (!self.cost.is_free()).then(|| (Kind::Cost, self.cost.as_money()));
        (money.into_iter().chain(cost))
            .map(|(kind, amount)| Entry {
                call: self.id,
                counted_at: at,
                kind,
                amount: amount.amount_minor,
                currency: amount.currency.to_string(),
                spender: self.spender(),
                is_simulated: self.is_simulated && kind != Kind::Cost,
            })
            .collect()
    }

    pub fn subject(&self) -> audit::Subject {
        audit::Subject {
            id: self.id,
            agent: Some(self.agent().clone()),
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
