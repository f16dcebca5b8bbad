//! API request and response types for searches of payments and of the audit log, and for totals.

use jiff::Timestamp;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CallQuery, CallView, TimelineEntry};
use crate::evidence::payments::{GroupBy, Sums};
use crate::ledger::search::{Attempt, RecordedCall};
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::model::mask;
use crate::model::money::Money;
use crate::model::payment::Direction;
use crate::model::run::RunId;
use crate::model::state::State;
use crate::server::api::AdminContext;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SearchPage<Item, Cursor> {
    /// Newest first.
    pub results: Vec<Item>,
    /// The `before` of the next page. A page may be short, or empty, and still have a next.
    pub next: Option<Cursor>,
    /// What was looked for, in words.
    pub searched: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// A call that was held or sent.
    Call(Box<CallView>),
    /// One that is only in the audit log: an outright refusal, or a read that was asked for by id.
    Attempt(Box<AttemptView>),
}

impl Found {
    pub fn new(attempt: Attempt, admin: &AdminContext) -> Self {
        match attempt {
            Attempt::Stored(call) => Self::Call(Box::new(CallView::new(*call, admin))),
            Attempt::Recorded(call) => Self::Attempt(Box::new(AttemptView::new(*call, admin))),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AttemptView {
    pub id: Uuid,
    /// The number of its audit record.
    pub seq: i64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// `blocked` for a refusal.
    pub state: State,
    pub agent: Option<Identity>,
    pub team: Option<String>,
    pub upstream: Option<String>,
    pub tool: Option<String>,
    pub direction: Option<Direction>,
    pub simulated: bool,
    pub amount: Option<Money>,
    /// Always masked.
    pub payee: Option<String>,
    pub key: Option<String>,
    pub run: Option<RunId>,
    pub codes: Vec<String>,
    /// Why, in words. They go when the record is erased.
    pub messages: Vec<String>,
    /// The packages whose rules blocked it.
    pub rules: Vec<String>,
    /// The budget that could not cover it.
    pub budget: Option<String>,
}

impl AttemptView {
    fn new(recorded: RecordedCall, admin: &AdminContext) -> Self {
        let (subject, app) = (&recorded.subject, admin.app());
        let team = app.ledger.rules.team_of_subject(subject);
        let acts_on_it = admin.acts_on_payments() && admin.permissions.is_in(team);
        let profile = team.and_then(|team| team.profile.as_ref());
        let mask = &profile.unwrap_or(&app.pipeline.profile).mask;
        // The reasons of a read are its upstream's errors, whose free text auditors do not see.
        let reasons =
            (recorded.reasons.iter()).filter(|_| acts_on_it || recorded.event != Kind::Read);
        Self {
            id: subject.id,
            seq: recorded.seq,
            at: recorded.at,
            state: recorded.state,
            agent: subject.agent.clone(),
            team: team.map(|team| team.name.clone()),
            upstream: subject.upstream.clone(),
            tool: subject.tool.clone(),
            direction: subject.direction(),
            simulated: subject.simulated,
            amount: subject.amount,
            payee: subject.payee.as_ref().map(mask::payee),
            key: (recorded.key.as_deref()).map(|key| mask::label(key, acts_on_it)),
            run: (subject.run.clone()).map(|run| if acts_on_it { run } else { run.pseudonym() }),
            messages: reasons.map(|reason| mask.text(&reason.message)).collect(),
            codes: recorded.codes,
            rules: recorded.rules,
            budget: recorded.budget,
        }
    }

    /// What stopped it, such as `rule lango.rules.payees` or `budget daily`.
    pub fn stopped_by(&self) -> Option<String> {
        let rules = self.rules.iter().map(|package| format!("rule {package}"));
        let causes: Vec<_> =
            (rules.chain(self.budget.iter().map(|name| format!("budget {name}")))).collect();
        (!causes.is_empty()).then(|| causes.join(", "))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Whatever finds a payment, or a record's number.
    pub search: Option<String>,
    /// The first local date, such as 2026-06-01.
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// The last local date.
    #[schemars(with = "Option<String>")]
    pub until: Option<Date>,
    pub state: Option<State>,
    pub agent: Option<Identity>,
    pub team: Option<String>,
    pub upstream: Option<String>,
    pub direction: Option<Direction>,
    /// The kind of record, such as `voted` or `frozen`.
    #[schemars(with = "Option<String>")]
    pub event: Option<Kind>,
    /// Who acted.
    pub person: Option<Identity>,
    /// Only records before this number, for paging.
    pub before: Option<i64>,
    /// 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

impl From<CallQuery> for AuditQuery {
    fn from(query: CallQuery) -> Self {
        Self {
            search: query.search,
            from: query.from,
            until: query.until,
            state: query.state,
            agent: query.agent,
            team: query.team,
            upstream: query.upstream,
            direction: query.direction,
            ..Self::default()
        }
    }
}

impl AuditQuery {
    /// The filters that it shares with payments.
    pub fn of_calls(&self) -> CallQuery {
        let query = self.clone();
        CallQuery {
            search: query.search,
            from: query.from,
            until: query.until,
            state: query.state,
            agent: query.agent,
            team: query.team,
            upstream: query.upstream,
            direction: query.direction,
            limit: query.limit,
            ..CallQuery::default()
        }
    }
}

pub type PaymentPage = SearchPage<Found, Uuid>;
pub type AuditPage = SearchPage<TimelineEntry, i64>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TotalsView {
    pub by: GroupBy,
    /// Every group. Payees are masked, so two can read alike; `latest` tells them apart.
    pub groups: Vec<Sums>,
    /// Of all groups, for each direction and currency.
    pub all: Vec<Sums>,
    /// How many calls may have moved money that Lango cannot count.
    pub unmetered: u64,
    /// What was added up, in words.
    pub searched: String,
}
