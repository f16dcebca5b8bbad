//! The resources that Lango itself offers: the profile, the caller's budgets and its runs.

use rmcp::model::{ReadResourceResult, Resource, ResourceContents, ResourceTemplate};

use super::exchange::Exchange;
use crate::audit::{Event, Kind};
use crate::auth::scope;
use crate::call::missing_scope;
use crate::catalog::Method;
use crate::ledger::Refusal;
use crate::reason::Code;
use crate::run::RunId;
use crate::state::State;

const PROFILE: &str = "lango://profile";
const BUDGETS: &str = "lango://budgets";
const RUNS: &str = "lango://runs/";
const JSON: &str = "application/json";

pub(super) enum OwnResource<'a> {
    Profile,
    Budgets,
    Run(&'a str),
}

pub(super) fn named(uri: &str) -> Option<OwnResource<'_>> {
    match uri {
        PROFILE => Some(OwnResource::Profile),
        BUDGETS => Some(OwnResource::Budgets),
        _ => uri.strip_prefix(RUNS).map(OwnResource::Run),
    }
}

pub(super) fn listed() -> [Resource; 2] {
    [
        (PROFILE, "profile", "The market's currencies, limits and rails."),
        (BUDGETS, "budgets", "What is left of your budgets and mandates."),
    ]
    .map(|(uri, name, description)| Resource::new(uri, name).with_description(description).with_mime_type(JSON))
}

pub(super) fn templates() -> [ResourceTemplate; 1] {
    let template = ResourceTemplate::new(format!("{RUNS}{{run}}"), "run");
    [template.with_description("The steps, cost and status of one of your runs.").with_mime_type(JSON)]
}

impl Exchange<'_> {
    pub async fn read_own(&self, resource: OwnResource<'_>, uri: &str) -> Result<ReadResourceResult, Refusal> {
        missing_scope(self.caller, scope::STATUS).map_or(Ok(()), Err)?;
        let context = self.context();
        let slot = context.store.audit_slot().await?;
        let document = match resource {
            OwnResource::Profile => context.profile.for_policy.clone(),
            OwnResource::Budgets => self.budget_report().await?,
            OwnResource::Run(run) => {
                // Expanding the template escapes the one reserved character that a run id may hold.
                let (agent, run) = (self.caller.id.clone(), RunId::parse(&run.replace("%3A", ":"))?);
                let record = context.transact(move |ledger, tx, now| ledger.run_record(tx, &agent, &run, now)).await?;
                serde_json::json!(record.ok_or_else(|| Code::NotFound.because("You have no run of that name."))?)
            }
        };
        let event = Event::new(Kind::Read, context.clock.now());
        slot.fill(event.about(self.subject(Method::ReadResource.into()), State::Succeeded));
        Ok(ReadResourceResult::new(vec![ResourceContents::text(document.to_string(), uri).with_mime_type(JSON)]))
    }
}
