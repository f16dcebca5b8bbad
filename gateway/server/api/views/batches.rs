//! API request and response types for batches.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::text::plain;
use crate::ledger::Call;
use crate::ledger::batches::{Batch, Comparison, Progress, RowFilter, RowStatus};
use crate::ledger::payees::names::PayeeName;
use crate::model::mask;
use crate::model::money::Money;
use crate::model::reason::{Code, Reason};
use crate::server::api::AdminContext;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchView {
    /// How many rows are not struck out. The call's amount is their total.
    pub payments: u32,
    pub struck: u32,
    /// How many rows pay someone whom the gateway has never paid.
    pub new_payees: u32,
    /// How it differs from its agent's last batch that was approved.
    pub comparison: Option<Comparison>,
    /// Whether any row has been handed over to be sent.
    pub has_begun: bool,
}

impl From<&Batch> for BatchView {
    fn from(batch: &Batch) -> Self {
        Self {
            payments: batch.payments(),
            struck: batch.struck.len() as u32,
            new_payees: batch.new_payees,
            comparison: batch.comparison.clone(),
            has_begun: batch.released > 0,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RowsView {
    /// How many of all its rows are in each state.
    pub counts: BTreeMap<String, u32>,
    pub rows: Vec<RowView>,
    /// The `after` of the next page, if there is one.
    pub next: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RowView {
    /// Its row in the sheet, or its place among the items.
    pub number: u32,
    /// Its own call, once it has been handed over to be sent.
    pub call: Option<Uuid>,
    /// `struck`, or the state of its call, or until it has one, that of its batch.
    pub state: String,
    pub amount: Money,
    pub payee: String,
    pub name: Option<String>,
    /// The name in which the provider had the account when the batch was held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_name: Option<Box<PayeeName>>,
    pub reference: Option<String>,
    pub payee_is_new: bool,
    /// The last batch did not have this payee.
    pub is_added: bool,
    /// What the last batch paid this payee, if that was another amount.
    pub was: Option<Money>,
    /// What the rules ask approvers to look at.
    pub notes: Vec<Reason>,
    /// Why it was not paid.
    pub reasons: Vec<Reason>,
}

impl RowsView {
    pub fn new(progress: Progress, batch: &Call, admin: &AdminContext) -> Self {
        let is_unmasked = admin.may_see_personal_data(batch);
        let mask = &admin.app().pipeline.profile_of(batch.intent.agent()).mask;
        let shown = |mut reasons: Vec<Reason>| {
            for reason in reasons.iter_mut().filter(|_| !is_unmasked) {
                // An upstream's words and a person's note can name anyone.
                reason.message = match reason.is(Code::UpstreamError) || reason.is(Code::Denied) {
                    true => String::new(),
                    false => mask.text(&reason.message),
                };
            }
            reasons
        };
        let row = |status: RowStatus| {
            let (state, row) = (status.label().to_owned(), status.row);
            RowView {
                number: row.number,
                call: status.call,
                state,
                amount: row.payment.amount,
                payee: match is_unmasked {
                    true => row.payment.payee.to_string(),
                    false => mask::payee(&row.payment.payee),
                },
                name: row.name.filter(|_| is_unmasked),
                payee_name: row.payee_name.filter(|_| is_unmasked),
                reference: row.reference.filter(|_| admin.acts_on(batch)),
                payee_is_new: row.payee_is_new,
                is_added: row.is_added,
                was: row.was,
                notes: shown(row.notes),
                reasons: shown(status.reasons),
            }
        };
        let counts = progress.counts.into_iter();
        Self {
            counts: counts.map(|(state, n)| (state.to_owned(), n)).collect(),
            rows: progress.rows.into_iter().map(row).collect(),
            next: progress.next,
        }
    }
}

impl RowView {
    /// What is unusual about it, apart from its notes.
    pub fn remarks(&self) -> Vec<String> {
        let newness = match (self.payee_is_new, self.is_added) {
            (true, _) => Some("new payee".to_owned()),
            (false, true) => Some("not in the last batch".to_owned()),
            (false, false) => None,
        };
        let change = self.was.map(|was| format!("was {was}"));
        // A registered name that agrees with the sheet's is nothing to remark on.
        let name = self.payee_name.as_deref().and_then(|name| {
            match (name.registered.as_ref()?, &name.former) {
                (now, Some(former)) => Some(format!("registered to {now}, and before to {former}")),
                (now, None) => name.differs.then(|| format!("registered to {now}")),
            }
        });
        let name = name.map(|remark| plain(&remark));
        newness.into_iter().chain(change).chain(name).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RowQuery {
    pub show: RowFilter,
    /// Only rows with a higher number, for paging.
    pub after: u32,
    /// 250 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBatch {
    /// The file's name, for messages.
    #[serde(default)]
    pub name: Option<String>,
    /// A repeat under the same key returns the first batch.
    pub idempotency_key: String,
    /// Needed only by someone who is in several teams.
    #[serde(default)]
    pub team: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Striking {
    /// The numbers of the rows.
    pub rows: BTreeSet<u32>,
}
