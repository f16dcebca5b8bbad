//! Providers' statements: importing one, reading its report, and confirming what it proposes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::operation::id_in;
use super::settlement::{CALLS_PER_TRANSACTION, SettledMany};
use super::upload::Upload;
use super::views::Nothing;
use super::{AdminContext, Reply, invalid};
use crate::base::source::{SourceError, did_you_mean};
use crate::base::text::quoted;
use crate::evidence::statements::{Importer, StatementFile};
use crate::identity::people::{Offered, prove};
use crate::ledger::KnownUpstream;
use crate::ledger::statements::{
    Confirmation, Import, Item, Section, Statement, busy, interrupted, replaced,
};
use crate::model::proof::Proven;
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::store::Lane;

const MAX_NAME_CHARS: usize = 100;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatementUpload {
    /// Whose payments the statement lists. Separate the names with commas if several upstreams use the account.
    pub upstream: String,
    /// The file's name, to show.
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatementView {
    pub id: Uuid,
    /// While it is being imported: how far that has got.
    pub percent: Option<u8>,
    /// Why its latest import did not finish.
    pub failure: Option<String>,
    /// The result of its latest import that did.
    pub report: Option<Statement>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemQuery {
    pub section: Section,
    /// Each has 500 items. The first is 0.
    #[serde(default)]
    pub page: usize,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Confirming {
    /// Confirm only if the report still has this revision.
    pub revision: Option<String>,
    pub proof: Offered,
}

/// A statement lists the payments of every team.
fn check_sees_all(admin: &AdminContext) -> Reply<()> {
    if admin.permissions.sees_all() {
        return Ok(());
    }
    Err(Code::NotAnApprover.because(format!(
        "A statement shows every team's payments. That takes a place among every team's approvers, or the scope {}.",
        scope::COMPLIANCE
    )))
}

fn unreadable(
    SourceError {
        file,
        line,
        message,
    }: SourceError,
) -> Reason {
    let place = line.map(|row| format!(", row {row}")).unwrap_or_default();
    Code::InvalidRequest.because(format!("Nothing was imported. {file}{place}: {message}."))
}

pub(super) async fn import(
    admin: &AdminContext,
    _: &str,
    upload: Upload<StatementUpload>,
) -> Reply<StatementView> {
    check_sees_all(admin)?;
    let (
        app,
        Upload {
            query,
            bytes,
            permit,
        },
    ) = (admin.app(), upload);
    let names = query.upstream.split(',').map(str::trim);
    let upstreams: BTreeSet<&str> = names.filter(|name| !name.is_empty()).collect();
    if upstreams.is_empty() {
        return Err(invalid(
            "choose the upstream whose payments the statement lists",
        ));
    }
    let mut layouts = Vec::new();
    for upstream in &upstreams {
        let known = app.statement_layouts.keys().map(String::as_str);
        let unknown = || {
            invalid(format!(
                "there is no upstream {}{}",
                quoted(upstream),
                did_you_mean(upstream, known)
            ))
        };
        layouts.extend(
            app.statement_layouts
                .get(*upstream)
                .ok_or_else(unknown)?
                .iter()
                .cloned(),
        );
    }
    // Before the file is read, so that two are not in memory together.
    let is_busy = app.ledger.read(|_, tx, now| {
        Ok(Import::latest(tx, now)?.is_some_and(|import| import.failure(now).is_none()))
    });
    if is_busy.await? {
        return Err(busy());
    }
    let name = query
        .name
        .as_deref()
        .unwrap_or("statement")
        .chars()
        .take(MAX_NAME_CHARS)
        .collect();
    let zone = app.pipeline.profile.time_zone.clone();
    let reading = tokio::task::spawn_blocking(move || {
        (StatementFile::read(name, bytes, &layouts, &zone), permit)
    });
    let (file, _permit) = reading.await.map_err(|_| interrupted())?;
    let known = app
        .ledger
        .read(|_, tx, now| tx.all::<KnownUpstream>(now))
        .await?;
    let importer = Importer {
        ledger: app.ledger.clone(),
        is_simulated: (known.iter())
            .any(|known| known.is_simulated && upstreams.contains(&known.name.as_str())),
        upstreams: upstreams.into_iter().map(str::to_owned).collect(),
        by: admin.person.id.clone(),
        hold_expiry: app.pipeline.hold_expiry,
    };
    let id = importer
        .start(file.map_err(unreadable)?, &app.tasks)
        .await?;
    view(admin, id).await
}

pub(super) async fn list(admin: &AdminContext, _: &str, _: Nothing) -> Reply<Vec<Statement>> {
    check_sees_all(admin)?;
    let mut all = admin
        .app()
        .ledger
        .read(|_, tx, now| tx.all::<Statement>(now))
        .await?;
    all.sort_by_key(|statement| Reverse((statement.to, statement.imported_at)));
    Ok(all)
}

pub(super) async fn show(admin: &AdminContext, target: &str, _: Nothing) -> Reply<StatementView> {
    view(admin, id_in(target)?).await
}

async fn view(admin: &AdminContext, id: Uuid) -> Reply<StatementView> {
    check_sees_all(admin)?;
    let view = admin.app().ledger.read(move |_, tx, now| {
        let import = Import::latest(tx, now)?.filter(|import| import.statement == id);
        let failure = (import.as_ref()).and_then(|import| import.failure(now).map(str::to_owned));
        Ok(StatementView {
            id,
            percent: import
                .filter(|_| failure.is_none())
                .map(|import| import.percent),
            failure,
            report: tx.get(&id.to_string(), now)?,
        })
    });
    let view = view.await?;
    if view.percent.is_none() && view.failure.is_none() && view.report.is_none() {
        return Err(Code::NotFound.because(format!("There is no statement {id}.")));
    }
    Ok(view)
}

async fn report(admin: &AdminContext, target: &str) -> Reply<Arc<Statement>> {
    let report = view(admin, id_in(target)?).await?.report.map(Arc::new);
    report.ok_or_else(|| Code::WrongState.because("This statement's import has not finished."))
}

async fn page(
    admin: &AdminContext,
    statement: &Arc<Statement>,
    section: Section,
    page: usize,
) -> Reply<Vec<Item>> {
    let statement = statement.clone();
    admin
        .app()
        .ledger
        .read(move |_, tx, _| statement.page(tx, section, page))
        .await?
}

pub(super) async fn items(
    admin: &AdminContext,
    target: &str,
    query: ItemQuery,
) -> Reply<Vec<Item>> {
    let mut items = page(
        admin,
        &report(admin, target).await?,
        query.section,
        query.page,
    )
    .await?;
    // A name in free text cannot be masked, so only whoever must look into the row sees any of it.
    if !admin.person.has(scope::ADMIN) {
        items.iter_mut().for_each(Item::remove_personal_data);
    }
    Ok(items)
}

pub(super) async fn confirm(
    admin: &AdminContext,
    target: &str,
    confirming: Confirming,
) -> Reply<SettledMany> {
    let (ledger, statement) = (&admin.app().ledger, report(admin, target).await?);
    if confirming
        .revision
        .is_some_and(|revision| revision != statement.revision)
    {
        return Err(replaced());
    }
    let by = prove(&admin.app().identity, &admin.person, confirming.proof).await?;
    let (confirmed, person) = (statement.clone(), by.clone());
    ledger
        .transact(move |_, tx, now| confirmed.begin_confirmation(tx, &person, now))
        .await??;

    // If this stops halfway, the statement still awaits confirmation, and a repeat does the rest.
    let mut done = SettledMany::default();
    for section in [Section::Proposed, Section::Matched] {
        let has_work = section == Section::Proposed || statement.details_to_add > 0;
        for number in (0..statement.pages(section)).filter(|_| has_work) {
            let mut items = page(admin, &statement, section, number).await?;
            items.retain(|item| item.settle_as.is_some() || item.adds_details);
            for some in items.chunks(CALLS_PER_TRANSACTION) {
                done =
                    confirm_rows(admin, statement.clone(), some.to_vec(), by.clone(), done).await?;
            }
        }
    }
    let refused = done.refused.len();
    let ending = ledger.transact(move |_, tx, at| {
        statement.end_confirmation(
            tx,
            Confirmation {
                by: by.person,
                at,
                refused,
            },
        )
    });
    ending.await?;
    Ok(done)
}

async fn confirm_rows(
    admin: &AdminContext,
    statement: Arc<Statement>,
    items: Vec<Item>,
    by: Proven,
    mut done: SettledMany,
) -> Reply<SettledMany> {
    let calls: Vec<Uuid> = items.iter().filter_map(|item| item.call).collect();
    let confirming = admin.app().ledger.transact_prefetching(
        Lane::Others,
        move |ledger, tx, _| {
            calls
                .iter()
                .try_for_each(|id| ledger.read_for_change(tx, *id))
        },
        move |ledger, tx, now| {
            for item in &items {
                let Some(id) = item.call else { continue };
                match ledger.confirm_row(tx, id, (&statement, item), &by, now)? {
                    Ok(false) => {}
                    outcome => done.add(id, outcome),
                }
            }
            Ok(done)
        },
    );
    Ok(confirming.await?)
}
