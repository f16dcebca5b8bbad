//! The audit log: the search of its records, verifying it, and its evidence as OSCAL.

use std::io::{Cursor, Write};

use axum::response::IntoResponse;
use clap::ValueEnum;
use http::header;
use maud::{Markup, html};
use serde::Deserialize;
use tokio::sync::Semaphore;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::amounts::{Flow, simulated};
use super::filters;
use super::layout::{Page, page};
use super::parts::{self, input, table, text, time};
use super::request::AuthenticatedRequest;
use crate::evidence::audit::Log;
use crate::evidence::oscal::{Pack, Scope};
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::model::effect::Effect;
use crate::model::freeze::Target;
use crate::model::reason::Code;
use crate::model::run::RunId;
use crate::model::scope;
use crate::server::api::views::{AuditQuery, TimelineEntry};
use crate::server::api::{AUDIT, Reply, invalid};

const PAGE: u32 = 30;
const OWN_FILTERS: [&str; 2] = ["event", "person"];
const SUMMARY_FIELDS: [&str; 10] = [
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
    let query = AuditQuery {
        limit: Some(PAGE),
        ..filters::query(&request, &[&OWN_FILTERS[..], &["before"]].concat())?
    };
    let row = |entry: &TimelineEntry| {
        let call = |name: &str| entry.call[name].as_str().unwrap_or_default();
        let about = html! {
            (text(call("tool")))
            @if let (Ok(effect), Some(amount)) = (Effect::deserialize(&entry.call["effect"]), entry.call["amount"].as_str()) {
                " " span.amount { (text(amount)) } " " (Flow::of_effect(effect).label())
            }
            (simulated(entry.call["simulated"] == true))
        };
        [
            html! { (entry.seq) },
            time(&request, entry.at),
            text(entry.event.replace('_', " ")),
            text(
                entry
                    .actor
                    .as_ref()
                    .map_or(call("agent"), |actor| request.admin.names.of(actor)),
            ),
            html! {
                @if !call("id").is_empty() && !call("tool").is_empty() {
                    a href={ "/console/payments/" (call("id")) } { (about) }
                } @else if !entry.call.is_null() {
                    (about)
                } @else {
                    (text(summary(entry)))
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
    let records = match request.admin.perform(&AUDIT, "", query).await {
        Ok(found) => html! {
            div #records data-live {
                (table(["No.", "Time", "Event", "Who", "About", "Result"], found.results.iter().map(row), parts::if_empty(&request, "There are none.")))
                (filters::coverage(&found, PAGE))
                (parts::paging(&request, filters::older(&request, &OWN_FILTERS, &found)))
            }
        },
        Err(reason) => filters::refusal(reason)?,
    };
    let own_filters = html! {
        (filters::select(&request, "Event", "event", Kind::value_variants().iter().map(<&str>::from)))
        (parts::text_input("Person who acted", "person", request.parameter("person"), "", false))
    };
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
        (filters::form(&request, Markup::default(), &OWN_FILTERS, own_filters))
        (records)
    };
    page(&request, "Audit", content).await
}

/// A summary of an audit record that does not concern a call.
fn summary(entry: &TimelineEntry) -> String {
    // A rejected edit has no revision. The record holds the revision that stayed in force.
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
    let named = SUMMARY_FIELDS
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
        let result = match with_log(&request, |log| log.verify(Vec::new())).await? {
            Ok(verified) => {
                html! { p.alert.good role="status" { "The log is intact: " (verified.head().seq) " records." } }
            }
            Err(error) => {
                html! { p.alert.bad role="alert" { "The log cannot be trusted: " (text(error)) "." } }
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
    let zone = &request.app().pipeline.profile.time_zone;
    let now = request.app().ledger.clock.now();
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
    let zipped = with_log(request, move |log| {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, text) in Pack::build(log, scope, now)?.files {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(text.as_bytes())?;
        }
        anyhow::Ok(archive.finish()?.into_inner())
    });
    zipped.await?.map_err(invalid)
}

/// Runs `work` on a blocking thread. Reading the whole log occupies a core, so only one runs at a
/// time.
async fn with_log<T: Send + 'static>(
    request: &AuthenticatedRequest,
    work: impl FnOnce(&Log) -> T + Send + 'static,
) -> Reply<T> {
    static READERS: Semaphore = Semaphore::const_new(1);
    let busy =
        || Code::RateLimited.because("The log could not be read just now. Try again shortly.");
    let permit = READERS.acquire().await.map_err(|_| busy())?;
    let log = Log {
        store: request.app().ledger.store_location.clone(),
        data_dir: request.app().ledger.data_dir.clone(),
    };
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work(&log)
    })
    .await
    .map_err(|_| busy())
}
