//! Builds an assessment in one pass over the audit records, oldest first.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;

use super::assessment::{Assessment, Citation, Finding, System};
use super::catalog::{Objective, items};
use super::checks::refusal_checks;
use super::history::{Coverage, History};
use super::{PackError, Scope, statements};
use crate::base::text::quoted;
use crate::evidence::audit::{VerificationError, Verified};
use crate::ledger::audit::Body;
use crate::model::audit::Kind;
use crate::model::caller::Identity;

const OVERDUE_AFTER: SignedDuration = SignedDuration::from_hours(24);
const MAX_AGENTS_NAMED: usize = 5;
const PROOF_METHODS: [&str; 5] = ["passkey", "totp", "pin", "sign_in", "token"];

pub(super) struct Assessor {
    history: History,
    assessment: Assessment,
    agents: BTreeSet<Identity>,
    proof_methods: BTreeMap<Objective, BTreeMap<&'static str, u64>>,
    /// Objectives breached by the run's agent in aggregated `turned_away` records, which name no
    /// run.
    counted_breaches: BTreeSet<Objective>,
    /// Settings from the latest start or reload, held until a record in scope shows that they
    /// applied.
    settings: Vec<(&'static str, String)>,
    /// For each file: whether its latest import found it in order. That import replaces the earlier
    /// ones, which may have named the wrong upstream.
    statements: BTreeMap<String, (bool, Citation)>,
}

impl Assessor {
    pub fn new(scope: Scope, coverage: Coverage) -> Self {
        let assessment = Assessment {
            scope,
            assessed_at: Timestamp::UNIX_EPOCH,
            records: 0,
            span: None,
            objectives: BTreeMap::new(),
            system: System::default(),
            verified: None,
            is_partial: coverage == Coverage::Excerpt,
        };
        let history = History {
            coverage,
            ..History::default()
        };
        Self {
            history,
            assessment,
            agents: BTreeSet::new(),
            proof_methods: BTreeMap::new(),
            counted_breaches: BTreeSet::new(),
            settings: Vec::new(),
            statements: BTreeMap::new(),
        }
    }

    pub fn examine(&mut self, seq: i64, body: &str, personal: Option<&RawValue>) {
        let Ok(body) = serde_json::from_str::<Body>(body) else {
            let shows = "This record is not in the log's format.";
            return self.finding(Objective::Audit).oppose(Citation {
                seq,
                at: None,
                call: None,
                shows,
            });
        };
        if let Some(check) = statements::check(&body, &self.assessment.scope) {
            let (Ok(shows) | Err(shows)) = check;
            let found = (check.is_ok(), Citation::of(seq, &body, shows));
            self.statements
                .insert(body.detail["sha256"].to_string(), found);
        }
        if self
            .assessment
            .scope
            .ends_at()
            .is_some_and(|end| end <= body.at)
        {
            return;
        }
        let is_covered = self.assessment.scope.covers(&body);
        if is_covered {
            for (objective, check) in self.history.checks(&body, personal) {
                match check {
                    Some(Ok(shows)) => self
                        .finding(objective)
                        .support(Citation::of(seq, &body, shows)),
                    Some(Err(shows)) => self
                        .finding(objective)
                        .oppose(Citation::of(seq, &body, shows)),
                    None => self.finding(objective).unexamined += 1,
                }
            }
        }
        if !is_covered
            && body.event == Kind::TurnedAway
            && self
                .agents
                .iter()
                .any(|agent| body.detail["agent"] == agent.as_str())
        {
            let breaches = refusal_checks(&body)
                .into_iter()
                .filter(|(_, check)| check.is_err());
            self.counted_breaches
                .extend(breaches.map(|(objective, _)| objective));
        }
        // Records outside the scope still set up state: mandates, freezes and cut-offs.
        self.history.follow_gateway(&body);
        // A period's findings include every call still unknown at its end, even one sent earlier.
        if is_covered || matches!(self.assessment.scope, Scope::Period { .. }) {
            self.history.follow_call(seq, &body);
        }
        // The record of an edit that was undone lists no settings.
        if matches!(body.event, Kind::Started | Kind::ConfigReloaded)
            && body.detail.get("profile").is_some()
        {
            self.settings = settings(&body);
        }
        if is_covered {
            self.describe(seq, &body);
        }
    }

    fn finding(&mut self, objective: Objective) -> &mut Finding {
        self.assessment.objectives.entry(objective).or_default()
    }

