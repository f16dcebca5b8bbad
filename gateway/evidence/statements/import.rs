//! Runs one import against a store: reads the period's payments, reconciles, and saves the report.
//! Every read is off the writer and every write is one page, so payments go on meanwhile.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;

use super::by_amount::CLOCK_SKEW;
use super::layout::Column;
use super::payments::Payments;
use super::reading::StatementFile;
use super::report::Report;
use crate::base::clock::after;
use crate::base::digest::digest;
use crate::base::tasks::Tasks;
use crate::ledger::search::{Period, Selection};
use crate::ledger::statements::{Discrepancies, Import, Item, Section, Statement, interrupted};
use crate::ledger::{Call, StoreError, Stored, Tx, provider_reference, receipt_reference};
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};
use crate::model::state::State;
use crate::store::LedgerHandle;

const MAX_PAYMENTS: usize = 400_000;
const IDS_PER_READ: usize = 256;
const PROGRESS_EVERY: Duration = Duration::from_millis(200);
/// The percentages at which the walk over the period ends, and the look-up of other ids.
const WALKED: usize = 65;
const LOOKED_UP: usize = 80;

pub struct Importer {
    pub ledger: Arc<LedgerHandle>,
    /// Sorted, and without repeats.
    pub upstreams: Vec<String>,
    /// Whether one of them moves only simulated money.
    pub is_simulated: bool,
    pub by: Identity,
    /// A hold in a restored store may have been sent this long after the time that it counts at.
    pub hold_expiry: Duration,
}

impl Importer {
    /// A real account's statement says nothing of calls from when its upstream was simulated.
    fn covers(&self, call: &Call) -> bool {
        self.upstreams.contains(&call.intent.upstream)
            && (self.is_simulated || !call.intent.is_simulated)
    }

    /// Starts the import in the background, and returns the id that its report will have.
    pub async fn start(self, file: StatementFile, tasks: &Tasks) -> Result<Uuid, Reason> {
        let name = digest(self.upstreams.iter().chain([&file.sha256]));
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes());
        let import = self
            .ledger
            .transact(move |_, tx, now| Import::begin(tx, id, now))
            .await??;
        let stopping = tasks.stopping.clone();
        tasks.spawn(async move {
            let mut running = Running {
                importer: self,
                import,
                reported_at: Instant::now(),
            };
            let reconciling = async {
                let report = running.reconcile(file).await?;
                running.save(report).await
            };
            let ended = stopping.run_until_cancelled(reconciling).await;
            if let Err(Reason { message, .. }) = ended.unwrap_or_else(|| Err(interrupted())) {
                tracing::warn!(statement = %id, cause = message, "a statement was not imported");
                let Running {
                    importer, import, ..
                } = running;
                // If the store is down, the import's lease ends instead.
                let _ = importer
                    .ledger
                    .transact(move |_, tx, now| import.fail(tx, message, now))
                    .await;
            }
        });
        Ok(id)
    }
}

struct Running {
    importer: Importer,
    import: Import,
    reported_at: Instant,
}

/// What makes a discrepancy the same one in another file.
fn fingerprint(section: Section, item: &Item) -> String {
    let id = item.id.as_deref().map(str::to_ascii_uppercase);
    // A gap has no id, and is known by its time.
    let name = id.unwrap_or_else(|| item.at.to_string());
    format!("{section} {name} {} {}", item.amount, item.incoming)
}

fn too_large(cause: &str) -> Reason {
    Code::InvalidRequest.because(format!(
        "{cause} Nothing was changed. Import shorter periods."
    ))
}

impl Running {
    async fn report_progress(&mut self, percent: usize) -> Result<(), Reason> {
        self.import.percent = u8::try_from(percent).unwrap_or(u8::MAX).min(99);
        if self.reported_at.elapsed() < PROGRESS_EVERY {
            return Ok(());
        }
        self.reported_at = Instant::now();
        let import = self.import.clone();
        self.importer
            .ledger
            .transact(move |_, tx, now| import.renew(tx, now))
            .await?
    }

    async fn reconcile(&mut self, file: StatementFile) -> Result<Report, Reason> {
        let mut payments = Payments::for_file(&file);
        self.walk_period(&file, &mut payments).await?;
        self.look_up_ids(&file, &mut payments).await?;
        let report = tokio::task::spawn_blocking(move || Report::new(file, payments));
        (report.await.map_err(|_| interrupted())?)
            .ok_or_else(|| too_large("Too many rows and calls have the same amount and time."))
    }

