//! The rows of a batch as they are stored: in pages that never change, each named by its digest.

use std::collections::BTreeSet;
use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Batch, Comparison, RowOf, row_id, row_key};
use crate::base::digest::digest;
use crate::ledger::payees::names::PayeeName;
use crate::ledger::search::references;
use crate::ledger::{Call, Facts, Hold, Intent, StoreError, Stored, Tx};
use crate::model::money::{Cost, Money};
use crate::model::payment::Payment;
use crate::model::reason::Reason;

const KIND: &str = "batch_page";
const ROWS_PER_PAGE: usize = 200;

/// One row, as it was described and judged. In a page its template is an index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row<Template = Arc<Intent>> {
    pub number: u32,
    pub payment: Payment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The registered name that approvers are shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payee_name: Option<Box<PayeeName>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// What the rules ask approvers to look at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Reason>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub payee_is_new: bool,
    /// What the last batch paid this payee, if that was another amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub was: Option<Money>,
    /// The last batch did not have this payee.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_added: bool,
    /// The duplicate that approvers are told has been sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sent_twin: Option<Uuid>,
    arguments: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_key: Option<String>,
    /// An intent with all that the rows of one tool have in common.
    pub(super) template: Template,
}

impl<Template> Row<Template> {
    fn with<Other>(self, template: Other) -> Row<Other> {
        Row {
            number: self.number,
            payment: self.payment,
            name: self.name,
            payee_name: self.payee_name,
            reference: self.reference,
            notes: self.notes,
            payee_is_new: self.payee_is_new,
            was: self.was,
            is_added: self.is_added,
            sent_twin: self.sent_twin,
            arguments: self.arguments,
            upstream_key: self.upstream_key,
            template,
        }
    }
}

impl Row {
    /// `None` for an intent that is no payment of a batch.
    pub fn new(intent: Arc<Intent>, facts: &Facts, notes: Vec<Reason>) -> Option<Self> {
        let row_of = intent.row_of.as_ref()?;
        let twin = facts.twin.as_ref();
        Some(Self {
            number: row_of.number,
            payment: intent.payment.clone()?,
            name: intent.stated_name.clone(),
            payee_name: facts.history.name.shown.clone(),
            reference: row_of.reference.clone(),
            notes,
            payee_is_new: (facts.history.totals.as_ref()).is_some_and(|sums| sums.payee_is_new()),
            was: None,
            is_added: false,
            sent_twin: twin.filter(|twin| twin.was_sent()).map(|twin| twin.id),
            arguments: intent.arguments.clone(),
            upstream_key: intent.upstream_key.clone(),
            template: intent,
        })
    }

    pub fn is_unusual(&self) -> bool {
        !self.notes.is_empty() || self.payee_is_new || self.was.is_some() || self.is_added
    }

    /// The call that this row becomes, in the state of its batch.
    pub(in crate::ledger) fn as_call(&self, batch: &Call) -> Call {
        let intent = self.intent(&batch.intent);
        let warned_of =
            (self.payee_name.as_ref()).and_then(|name| name.warning(&intent, &self.payment));
        Call {
            intent: Arc::new(intent),
            reasons: Vec::new(),
            hold: batch.hold.clone().map(|hold| Hold {
                reasons: self.notes.clone(),
                twin: self.sent_twin,
                twin_was_sent: self.sent_twin.is_some(),
                name_warnings: warned_of.into_iter().collect(),
                ..hold
            }),
            mandate: None,
            // The batch may have waited for another rule than this row must.
            deferral: None,
            ..batch.clone()
        }
    }

    /// What a search finds its batch by.
    pub(super) fn references(&self) -> impl Iterator<Item = String> {
        let payee = references::payee(self.payment.payee.account_only());
        std::iter::once(payee).chain(self.reference.as_deref().map(references::row_reference))
    }

    fn intent(&self, batch: &Intent) -> Intent {
        Intent {
            id: row_id(batch.id, self.number),
            salt: Uuid::new_v4(),
            key: batch.key.as_ref().map(|key| row_key(key, self.number)),
            // The upstream may have been renamed since the page was written.
            upstream: batch.upstream.clone(),
            arguments: self.arguments.clone(),
            payment: Some(self.payment.clone()),
            upstream_key: self.upstream_key.clone(),
            stated_name: self.name.clone(),
            row_of: Some(RowOf {
                batch: batch.id,
                number: self.number,
                reference: self.reference.clone(),
            }),
            ..(*self.template).clone()
        }
    }
}