    fn describe(&mut self, seq: i64, body: &Body) {
        let assessment = &mut self.assessment;
        let citation = Citation::of(seq, body, "");
        assessment.records += 1;
        assessment.span = Some((
            assessment.span.map_or(citation, |(first, _)| first),
            citation,
        ));
        let call = body.call.as_ref();
        assessment.system.facts.extend(self.settings.drain(..));
        assessment.system.facts.extend(
            body.policy_revision
                .clone()
                .map(|revision| ("policy-revision", revision)),
        );
        assessment.system.facts.extend(
            call.and_then(|call| call.upstream.clone())
                .map(|name| ("upstream", name)),
        );
        if self.agents.len() < MAX_AGENTS_NAMED {
            self.agents.extend(call.and_then(|call| call.agent.clone()));
        }
        let proven: Vec<_> = match body.event {
            Kind::Dispatched => items(&body.detail["votes"])
                .map(|vote| (Objective::Approval, vote))
                .collect(),
            Kind::Voted | Kind::MandateCreated | Kind::Settled => {
                vec![(Objective::Duties, &body.detail)]
            }
            _ => Vec::new(),
        };
        for (objective, act) in proven {
            let Some(method) = act["proof"]["method"].as_str() else {
                continue;
            };
            let known = PROOF_METHODS
                .into_iter()
                .find(|known| *known == method)
                .unwrap_or("other");
            *self
                .proof_methods
                .entry(objective)
                .or_default()
                .entry(known)
                .or_default() += 1;
        }
    }

    /// `chain` is the result of verifying the log, or `None` if it was not verified.
    pub fn conclude(
        mut self,
        chain: Option<Result<Verified, VerificationError>>,
        now: Timestamp,
    ) -> Result<Assessment, PackError> {
        let mut statements = Vec::from_iter(std::mem::take(&mut self.statements).into_values());
        statements.sort_by_key(|(_, citation)| citation.seq);
        for (is_in_order, citation) in statements {
            match is_in_order {
                true => self.finding(Objective::Reconciled).support(citation),
                false => self.finding(Objective::Reconciled).oppose(citation),
            }
        }
        if let Scope::Run { agent, .. } = &mut self.assessment.scope {
            if self.agents.len() > 1 {
                let names: Vec<_> = self
                    .agents
                    .iter()
                    .map(|agent| quoted(agent.as_str()))
                    .collect();
                return Err(PackError::SharedRun(names.join(", ")));
            }
            *agent = Some(self.agents.pop_first().ok_or(PackError::NoSuchRun)?);
        }
        for objective in std::mem::take(&mut self.counted_breaches) {
            let remark = "This agent also had breaches that were only counted, and may be this run's. Assess the period.";
            self.finding(objective).remarks.push(remark.to_owned());
        }
        self.assessment.assessed_at = now;
        self.assess_unknown_outcomes(
            self.assessment
                .scope
                .ends_at()
                .map_or(now, |end| end.min(now)),
        );
        if let Some(chain) = chain {
            self.assess_chain(chain);
        }
        for (objective, methods) in std::mem::take(&mut self.proof_methods) {
            let counts: Vec<_> = methods
                .iter()
                .map(|(method, count)| format!("{count} by {method}"))
                .collect();
            self.finding(objective).remarks.push(format!(
                "People proved who they were: {}.",
                counts.join(", ")
            ));
        }
        Ok(self.assessment)
    }

    fn assess_unknown_outcomes(&mut self, as_of: Timestamp) {
        let is_overdue = |since: &Citation| {
            since
                .at
                .is_some_and(|at| as_of.duration_since(at) > OVERDUE_AFTER)
        };
        let (overdue, recent): (Vec<_>, Vec<_>) = std::mem::take(&mut self.history.unknown)
            .into_values()
            .partition(is_overdue);
        let finding = self.finding(Objective::KnownOutcome);
        overdue
            .into_iter()
            .for_each(|citation| finding.oppose(citation));
        if !recent.is_empty() {
            finding.remarks.push(format!(
                "Unknown or in flight, but not yet overdue: {}.",
                recent.len()
            ));
        }
    }

    fn assess_chain(&mut self, chain: Result<Verified, VerificationError>) {
        let last = self.assessment.span.map_or(0, |(_, last)| last.seq);
        let finding = self.finding(Objective::Audit);
        let cite = |seq, shows| Citation {
            seq,
            at: None,
            call: None,
            shows,
        };
        match &chain {
            Ok(verified) => {
                finding.support(cite(
                    verified.signed_through,
                    "The chain agrees with the checkpoint that signed it.",
                ));
                finding.records_for = verified.records.unsigned_abs();
            }
            Err(VerificationError::Chain(broken)) => {
                finding.oppose(cite(broken.seq(), "The chain breaks here."));
                finding
                    .remarks
                    .push(format!("Verifying found that {broken}."));
            }
            Err(_) => finding.oppose(cite(
                last,
                "No valid checkpoint vouches for the log, so it may be truncated.",
            )),
        }
        self.assessment.verified = chain.ok();
    }
}

fn settings(started: &Body) -> Vec<(&'static str, String)> {
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let budgets = items(&started.detail["budgets"]).map(|budget| {
        (
            "budget",
            format!("{}: {}", text(&budget[0]), text(&budget[1])),
        )
    });
    let named = [("lango-version", "version"), ("market-profile", "profile")];
    named
        .into_iter()
        .map(|(name, key)| (name, text(&started.detail[key])))
        .chain(budgets)
        .collect()
}