    async fn walk_period(
        &mut self,
        file: &StatementFile,
        payments: &mut Payments,
    ) -> Result<(), Reason> {
        let lead = self.importer.hold_expiry.saturating_add(file.layout.within);
        let from = file.from.checked_sub(lead).unwrap_or(Timestamp::UNIX_EPOCH);
        let select = |from, to, state| Selection {
            period: Period { from, to: Some(to) },
            state,
            ..Selection::default()
        };
        // A call that a restore made unknown may have been sent long after the time that it counts at.
        self.walk(select(None, from, Some(State::Unknown)), 0, file, payments)
            .await?;
        let period = select(Some(from), after(file.to, CLOCK_SKEW), None);
        self.walk(period, WALKED, file, payments).await
    }

    /// The import's progress goes up to `percent`.
    async fn walk(
        &mut self,
        selection: Selection,
        percent: usize,
        file: &StatementFile,
        payments: &mut Payments,
    ) -> Result<(), Reason> {
        let mut walk = self.importer.ledger.walk_payments(selection).await?;
        let all = walk.with_scan(|scan, tx| scan.estimate(tx)).await?;
        let (all, mut done) = (usize::try_from(all).unwrap_or_default().max(1), 0);
        while let Some(calls) = walk.next_page().await? {
            for call in calls.iter().filter(|call| self.importer.covers(call)) {
                payments.add(call, file);
            }
            if payments.all.len() > MAX_PAYMENTS {
                return Err(too_large(&format!(
                    "Lango has over {MAX_PAYMENTS} payments in this period."
                )));
            }
            done += calls.len();
            self.report_progress((percent * done / all).min(percent))
                .await?;
        }
        Ok(())
    }

    /// Finds the calls from outside the period that the file names, such as a payment of last month
    /// that was reversed in this one.
    async fn look_up_ids(
        &mut self,
        file: &StatementFile,
        payments: &mut Payments,
    ) -> Result<(), Reason> {
        let ids = file
            .lines
            .iter()
            .flat_map(|line| [&*line.id, &*line.linked]);
        let mut ids: Vec<&str> = ids
            .filter(|id| !id.is_empty() && payments.named(id).is_empty())
            .collect();
        ids.dedup();
        for (number, some) in ids.chunks(IDS_PER_READ).enumerate() {
            let mut names = Vec::new();
            for upstream in &self.importer.upstreams {
                names.extend(some.iter().map(|id| provider_reference(upstream, id)));
                names.extend(some.iter().map(|id| receipt_reference(upstream, id)));
            }
            let found = self.importer.ledger.read(move |_, tx, _| {
                let look_up = |tx: &mut dyn Tx| -> Stored<Vec<Call>> {
                    let mut calls = Vec::new();
                    for name in &names {
                        calls.extend(tx.calls_by_reference(name)?);
                    }
                    Ok(calls)
                };
                tx.prefetch(&[&|tx| look_up(tx).map(drop)])?;
                look_up(tx)
            });
            for call in found
                .await?
                .iter()
                .filter(|call| self.importer.covers(call))
            {
                payments.add(call, file);
            }
            self.report_progress(WALKED + (LOOKED_UP - WALKED) * number * IDS_PER_READ / ids.len())
                .await?;
        }
        Ok(())
    }

