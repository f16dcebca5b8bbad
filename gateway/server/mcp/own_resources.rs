//! Built-in resources: the profile, the caller's budgets and runs, and any run's OSCAL pack.

use percent_encoding::percent_decode_str;
use rmcp::model::{ReadResourceResult, Resource, ResourceContents, ResourceTemplate};
use tokio::sync::Semaphore;

use super::exchange::Exchange;
use crate::evidence::audit::Log;
use crate::evidence::oscal::{self, Pack, PackError, Scope};
use crate::ledger::Refusal;
use crate::model::caller::{Caller, Identity};
use crate::model::reason::{Code, Reason, ledger_unavailable};
use crate::model::run::RunId;
use crate::model::scope;
use crate::pipeline::missing_scope;

const PROFILE: &str = "lango://profile";
const BUDGETS: &str = "lango://budgets";
const RUNS: &str = "lango://runs/";
const OSCAL: &str = "lango://oscal/";
const JSON: &str = "application/json";

/// Building a pack reads the whole audit log, so only one is built at a time.
static PACK_BUILDS: Semaphore = Semaphore::const_new(1);

pub(super) enum OwnResource<'a> {
    Profile,
    Budgets,
    Run(&'a str),
    Evidence(&'a str),
}

pub(super) fn named(uri: &str) -> Option<OwnResource<'_>> {
    match uri {
        PROFILE => Some(OwnResource::Profile),
        BUDGETS => Some(OwnResource::Budgets),
        _ => uri
            .strip_prefix(RUNS)
            .map(OwnResource::Run)
            .or(uri.strip_prefix(OSCAL).map(OwnResource::Evidence)),
    }
}

pub(super) fn listed() -> [Resource; 2] {
    [
        (
            PROFILE,
            "profile",
            "The market's currencies, limits and rails.",
        ),
        (
            BUDGETS,
            "budgets",
            "What is left of your budgets and mandates.",
        ),
    ]
    .map(|(uri, name, description)| {
        Resource::new(uri, name)
            .with_description(description)
            .with_mime_type(JSON)
    })
}

pub(super) fn templates() -> [ResourceTemplate; 1] {
    let template = ResourceTemplate::new(format!("{RUNS}{{run}}"), "run");
    [template
        .with_description("The steps, cost and status of one of your runs.")
        .with_mime_type(JSON)]
}

/// The documents of a pack name each other by relative links, which resolve under these too.
pub(super) fn evidence_templates(caller: &Caller) -> impl Iterator<Item = ResourceTemplate> {
    let documents = "such as assessment-results.json, poam.json or summary.html";
    let templates = [
        ("runs/{run}/{document}", "run-evidence", "a run"),
        (
            "agents/{agent}/runs/{run}/{document}",
            "agent-run-evidence",
            "one agent's run",
        ),
    ];
    templates
        .into_iter()
        .filter(|_| caller.has(scope::COMPLIANCE))
        .map(move |(path, name, whose)| {
            let description = format!("A document of the OSCAL pack of {whose}, {documents}.");
            ResourceTemplate::new(format!("{OSCAL}{path}"), name).with_description(description)
        })
}

/// The run and the document that a path under `lango://oscal/` names.
fn evidence_named(path: &str) -> Result<(Scope, &str), Reason> {
    let decoded = |segment| percent_decode_str(segment).decode_utf8_lossy();
    let (agent, run, document) = match path.split('/').collect::<Vec<_>>()[..] {
        ["runs", run, document] => (None, run, document),
        ["agents", agent, "runs", run, document] => {
            (Some(Identity::new(decoded(agent))), run, document)
        }
        _ => return Err(no_such_document()),
    };
    Ok((
        Scope::Run {
            run: RunId::parse(&decoded(run))?,
            agent,
        },
        document,
    ))
}

fn no_such_document() -> Reason {
    Code::NotFound.because(
        "The pack has no such document. It has a poam.json only if a finding is not satisfied.",
    )
}

impl Exchange<'_> {
    pub async fn read_own(
        &self,
        resource: OwnResource<'_>,
        uri: &str,
    ) -> Result<ReadResourceResult, Refusal> {
        let needed = if matches!(resource, OwnResource::Evidence(_)) {
            scope::COMPLIANCE
        } else {
            scope::STATUS
        };
        if let Some(refusal) = missing_scope(self.caller, needed) {
            return Err(refusal);
        }
        let app = self.app();
        let document = match resource {
            OwnResource::Profile => app
                .pipeline
                .profile_of(&self.caller.id)
                .for_policy
                .to_string(),
            OwnResource::Evidence(path) => self.evidence(path).await?,
            OwnResource::Budgets => self.budget_report().await?.to_string(),
            OwnResource::Run(run) => {
                let agent = self.caller.id.clone();
                let run = RunId::parse(&percent_decode_str(run).decode_utf8_lossy())?;
                let record = app
                    .ledger
                    .transact_for_agent(move |ledger, tx, now| {
                        ledger.run_record(tx, &agent, &run, now)
                    })
                    .await?;
                serde_json::json!(
                    record.ok_or_else(|| Code::NotFound.because("You have no run of that name."))?
                )
                .to_string()
            }
        };
        let media_type = if document.starts_with('<') {
            "text/html"
        } else {
            JSON
        };
        Ok(ReadResourceResult::new(vec![
            ResourceContents::text(document, uri).with_mime_type(media_type),
        ]))
    }

    async fn evidence(&self, path: &str) -> Result<String, Refusal> {
        let (scope, document) = evidence_named(path)?;
        if !oscal::ASSESSED.contains(&document) {
            return Ok(oscal::shipped(document)
                .ok_or_else(no_such_document)?
                .to_owned());
        }
        let (app, permit) = (self.app(), PACK_BUILDS.acquire().await);
        // An empty transaction flushes the queued audit records of reads, so that the pack includes
        // them.
        let now = app.ledger.transact_for_agent(|_, _, now| Ok(now)).await?;
        let log = Log {
            store: app.ledger.store_location.clone(),
            data_dir: app.ledger.data_dir.clone(),
        };
        let building = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            Pack::build(&log, scope, now)
        });
        let mut pack = building
            .await
            .map_err(|_| ledger_unavailable())?
            .map_err(|error| match error {
                PackError::Store(_) => ledger_unavailable(),
                PackError::NoSuchRun => Code::NotFound.because("There is no run of that name."),
                other => Code::InvalidRequest.because(format!("No pack was made: {other}.")),
            })?;
        Ok(pack.files.remove(document).ok_or_else(no_such_document)?)
    }
}
