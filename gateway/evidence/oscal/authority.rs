//! Checks that a side effect was authorized by votes, a mandate or a waiver, and was within the
//! profile's limits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::catalog::items;
use crate::ledger::audit::Body;
use crate::model::audit::{Kind, Subject};
use crate::model::caller::Identity;
use crate::model::mandate::Terms;
use crate::model::scope;
use crate::model::state::State;

/// Citation text: `Ok` supports an objective, and `Err` counts against it.
pub(super) type Check = Result<&'static str, &'static str>;

pub(super) fn check(holds: bool, shows: &'static str, otherwise: &'static str) -> Check {
    if holds { Ok(shows) } else { Err(otherwise) }
}

/// The voters on each waiting hold and the active mandates, rebuilt from audit records.
#[derive(Default)]
pub(super) struct Authorities {
    voters: HashMap<Uuid, BTreeSet<Identity>>,
    mandates: HashMap<Uuid, Terms>,
}

impl Authorities {
    pub fn follow(&mut self, body: &Body) {
        let id = body.call.as_ref().map(|call| call.id).unwrap_or_default();
        let may_be_sent = body
            .state
            .is_some_and(|state| state.is_waiting() || state == State::Dispatched);
        match body.event {
            Kind::Held => _ = self.voters.entry(id).or_default(),
            Kind::Struck => self.voters.entry(id).or_default().clear(),
            Kind::Voted => self
                .voters
                .entry(id)
                .or_default()
                .extend(body.actor.clone()),
            Kind::MandateCreated => {
                self.mandates.extend(
                    Terms::deserialize(&body.detail["mandate"]).map(|terms| (terms.id, terms)),
                );
            }
            Kind::MandateRevoked => _ = mandate_named(body).map(|id| self.mandates.remove(&id)),
            _ if !may_be_sent => _ = self.voters.remove(&id),
            _ => {}
        }
    }

    /// `min_approvals` is the number that the amount requires. With `has_every_vote`, a vote counts
    /// only if it has its own audit record.
    pub fn approval(
        &self,
        body: &Body,
        call: &Subject,
        min_approvals: u64,
        has_every_vote: bool,
    ) -> Check {
        // The votes for a row are recorded on its batch.
        let batch = body.detail["batch"].as_str().and_then(|id| id.parse().ok());
        let recorded = self.voters.get(&batch.unwrap_or(call.id));
        let Some(needed) = body.detail["approvals_needed"].as_u64() else {
            return match (mandate_named(body), body.detail["waived"] == true) {
                _ if recorded.is_some() => Err("A hold was sent without its approvals."),
                _ if min_approvals > 1 => {
                    Err("An amount that takes two people was sent without them.")
                }
                (Some(_), _) => Ok("Sent under a mandate."),
                (None, waived) => check(
                    waived,
                    "Sent under a rule's waiver.",
                    "Sent on nobody's authority.",
                ),
            };
        };
        let voters = items(&body.detail["votes"])
            .filter_map(|vote| vote["by"].as_str())
            .map(Identity::new);
        let has_record = |voter: &Identity| {
            !has_every_vote || recorded.is_some_and(|voters| voters.contains(voter))
        };
        let valid: BTreeSet<_> = voters
            .filter(|voter| Some(voter) != call.agent.as_ref() && has_record(voter))
            .collect();
        check(
            valid.len() as u64 >= needed.max(min_approvals),
            "Sent with its approvals.",
            "Sent without enough recorded approvals from different people other than its requester.",
        )
    }

    /// `None` for a call that was not sent under a mandate.
    pub fn mandate(&self, body: &Body, call: &Subject) -> Option<Check> {
        let terms = self
            .mandates
            .get(&mandate_named(body)?)
            .filter(|terms| body.at < terms.expires_at);
        let Some(Terms {
            agent, per_call, ..
        }) = terms
        else {
            return Some(Err(
                "Sent under a mandate that was expired, revoked or never granted.",
            ));
        };
        let fits = call.amount.is_none_or(|amount| {
            amount.currency == per_call.currency && amount.amount_minor <= per_call.amount_minor
        });
        let covers = fits
            && call
                .agent
                .as_ref()
                .is_some_and(|caller| caller.as_str().eq_ignore_ascii_case(agent.as_str()));
        Some(check(
            covers,
            "Sent within its mandate.",
            "Sent under a mandate that does not cover it.",
        ))
    }
}

fn mandate_named(body: &Body) -> Option<Uuid> {
    body.detail["mandate"].as_str()?.parse().ok()
}

/// The part of the recorded policy input that the checks need. Arguments and payee are never read.
#[derive(Deserialize)]
pub(super) struct Input {
    agent: Agent,
    history: History,
    profile: Profile,
}

#[derive(Deserialize)]
struct Agent {
    id: Identity,
    scopes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    agent_today_minor: i64,
    payee_today_minor: i64,
}

#[derive(Deserialize)]
struct Profile {
    limits: BTreeMap<String, Figures>,
}

#[derive(Deserialize)]
struct Figures {
    hitl_amount_threshold_minor: i64,
    aml_daily_limit_minor: i64,
    per_payment_minor: i64,
}

impl Input {
    pub fn within(personal: &RawValue) -> Option<Self> {
        #[derive(Deserialize)]
        struct Personal {
            input: Input,
        }
        serde_json::from_str(personal.get())
            .ok()
            .map(|personal: Personal| personal.input)
    }

    pub fn access(&self, call: &Subject) -> Check {
        let may_pay = call.agent.as_ref() == Some(&self.agent.id)
            && self.agent.scopes.iter().any(|held| held == scope::EXECUTE);
        check(
            may_pay,
            "Sent for a token with the scope.",
            "Sent for a token without the scope.",
        )
    }

    pub fn people_needed(&self, call: &Subject) -> u64 {
        if self.admits(call, |amount, figures| {
            amount < figures.hitl_amount_threshold_minor
        }) {
            1
        } else {
            2
        }
    }

    pub fn limit(&self, call: &Subject) -> Check {
        let is_within = self.admits(call, |amount, figures| amount <= figures.per_payment_minor);
        check(
            is_within,
            "Sent within the limit.",
            "Sent although it was above the limit.",
        )
    }

    pub fn aml(&self, call: &Subject) -> Check {
        let before = self
            .history
            .agent_today_minor
            .max(self.history.payee_today_minor);
        let is_within = self.admits(call, |amount, figures| {
            before.saturating_add(amount) <= figures.aml_daily_limit_minor
        });
        check(
            is_within,
            "Sent within the day's limit.",
            "Sent although it took the day past the limit.",
        )
    }

    /// False for a currency that has no limits in the profile.
    fn admits(&self, call: &Subject, fits: impl Fn(i64, &Figures) -> bool) -> bool {
        call.amount.is_none_or(|amount| {
            self.profile
                .limits
                .get(amount.currency.code())
                .is_some_and(|figures| fits(amount.amount_minor, figures))
        })
    }
}
