//! The list of providers' statements, and the form that imports one.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::layout::{Page, page};
use super::parts::{badge, table, text, time};
use super::request::AuthenticatedRequest;
use super::statement_report::tone;
use super::upload::{self, UploadedFile};
use crate::ledger::statements::{Section, Statement};
use crate::model::scope;
use crate::server::App;
use crate::server::api::statements::{StatementUpload, StatementView};
use crate::server::api::upload::Upload;
use crate::server::api::views::Nothing;
use crate::server::api::{IMPORT_STATEMENT, Reply, STATEMENTS};

pub const PATH: &str = "/console/statements";

pub async fn show(request: AuthenticatedRequest) -> Page {
    let statements = request.admin.perform(&STATEMENTS, "", Nothing {}).await?;
    let row = |statement: &Statement| {
        [
            html! { a href={ (PATH) "/" (statement.id) } { (text(&statement.name)) } },
            text(statement.upstreams.join(", ")),
            text(statement.period_text()),
            findings(statement),
            time(&request, statement.imported_at),
        ]
    };
    let content = html! {
        @if request.admin.may(&IMPORT_STATEMENT) { (form(&request)) }
        h2 { "Imported" }
        (table(["File", "Upstream", "Period", "Found", "Imported"], statements.iter().map(row), "None yet."))
    };
    page(&request, "Statements", content).await
}

fn findings(statement: &Statement) -> Markup {
    let is_open = |section: Section| {
        section.needs_a_person()
            && (section != Section::Proposed || statement.awaits_confirmation())
    };
    let open: Vec<_> = statement
        .sections
        .iter()
        .filter(|(section, _)| is_open(**section))
        .collect();
    html! {
        @if open.is_empty() { (badge("good", "Reconciled")) }
        @for (section, total) in open { (badge(tone(*section), format!("{}: {}", section.title(), total.count))) " " }
    }
}

fn form(request: &AuthenticatedRequest) -> Markup {
    let (upstreams, chosen) = (&request.app().statement_layouts, request.all("upstream"));
    html! {
        section {
            h2 { "Import a statement" }
            p.hint { "Lango ties each row to a payment, and shows what is left over. No payment changes until you confirm." }
            form method="post" enctype="multipart/form-data" {
                (request.form_token())
                input type="hidden" name="action" value="import";
                fieldset {
                    legend { "Which upstreams use this account?" }
                    @for name in upstreams.keys() {
                        label.choice {
                            input type="checkbox" name="upstream" value=(name)
                                checked[upstreams.len() == 1 || chosen.contains(&name.as_str())];
                            (name)
                        }
                    }
                }
                label { "The provider's file: CSV or Excel" input type="file" name="file" accept=".csv,.tsv,.txt,.xls,.xlsx" required; }
                button.primary { "Import" }
            }
        }
    }
}

pub async fn act(State(app): State<Arc<App>>, request: Request) -> Response {
    let (request, file) = match upload::read(&app, request, &[scope::ADMIN]).await {
        Ok(read) => read,
        Err(response) => return response,
    };
    match import(&request, file).await {
        Ok(view) => Redirect::to(&format!("{PATH}/{}", view.id)).into_response(),
        refused => request.then(refused, show).await.into_response(),
    }
}

async fn import(request: &AuthenticatedRequest, file: Reply<UploadedFile>) -> Reply<StatementView> {
    let UploadedFile {
        name,
        bytes,
        permit,
    } = file?;
    let query = StatementUpload {
        upstream: request.all("upstream").join(","),
        name: Some(name),
    };
    request
        .admin
        .perform(
            &IMPORT_STATEMENT,
            "",
            Upload {
                query,
                bytes,
                permit,
            },
        )
        .await
}
