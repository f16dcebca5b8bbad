//! Stores the reconciliations of providers' statements. `evidence::statements` makes them.
//!
//! A report is one summary document, and its items in documents of [`PAGE_ITEMS`] each, so that no
//! transaction is long. The pages are written first, under the report's revision, and the summary
//! last. Until then nobody sees them, and an earlier revision stays whole.
//!
//! One [`Import`] runs at a time in a store. That bounds memory, and lets each import see what the
//! one before it notified.

mod report;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

pub use report::{Confirmation, Item, MatchedBy, Section, Statement, Total, sum_text};

use super::documents::Document;
use super::{Alert, CommandResult, Ledger, Stored, Tx, or_refuse};
use crate::base::clock::after;
use crate::model::audit::{Event, Kind};
use crate::model::proof::Proven;
use crate::model::reason::{Code, Reason};

pub const PAGE_ITEMS: usize = 500;
/// An import that has not reported progress for this long has lost its node.
const LEASE: Duration = Duration::from_secs(60);
const INTERRUPTED: &str = "The import was interrupted, and changed nothing. Import the file again.";

impl Document for Statement {
    const KIND: &str = "statement";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

fn page_kind(statement: Uuid, revision: &str) -> String {
    format!("statement {statement} {revision}")
}

fn page_id(section: Section, page: usize) -> String {
    format!("{section} {page}")
}

impl Statement {
    pub fn pages(&self, section: Section) -> usize {
        self.count(section).div_ceil(PAGE_ITEMS)
    }

    /// The first page is 0. It is refused if another import has replaced this revision.
    pub fn page(&self, tx: &mut dyn Tx, section: Section, page: usize) -> CommandResult<Vec<Item>> {
        if page >= self.pages(section) {
            return Ok(Ok(Vec::new()));
        }
        match tx.document(&page_kind(self.id, &self.revision), &page_id(section, page))? {
            Some(body) => Ok(Ok(serde_json::from_str(&body)?)),
            None => Ok(Err(replaced())),
        }
    }

    /// The stored statement, unless its revision is no longer this one.
    fn current(&self, tx: &mut dyn Tx, now: Timestamp) -> CommandResult<Self> {
        let stored = tx.get::<Self>(&Document::id(self), now)?;
        Ok(stored
            .filter(|stored| stored.revision == self.revision)
            .ok_or_else(replaced))
    }

    /// Audits that a person confirmed the statement, before any call changes.
    pub fn begin_confirmation(
        &self,
        tx: &mut dyn Tx,
        by: &Proven,
        now: Timestamp,
    ) -> CommandResult<()> {
        if !or_refuse!(self.current(tx, now)?).awaits_confirmation() {
            return Ok(Err(
                Code::WrongState.because("This statement has nothing left to confirm.")
            ));
        }
        let detail = json!({
            "statement": self.id,
            "sha256": self.sha256,
            "revision": self.revision,
            "proof": by.proof,
        });
        let event = Event::new(Kind::StatementConfirmed, now).by(&by.person);
        tx.audit(&event.with(detail)).map(Ok)
    }

    pub fn end_confirmation(&self, tx: &mut dyn Tx, confirmation: Confirmation) -> Stored<()> {
        let Ok(mut stored) = self.current(tx, confirmation.at)? else {
            return Ok(());
        };
        stored.confirmation = Some(confirmation);
        tx.put(&stored)
    }
}

pub fn replaced() -> Reason {
    Code::CallChanged
        .because("This statement has been imported again, with another result. Look at it first.")
}

/// The import that is running, or the last one if it failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    attempt: Uuid,
    pub statement: Uuid,
    pub percent: u8,
    /// The revision whose pages it is writing.
    pub revision: Option<String>,
    failure: Option<String>,
    lease_ends_at: Timestamp,
}

impl Document for Import {
    const KIND: &str = "statement_import";

    fn id(&self) -> String {
        String::new()
    }
}

impl Import {
    pub fn latest(tx: &mut dyn Tx, now: Timestamp) -> Stored<Option<Self>> {
        tx.get("", now)
    }

    pub fn begin(tx: &mut dyn Tx, statement: Uuid, now: Timestamp) -> CommandResult<Self> {
        if let Some(earlier) = Self::latest(tx, now)? {
            if earlier.failure(now).is_none() {
                return Ok(Err(busy()));
            }
            earlier.discard(tx)?;
        }
        let import = Self {
            attempt: Uuid::new_v4(),
            statement,
            percent: 0,
            revision: None,
            failure: None,
            lease_ends_at: after(now, LEASE),
        };
        tx.put(&import)?;
        Ok(Ok(import))
    }

    pub fn failure(&self, now: Timestamp) -> Option<&str> {
        let lapsed = (self.lease_ends_at <= now).then_some(INTERRUPTED);
        self.failure.as_deref().or(lapsed)
    }

