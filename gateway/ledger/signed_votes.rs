//! What a `voted` record keeps of a call whose digest a passkey signed, so that an auditor can tie
//! the signature to the amount and the payee.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Call;
use crate::base::digest::digest;
use crate::model::audit::{Event, Subject};
use crate::model::payee::Payee;
use crate::model::payment::Payment;
use crate::model::proof::{Proof, ProofMethod};

/// The digest that approvers are shown, and sign, after a hold's votes were cleared `round` times.
pub fn digest_in_round(of_intent: String, round: u32) -> String {
    match round {
        0 => of_intent,
        _ => digest([of_intent, round.to_string()]),
    }
}

/// The text that a call's digest is taken over. It is in the personal part of the record.
#[derive(Serialize, Deserialize)]
pub struct SignedCall {
    pub digest_parts: Vec<String>,
}

impl SignedCall {
    /// Whether `of_intent` is its digest, and it is the call that a record says it is.
    pub fn is(&self, of_intent: &str, subject: &Subject, payee: Option<&Payee>) -> bool {
        let asked = self.digest_parts.get(1);
        let Some(Ok(asked)) = asked.map(|text| serde_json::from_str::<Value>(text)) else {
            return false;
        };
        // The positions are those of `Intent::digest_parts`.
        let Ok(payment) = Option::<Payment>::deserialize(&asked[5]) else {
            return false;
        };
        digest(&self.digest_parts) == of_intent
            && asked[0] == json!(subject.id)
            && asked[1] == json!(subject.agent)
            && asked[3][1] == json!(subject.tool)
            && payment.as_ref().map(|payment| payment.amount) == subject.amount
            && payment.as_ref().map(|payment| &payment.payee) == payee
    }
}

impl Call {
    /// Completes the record of a vote on this call. A vote by another method needs nothing more.
    pub(super) fn with_what_was_signed(&self, event: Event, proof: Proof) -> Event {
        if proof.method != ProofMethod::Passkey {
            return event;
        }
        let mut detail = event.detail().clone();
        detail["round"] = json!(self.hold.as_ref().map_or(0, |hold| hold.round));
        let digest_parts = self.intent.digest_parts();
        (event.with(detail)).with_personal(json!(SignedCall { digest_parts }))
    }
}