/// Each template has a random salt, so a page's digest cannot confirm a guess at its payees.
#[derive(Default, Serialize, Deserialize)]
struct Page {
    templates: Vec<Arc<Intent>>,
    rows: Vec<Row<usize>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PageRef {
    last_row: u32,
    digest: String,
}

/// The pages of a new batch, written out ahead of the transaction that stores them.
#[derive(Clone)]
pub struct Pages {
    texts: Vec<String>,
    references: BTreeSet<String>,
    has_sent_twin: bool,
}

impl Pages {
    /// Makes `rows`, which are in order and share a caller, an upstream and a currency, into the
    /// intent of a batch. `None` if there are none, or if their total overflows.
    pub fn of(rows: Vec<Row>, comparison: Option<Comparison>) -> Option<(Intent, Self)> {
        let first = rows.first()?;
        let sum = |part: fn(&Row) -> i64| rows.iter().map(part).try_fold(0, i64::checked_add);
        let total = Money {
            amount_minor: sum(|row| row.payment.amount.amount_minor)?,
            ..first.payment.amount
        };
        let mut batch = Batch {
            rows: rows.len() as u32,
            total,
            struck: BTreeSet::new(),
            pages: Vec::new(),
            new_payees: rows.iter().filter(|row| row.payee_is_new).count() as u32,
            comparison,
            released: 0,
            reserved_minor: total.amount_minor,
            sending: Vec::new(),
            next_release_at: None,
        };
        let mut intent = Intent {
            id: first.template.row_of.as_ref()?.batch,
            salt: Uuid::new_v4(),
            case: None,
            json_arguments: Vec::new(),
            cost: Cost {
                micro_usd: sum(|row| row.template.cost.micro_usd)?,
            },
            is_neutral: false,
            ..without_row(&first.template)
        };
        let mut pages = Self {
            texts: Vec::new(),
            references: rows.iter().flat_map(Row::references).collect(),
            has_sent_twin: rows.iter().any(|row| row.sent_twin.is_some()),
        };
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            let page = Page::of(rows.by_ref().take(ROWS_PER_PAGE));
            let text = serde_json::to_string(&page).ok()?;
            batch.pages.push(PageRef {
                last_row: page.rows.last()?.number,
                digest: digest([&text]),
            });
            pages.texts.push(text);
        }
        intent.batch = Some(Box::new(batch));
        Some((intent, pages))
    }

    /// Whether some row repeats a payment that was sent.
    pub fn has_sent_twin(&self) -> bool {
        self.has_sent_twin
    }

    pub(super) fn store(&self, tx: &mut dyn Tx, batch: Uuid) -> Stored<()> {
        for name in &self.references {
            tx.writes().insert_reference(name, batch)?;
        }
        (self.texts.iter().enumerate())
            .try_for_each(|(index, text)| tx.put_document(KIND, &page_id(batch, index), None, text))
    }
}

impl Page {
    fn of(rows: impl Iterator<Item = Row>) -> Self {
        let mut page = Self::default();
        for row in rows {
            let own = &row.template;
            let known = page.templates.iter().position(|other| {
                (&other.tool, &other.case, &other.rail) == (&own.tool, &own.case, &own.rail)
            });
            let index = known.unwrap_or_else(|| {
                page.templates.push(Arc::new(without_row(own)));
                page.templates.len() - 1
            });
            page.rows.push(row.with(index));
        }
        page
    }
}

fn without_row(intent: &Intent) -> Intent {
    Intent {
        key: None,
        arguments: Map::new(),
        payment: None,
        upstream_key: None,
        stated_name: None,
        row_of: None,
        ..intent.clone()
    }
}

fn page_id(batch: Uuid, index: usize) -> String {
    format!("{batch}/{index}")
}

pub(super) fn delete_page(tx: &mut dyn Tx, batch: Uuid, index: usize) -> Stored<()> {
    tx.delete_document(KIND, &page_id(batch, index))
}

/// A page that is not the one that people voted for is an error.
fn read_page(tx: &mut dyn Tx, batch: Uuid, index: usize, expected: &PageRef) -> Stored<Vec<Row>> {
    let altered = || StoreError::Corrupt(format!("the rows of batch {batch} were altered"));
    let text = tx.document(KIND, &page_id(batch, index))?;
    let text = text.filter(|text| digest([text]) == expected.digest);
    let Page { templates, rows } = serde_json::from_str(&text.ok_or_else(altered)?)?;
    let with_template = |row: Row<usize>| {
        let template = templates.get(row.template).ok_or_else(altered)?.clone();
        Ok(row.with(template))
    };
    rows.into_iter().map(with_template).collect()
}

/// An erased batch has none.
fn pages(call: &Call) -> impl Iterator<Item = (usize, &PageRef)> {
    let batch = call.batch().filter(|_| !call.is_erased());
    batch.into_iter().flat_map(|batch| &batch.pages).enumerate()
}

/// The first `limit` rows after row `number` that are `wanted`, whether or not they are struck out.
pub(super) fn after(
    tx: &mut dyn Tx,
    call: &Call,
    number: u32,
    limit: usize,
    wanted: impl Fn(&Row) -> bool,
) -> Stored<Vec<Row>> {
    let mut found = Vec::new();
    for (index, page) in pages(call).filter(|(_, page)| page.last_row > number) {
        if found.len() >= limit {
            break;
        }
        let rows = read_page(tx, call.id(), index, page)?.into_iter();
        found.extend(rows.filter(|row| row.number > number && wanted(row)));
    }
    found.truncate(limit);
    Ok(found)
}

/// The rows with these numbers. Only their pages are read.
pub(super) fn numbered(tx: &mut dyn Tx, call: &Call, numbers: &BTreeSet<u32>) -> Stored<Vec<Row>> {
    let (mut found, mut first_row) = (Vec::new(), 0);
    for (index, page) in pages(call) {
        if numbers.range(first_row..=page.last_row).next().is_some() {
            let rows = read_page(tx, call.id(), index, page)?.into_iter();
            found.extend(rows.filter(|row| numbers.contains(&row.number)));
        }
        first_row = page.last_row + 1;
    }
    Ok(found)
}