    /// Stores its progress and renews its lease, unless another import has taken over.
    pub fn renew(&self, tx: &mut dyn Tx, now: Timestamp) -> CommandResult<()> {
        if Self::latest(tx, now)?.is_none_or(|latest| latest.attempt != self.attempt) {
            return Ok(Err(interrupted()));
        }
        let lease_ends_at = after(now, LEASE);
        tx.put(&Self {
            lease_ends_at,
            ..self.clone()
        })
        .map(Ok)
    }

    /// `items` is a JSON array of [`Item`], so that the writer's thread need not serialise it.
    pub fn put_page(
        &self,
        tx: &mut dyn Tx,
        (section, page): (Section, usize),
        items: &str,
        now: Timestamp,
    ) -> CommandResult<()> {
        or_refuse!(self.renew(tx, now)?);
        let kind = page_kind(self.statement, self.revision.as_deref().unwrap_or_default());
        tx.put_document(&kind, &page_id(section, page), None, items)
            .map(Ok)
    }

    /// Ends an import whose report is stored already.
    pub fn end(&self, tx: &mut dyn Tx, now: Timestamp) -> CommandResult<()> {
        or_refuse!(self.renew(tx, now)?);
        tx.delete(self).map(Ok)
    }

    pub fn fail(&self, tx: &mut dyn Tx, cause: String, now: Timestamp) -> Stored<()> {
        let latest = Self::latest(tx, now)?;
        let Some(own) = latest.filter(|latest| latest.attempt == self.attempt) else {
            return Ok(());
        };
        own.discard(tx)?;
        tx.put(&Self {
            revision: None,
            failure: Some(cause),
            ..own
        })
    }

    /// Deletes the record of an unfinished import, and the pages that it wrote.
    fn discard(&self, tx: &mut dyn Tx) -> Stored<()> {
        if let Some(revision) = &self.revision {
            tx.delete_documents(&page_kind(self.statement, revision))?;
        }
        tx.delete(self)
    }
}

pub fn busy() -> Reason {
    Code::WrongState.because("Another statement is being imported. Try again when it has finished.")
}

pub fn interrupted() -> Reason {
    Code::WrongState.because(INTERRUPTED)
}

/// The discrepancies of a statement that no earlier import had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discrepancies {
    pub outside: Total,
    pub differing: usize,
    pub gaps: usize,
}

impl Ledger {
    /// Makes an import's report the statement's own, audits it, and notifies people of what is new.
    /// `discrepant_period` spans all its discrepancies, new or not.
    pub fn finish_import(
        &self,
        tx: &mut dyn Tx,
        import: &Import,
        statement: &Statement,
        new: Discrepancies,
        discrepant_period: Option<[Timestamp; 2]>,
        now: Timestamp,
    ) -> CommandResult<()> {
        or_refuse!(import.end(tx, now)?);
        if let Some(earlier) = tx.get::<Statement>(&Document::id(statement), now)? {
            tx.delete_documents(&page_kind(earlier.id, &earlier.revision))?;
        }
        tx.put(statement)?;
        let detail = json!({
            "statement": statement.id,
            "sha256": statement.sha256,
            "revision": statement.revision,
            "upstreams": statement.upstreams,
            "layout": statement.layout,
            "period": [statement.from, statement.to],
            "sections": statement.sections,
            "discrepant_period": discrepant_period,
        });
        let event = Event::new(Kind::StatementImported, now).by(&statement.imported_by);
        tx.audit(&event.with(detail))?;
        if new != Discrepancies::default() {
            let alert = Alert::StatementDiscrepancy {
                statement: statement.id,
                upstreams: statement.upstreams.clone(),
                new,
            };
            self.notify(
                tx,
                &page_kind(statement.id, &statement.revision),
                alert,
                now,
            )?;
        }
        Ok(Ok(()))
    }
}

/// Erases the personal data on one page of a statement whose period ended before then. Returns
/// whether there may be more.
pub fn erase(tx: &mut dyn Tx, before: Timestamp, now: Timestamp) -> Stored<bool> {
    if let Some(import) = Import::latest(tx, now)?.filter(|import| import.failure(now).is_some()) {
        import.discard(tx)?;
    }
    let personal_pages = |statement: &Statement| {
        let pages = |section| (0..statement.pages(section)).map(move |page| (section, page));
        Vec::from_iter(pages(Section::Outside).chain(pages(Section::Expected)))
    };
    for mut statement in tx.all::<Statement>(now)? {
        let next = personal_pages(&statement)
            .get(statement.erased_pages)
            .copied();
        let Some((section, page)) = next.filter(|_| statement.to <= before) else {
            continue;
        };
        let mut items = statement.page(tx, section, page)?.unwrap_or_default();
        items.iter_mut().for_each(Item::remove_personal_data);
        let kind = page_kind(statement.id, &statement.revision);
        tx.put_document(
            &kind,
            &page_id(section, page),
            None,
            &serde_json::to_string(&items)?,
        )?;
        statement.erased_pages += 1;
        return tx.put(&statement).map(|()| true);
    }
    Ok(false)
}
