//! The audit log: its newest records, verifying it, and its evidence as OSCAL.

use std::io::{Cursor, Write};

use axum::response::IntoResponse;
use http::header;
use maud::{Markup, html};
use serde::Deserialize;
use tokio::sync::Semaphore;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::amounts::{Flow, simulated};
use super::layout::{Page, page};
use super::parts::{self, input, table, text, time};
use super::request::AuthenticatedRequest;
use crate::evidence::audit::Log;
use crate::evidence::oscal::{Pack, Scope};
use crate::model::caller::Identity;
use crate::model::effect::Effect;
use crate::model::freeze::Target;
use crate::model::reason::Code;
use crate::model::run::RunId;
use crate::model::scope;
use crate::server::api::views::TimelineEntry;
use crate::server::api::{Reply, invalid};

const PAGE: u32 = 30;
const PARTICULARS: [&str; 10] = [
    "/change",
    "/person",
    "/agent",
    "/client",
    "/upstream",
    "/mandate",
    "/mandate/agent",
    "/mandate/total",
    "/policy_revision",
    "/before",
];

pub async fn show(request: AuthenticatedRequest) -> Page {
    with_result(request, Markup::default()).await
}

async fn with_result(request: AuthenticatedRequest, verification: Markup) -> Page {
    request.needs(&[scope::COMPLIANCE])?;
    let before = request.parameter("before").parse().unwrap_or(i64::MAX);
    let records = request
        .context()
        .ledger
        .store
        .transact(move |tx| tx.audit_before(before, PAGE))
        .await?;
    let row = |entry: TimelineEntry| {
        let call = |name: &str| entry.call[name].as_str().unwrap_or_default();
        let about = html! {
            (text(call("tool")))
            @if let (Ok(effect), Some(amount)) = (Effect::deserialize(&entry.call["effect"]), entry.call["amount"].as_str()) {
                " " span.amount { (text(amount)) } " " (Flow::of_effect(effect).label())
            }
            (simulated(entry.call["simulated"] == true))
        };
        let is_kept = !call("id").is_empty()
            && !matches!(entry.event.as_str(), "read" | "refused" | "run_cut_off");
        [
            html! { (entry.seq) },
            time(&request, entry.at),
            text(entry.event.replace('_', " ")),
            text(
                entry
                    .actor
                    .as_ref()
                    .map_or(call("agent"), |actor| actor.as_str()),
            ),
            html! {
                @if is_kept {
                    a href={ "/console/payments/" (call("id")) } { (about) }
                } @else if !entry.call.is_null() {
                    (about)
                } @else {
                    (text(particulars(&entry)))
                }
            },
            html! {
                @if let Some(state) = entry.state { (parts::state(state)) }
                @for code in &entry.codes { " " code { (text(code)) } }
                @if let (Some(count), Some(cause)) = (entry.detail["count"].as_u64(), entry.detail["cause"].as_str()) {
                    (count) " × " code { (text(cause)) }
                }
            },
        ]
    };
    let rows = records.iter().filter_map(TimelineEntry::new).map(row);
    let content = html! {
        div.cards {
            section {
                h2 { "Verify the log" }
                p.hint {
                    "Checks each record against the one before it, and the end against this node's signed checkpoint."
                }
                (verification)
                (request.form("verify", html! { button.primary { "Verify" } }))
            }
            section {
                h2 { "Evidence as OSCAL" }
                p.hint { "For one run or for a period. Left empty, for the whole log." }
                (request.form("oscal", html! {
                    div.fields {
                        (input(&request, "Run", "run", "", false))
                        (input(&request, "Its agent (optional)", "agent", "", false))
                        label { "From" input type="date" name="from" value=(request.field("from")); }
                        label { "To" input type="date" name="to" value=(request.field("to")); }
                    }
                    button.primary { "Download" }
                }))
            }
        }
        h2 { "Records" }
        div #records data-live {
            (table(["No.", "Time", "Event", "Who", "About", "Result"], rows, parts::if_empty(&request, "There are none.")))
            (parts::paging(&request, records.last().filter(|last| last.seq > 1).map(|last| format!("?before={}", last.seq))))
        }
    };
    page(&request, "Audit", content).await
}

/// What a record that is about no call concerns.
fn particulars(entry: &TimelineEntry) -> String {
    // An edit that does not load has no revision. The one in the record is that of the rules that stayed.
    if entry.event == "policy_rejected" {
        let [file, revision] =
            ["file", "policy_revision"].map(|name| entry.detail[name].as_str().unwrap_or_default());
        let line = entry.detail["line"]
            .as_u64()
            .map(|line| format!(":{line}"))
            .unwrap_or_default();
        return format!("{file}{line} did not load; revision {revision} stayed in force");
    }
    let target = Target::deserialize(&entry.detail["target"])
        .ok()
        .map(|target| target.to_string());
    let named = PARTICULARS
        .iter()
        .filter_map(|path| entry.detail.pointer(path)?.as_str().map(str::to_owned));
    target
        .into_iter()
        .chain(named)
        .collect::<Vec<_>>()
        .join(", ")
}

pub async fn act(request: AuthenticatedRequest) -> Page {
    request.needs(&[scope::COMPLIANCE])?;
    if request.field("action") == "verify" {
        let result = match reading(&request, |log| log.verify(Vec::new())).await? {
            Ok(verified) => {
                html! { p.alert.good role="status" { "The log is intact: " (verified.head().seq) " records." } }
            }
            Err(doubt) => {
                html! { p.alert.bad role="alert" { "The log cannot be trusted: " (text(doubt)) "." } }
            }
        };
        return with_result(request, result).await;
    }
    let headers = [
        (header::CONTENT_TYPE, "application/zip"),
        (
            header::CONTENT_DISPOSITION,
            "attachment; filename=\"lango-oscal.zip\"",
        ),
    ];
    match archive(&request).await {
        Ok(archive) => Ok((headers, archive).into_response()),
        Err(reason) => request.then(Err::<(), _>(reason), show).await,
    }
}

async fn archive(request: &AuthenticatedRequest) -> Reply<Vec<u8>> {
    let (zone, now) = (
        &request.context().pipeline.profile.time_zone,
        request.context().ledger.clock.now(),
    );
    let scope = match (
        request.filled("run"),
        request.filled("from"),
        request.filled("to"),
    ) {
        (Some(run), None, None) => Scope::Run {
            run: RunId::parse(run)?,
            agent: request.filled("agent").map(Identity::new),
        },
        (None, from, to) if request.filled("agent").is_none() => {
            Scope::period(from, to, zone).map_err(invalid)?
        }
        _ => {
            return Err(invalid(
                "give a run, with its agent if need be, or else a period",
            ));
        }
    };
    let zipped = reading(request, move |log| {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, text) in Pack::build(log, scope, now)?.files {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(text.as_bytes())?;
        }
        anyhow::Ok(archive.finish()?.into_inner())
    });
    zipped.await?.map_err(invalid)
}

/// Reading the whole log takes a core, so only one person does it at a time.
async fn reading<T: Send + 'static>(
    request: &AuthenticatedRequest,
    work: impl FnOnce(&Log) -> T + Send + 'static,
) -> Reply<T> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let busy =
        || Code::RateLimited.because("The log could not be read just now. Try again shortly.");
    let turn = TURN.acquire().await.map_err(|_| busy())?;
    let log = Log {
        store: request.context().ledger.store_location.clone(),
        data_dir: request.context().ledger.data_dir.clone(),
    };
    tokio::task::spawn_blocking(move || (work(&log), turn).0)
        .await
        .map_err(|_| busy())
}