    async fn save(&mut self, report: Report) -> Result<(), Reason> {
        let ledger = self.importer.ledger.clone();
        let earlier = ledger.read(|_, tx, now| tx.all::<Statement>(now)).await?;
        let known = self.known_discrepancies(&earlier, &report.file).await?;
        let (id, upstreams, by) = (
            self.import.statement,
            self.importer.upstreams.clone(),
            self.importer.by.clone(),
        );
        let now = ledger.clock_check.now();
        let summing = tokio::task::spawn_blocking(move || {
            let summary = summarise(&report, &known, (id, upstreams, by), now);
            (report, summary)
        });
        let (report, summary) = summing.await.map_err(|_| interrupted())?;
        let Summary {
            statement,
            new,
            discrepant_period,
        } = summary?;
        if earlier
            .iter()
            .any(|earlier| earlier.id == id && earlier.revision == statement.revision)
        {
            let import = self.import.clone();
            return ledger
                .transact(move |_, tx, now| import.end(tx, now))
                .await?;
        }

        self.import.revision = Some(statement.revision.clone());
        let pages = report.pages();
        for (number, page) in pages.iter().copied().enumerate() {
            self.import.percent = (LOOKED_UP + (100 - LOOKED_UP) * number / pages.len()) as u8;
            let items = serde_json::to_string(&report.page(page)).map_err(StoreError::from)?;
            let import = self.import.clone();
            ledger
                .transact(move |_, tx, now| import.put_page(tx, page, &items, now))
                .await??;
        }
        let import = self.import.clone();
        ledger
            .transact(move |ledger, tx, now| {
                ledger.finish_import(tx, &import, &statement, new, discrepant_period, now)
            })
            .await?
    }

    /// The discrepancies of the same upstreams' statements whose periods overlap the file's.
    async fn known_discrepancies(
        &mut self,
        earlier: &[Statement],
        file: &StatementFile,
    ) -> Result<HashSet<String>, Reason> {
        let mut known = HashSet::new();
        for statement in earlier {
            if statement.upstreams != self.importer.upstreams
                || statement.to <= file.from
                || file.to <= statement.from
            {
                continue;
            }
            for section in Section::DISCREPANCIES {
                for page in 0..statement.pages(section) {
                    let statement = statement.clone();
                    let items = self
                        .importer
                        .ledger
                        .read(move |_, tx, _| statement.page(tx, section, page));
                    known.extend(items.await??.iter().map(|item| fingerprint(section, item)));
                    self.report_progress(LOOKED_UP).await?;
                }
            }
        }
        Ok(known)
    }
}

struct Summary {
    statement: Statement,
    new: Discrepancies,
    discrepant_period: Option<[Timestamp; 2]>,
}

fn summarise(
    report: &Report,
    known: &HashSet<String>,
    (id, upstreams, imported_by): (Uuid, Vec<String>, Identity),
    now: Timestamp,
) -> Stored<Summary> {
    let file = &report.file;
    let (mut new, mut discrepant_period) = (Discrepancies::default(), None::<[Timestamp; 2]>);
    let mut revision = digest([
        file.layout.name.clone(),
        file.from.to_string(),
        file.to.to_string(),
    ]);
    let (mut details_to_add, mut unpaid_proposals) = (0, 0);
    for (section, page) in report.pages() {
        let items = report.page((section, page));
        revision = digest([
            revision,
            section.to_string(),
            serde_json::to_string(&items)?,
        ]);
        let endings = items.iter().filter_map(|item| item.settle_as);
        unpaid_proposals += endings.filter(|ending| !ending.keeps_money()).count();
        if section == Section::Matched {
            details_to_add += items.iter().filter(|item| item.adds_details).count();
        }
        for item in items
            .iter()
            .filter(|_| Section::DISCREPANCIES.contains(&section))
        {
            let [first, last] = discrepant_period.unwrap_or([item.at; 2]);
            discrepant_period = Some([first.min(item.at), last.max(item.at)]);
            match section {
                _ if known.contains(&fingerprint(section, item)) => {}
                Section::Gaps => new.gaps += 1,
                Section::Differing => new.differing += 1,
                _ => {
                    new.outside.count += 1;
                    new.outside.add(item.amount, item.incoming);
                }
            }
        }
    }
    revision.truncate(16);
    let (total, sections) = report.totals();
    let statement = Statement {
        id,
        revision,
        name: file.name.clone(),
        sha256: file.sha256.clone(),
        upstreams,
        layout: file.layout.name.clone(),
        has_receipts: file.layout.has(Column::Receipt),
        time_zone: file.zone.iana_name().unwrap_or("UTC").to_owned(),
        from: file.from,
        to: file.to,
        total,
        balances: (file.balances.as_ref())
            .map(|balances| [balances.opening.to_string(), balances.closing.to_string()]),
        sections,
        unpaid_proposals,
        details_to_add,
        imported_by,
        imported_at: now,
        confirmation: None,
        erased_pages: 0,
    };
    Ok(Summary {
        statement,
        new,
        discrepant_period,
    })
}
