//! `lango_pay_batch`, and a person's upload: checks every row, and holds the whole for people.
//!
//! Each row crosses the layers that plan a `lango_pay`, and nothing is reserved until all of them
//! have passed. That work is done beside the store's writer, which only runs the one short
//! transaction that holds the batch. `ledger::batches` says what happens from there.

mod asked;
mod causes;
pub mod sheet;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rmcp::model::JsonObject;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use uuid::Uuid;

pub use asked::AskedRow;
use causes::RowReasons;

use super::budget::Covered;
use super::replay::Draft;
use super::scope::access_revoked;
use super::{
    Answer, CallRequest, Entry, PAY_TOOL, Pipeline, PipelineContext, Relay, Stop, approval,
    missing_scope, planning,
};
use crate::identity::access;
use crate::ledger::batches::{
    EarlierBatches, Pages, Row, RowFacts, RowOf, new_batch_id, row_id, row_key,
};
use crate::ledger::{Admission, Intent, Plan, Refusal, StoreError};
use crate::model::audit::Subject;
use crate::model::caller::Caller;
use crate::model::reason::{Code, Reason};
use crate::model::scope;
use crate::upstream::attached;
use crate::upstream::catalog::{KEY_ARGUMENT, Method, take_key};

pub const BATCH_TOOL: &str = "lango_pay_batch";
/// The one argument of a batch's intent: a digest of what was asked, by which a repeat is known.
const ITEMS: &str = "items";
/// How many rows one piece of work takes, so that other work can come between.
const CHUNK_ROWS: usize = 100;
/// How many such pieces run at once.
const CHUNKS_AT_ONCE: usize = 2;
/// How many of a refusal's causes the audit log keeps.
const MAX_CAUSES_AUDITED: usize = 20;

type Planner = BoxCloneSyncService<Entry, Draft<Covered>, Stop>;

/// What the rows of a batch have in common.
#[derive(Clone)]
struct Common {
    id: Uuid,
    key: String,
    /// The request for one row, but for its arguments.
    request: CallRequest,
    planner: Planner,
}

impl CallRequest {
    /// A person's upload. `uploader` is from [`Caller::for_upload`].
    pub fn upload(uploader: Caller, key: String, rows: Vec<AskedRow>) -> Self {
        let (caller, name) = (Arc::new(uploader), BATCH_TOOL.to_owned());
        let arguments = JsonObject::from_iter([(KEY_ARGUMENT.to_owned(), key.into())]);
        Self {
            uploaded: Some(rows),
            ..Self::new(
                caller,
                Method::CallTool,
                name,
                arguments,
                None,
                Relay::default(),
            )
        }
    }

    pub(super) fn is_batch(&self) -> bool {
        self.method == Method::CallTool && self.name == BATCH_TOOL
    }
}

impl Pipeline {
    pub(super) async fn hold_batch(&self, mut request: CallRequest) -> Answer {
        let subject = Subject {
            id: new_batch_id(),
            agent: Some(request.caller.id.clone()),
            run: request.run.clone(),
            tool: Some(BATCH_TOOL.to_owned()),
            ..Subject::default()
        };
        let (id, key) = (subject.id, take_key(&mut request.arguments));
        let holding = self.until_in_force(
            |pipeline| pipeline.check_and_hold(id, key.clone(), request.clone()),
            Result::is_err,
        );
        let mut refusal = match holding.await {
            Ok(answer) => return answer,
            Err(refusal) => refusal,
        };
        let audited = refusal.reasons.len().min(MAX_CAUSES_AUDITED);
        let others = refusal.reasons.split_off(audited);
        let mut refusal = self.context.refuse(subject, key.ok(), refusal).await;
        refusal.reasons.extend(others);
        Answer::Refused { id, refusal }
    }

    async fn check_and_hold(
        &self,
        id: Uuid,
        key: Result<String, Reason>,
        request: CallRequest,
    ) -> Result<Answer, Refusal> {
        let context = &self.context;
        if let Some(refusal) = missing_scope(&request.caller, scope::EXECUTE) {
            return Err(refusal);
        }
        if attached::payments_in(&request.relay.meta).next().is_some() {
            return Err(attached::unmeterable("a batch takes none").into());
        }
        let key = key?;
        let rows = match request.uploaded {
            Some(rows) => rows,
            None => asked::items(request.arguments)?,
        };
        let arguments = JsonObject::from_iter([(ITEMS.to_owned(), asked::digest_of(&rows).into())]);

        // One at a time: that bounds memory, and lets each batch be compared with the one before.
        let _turn = self.batch_turn.lock().await;
        let (agent, asked_key, asked) = (request.caller.id.clone(), key.clone(), arguments.clone());
        let repeated = context.ledger.transact_for_agent(move |ledger, tx, now| {
            ledger.repeated_batch(tx, &agent, &asked_key, &asked, now)
        });
        if let Some(answer) = repeated.await? {
            return answer_to(answer);
        }

        let common = Common {
            id,
            key: key.clone(),
            request: CallRequest::new(
                request.caller,
                Method::CallTool,
                PAY_TOOL.to_owned(),
                JsonObject::new(),
                request.run,
                Relay::default(),
            ),
            planner: planning(
                context,
                tower::service_fn(|draft| std::future::ready(Ok::<_, Stop>(draft))),
            ),
        };
        let mut faults = RowReasons::default();
        let drafts = describe_rows(context, common, rows, &mut faults).await?;
        let Some(first) = drafts.first().map(|draft| draft.call().intent.clone()) else {
            return Err(faults.into_refusal());
        };
        let earlier =
            (context.ledger).read(move |_, tx, now| EarlierBatches::read(tx, &first, now));
        let earlier = Arc::new(earlier.await?);
        let calls = Vec::from_iter(drafts.iter().map(|draft| draft.call().clone()));
        super::look_up::refresh_names(context, &calls, super::look_up::BATCH_DEADLINE).await?;
        drop(calls);
        let facts = facts_of(context, &drafts, &earlier).await?;
        let (mut rows, plans) = judge_rows(drafts, facts, &mut faults).await?;

        let notes = RowReasons::notes_of(&rows);
        let paging = tokio::task::spawn_blocking(move || {
            let comparison = earlier.compare(&mut rows);
            Pages::of(rows, comparison)
        });
        let Some((intent, pages)) = paging.await.map_err(|_| StoreError::Unfinished)? else {
            return Err(match faults.is_empty() {
                true => Code::InvalidAmount
                    .because("The total is too large.")
                    .into(),
                false => faults.into_refusal(),
            });
        };
        let intent = Arc::new(Intent {
            key: Some(key),
            name: BATCH_TOOL.to_owned(),
            tool: BATCH_TOOL.to_owned(),
            arguments,
            ..intent
        });
        if !faults.is_empty() {
            let short = (context.ledger)
                .dry_run(move |ledger, tx, now| ledger.shortfall_of_batch(tx, &intent, now));
            let mut refusal = faults.into_refusal();
            (refusal.reasons).extend(short.await?.into_iter().flat_map(|short| short.reasons));
            return Err(refusal);
        }

        let mut for_want_of_budget = format!(
            " The batch's total is {}.",
            intent.amount().map(String::from).unwrap_or_default()
        );
        if pages.has_sent_twin() {
            for_want_of_budget += " Some of its rows repeat payments that were just sent.";
        }
        let plan = approval::plan_for_batch(context, &intent, plans, notes);
        let shared = context.clone();
        let held = context.ledger.transact_for_agent(move |ledger, tx, now| {
            if let Err(reason) = shared.check_in_force() {
                return Ok(Admission::Refused(reason.into()));
            }
            if !access::is_granted_in(&shared.identity, tx, &intent.caller, now)? {
                return Ok(Admission::Refused(access_revoked().into()));
            }
            if let Err(fault) = shared.ledger.clock_check.check() {
                return Ok(Admission::Refused(Reason::from(fault).into()));
            }
            ledger.hold_batch(tx, &intent, &pages, plan, now)
        });
        answer_to(held.await?).map_err(|mut refusal| {
            for reason in refusal
                .reasons
                .iter_mut()
                .filter(|reason| reason.is(Code::BudgetExhausted))
            {
                reason.message += &for_want_of_budget;
            }
            refusal
        })
    }
}

fn answer_to(admission: Admission) -> Result<Answer, Refusal> {
    let (call, replayed) = match admission {
        Admission::Held(call) | Admission::Dispatched(call) => (Box::new(call), false),
        Admission::Replay(call) => (Box::new(call), true),
        Admission::Refused(refusal) => return Err(refusal),
    };
    Ok(Answer::Call { call, replayed })
}

impl Common {
    async fn describe(&self, row: AskedRow) -> (u32, Result<Draft<Covered>, Refusal>) {
        let number = row.number;
        let mut request = self.request.clone();
        request.arguments = match row.payment {
            Ok(arguments) => arguments,
            Err(reason) => return (number, Err(reason.into())),
        };
        let key = row_key(&self.key, number);
        (request.arguments).insert(KEY_ARGUMENT.to_owned(), key.into());
        request.stated_name = row.name;
        request.row_of = Some(RowOf {
            batch: self.id,
            number,
            reference: row.reference,
        });
        let entry = Entry::New(row_id(self.id, number), Box::new(request));
        let described = self.planner.clone().oneshot(entry).await;
        let refusal = |stop| match stop {
            Stop::Refused(refused) => refused.0,
            Stop::HeldOrRepeated(_) => StoreError::Unfinished.into(),
        };
        (number, described.map_err(refusal))
    }
}

/// The first row that can be paid settles the upstream and the currency of all.
async fn describe_rows(
    context: &PipelineContext,
    mut common: Common,
    rows: Vec<AskedRow>,
    faults: &mut RowReasons,
) -> Result<Vec<Draft<Covered>>, Refusal> {
    let (mut rows, mut drafts) = (rows.into_iter(), Vec::new());
    let first = loop {
        let Some(row) = rows.next() else {
            return Ok(drafts);
        };
        match common.describe(row).await {
            (_, Ok(draft)) => break draft,
            (number, Err(refusal)) => faults.add(number, refusal)?,
        }
        tokio::task::yield_now().await;
    };
    let intent = first.call().intent.clone();
    drafts.push(first);
    let upstreams = context.registry.upstreams();
    let can_pay = upstreams
        .iter()
        .filter(|(_, upstream)| upstream.settings.pay_rank.is_some());
    let others = can_pay.filter(|(name, _)| **name != intent.upstream);
    common.request.passed_over = others.map(|(name, _)| name.clone()).collect();

    let common = Arc::new(common);
    let describe_chunk = |chunk: Vec<AskedRow>| {
        let common = common.clone();
        tokio::spawn(async move {
            let mut described = Vec::new();
            for row in chunk {
                described.push(common.describe(row).await);
            }
            described
        })
    };
    let chunks = stream::iter(rows).chunks(CHUNK_ROWS);
    let mut chunks = chunks.map(describe_chunk).buffered(CHUNKS_AT_ONCE).boxed();
    while let Some(chunk) = chunks.next().await {
        for (number, described) in chunk.map_err(|_| StoreError::Unfinished)? {
            match described {
                Ok(draft) if draft.call().intent.currency() == intent.currency() => {
                    drafts.push(draft);
                }
                Ok(_) => {
                    let message = "A batch has one currency, and an earlier row has another.";
                    faults.add(number, Code::InvalidCurrency.because(message).into())?;
                }
                Err(refusal)
                    if refusal.has(Code::NoRail) && !common.request.passed_over.is_empty() =>
                {
                    let message = format!(
                        "A batch goes through one upstream, and {} cannot pay this row.",
                        intent.upstream
                    );
                    faults.add(number, Code::NoRail.because(message).into())?;
                }
                Err(refusal) => faults.add(number, refusal)?,
            }
        }
    }
    Ok(drafts)
}

fn facts_of(
    context: &Arc<PipelineContext>,
    drafts: &[Draft<Covered>],
    earlier: &Arc<EarlierBatches>,
) -> impl Future<Output = Result<Vec<RowFacts>, StoreError>> + Send + use<> {
    let intents: Vec<_> = (drafts.iter())
        .map(|draft| draft.call().intent.clone())
        .collect();
    let (context, earlier) = (context.clone(), earlier.clone());
    async move {
        let (mut all, mut drawn) = (Vec::new(), BTreeMap::new());
        for chunk in intents.chunks(CHUNK_ROWS) {
            let (chunk, earlier) = (chunk.to_vec(), earlier.clone());
            let read = context.ledger.read(move |ledger, tx, now| {
                let facts = ledger.facts_of_rows(tx, chunk, &earlier, &mut drawn, now)?;
                Ok((facts, drawn))
            });
            let facts;
            (facts, drawn) = read.await?;
            all.extend(facts);
        }
        RowFacts::add_earlier_rows(&mut all);
        Ok(all)
    }
}

/// Runs each row's checks. Gives the rows that pass, and the plan of each without its evidence.
async fn judge_rows(
    drafts: Vec<Draft<Covered>>,
    facts: Vec<RowFacts>,
    faults: &mut RowReasons,
) -> Result<(Vec<Row>, Vec<Plan>), Refusal> {
    let judge_chunk = |chunk: Vec<(Draft<Covered>, RowFacts)>| {
        tokio::task::spawn_blocking(move || Vec::from_iter(chunk.into_iter().map(judge)))
    };
    let chunks = stream::iter(drafts.into_iter().zip(facts)).chunks(CHUNK_ROWS);
    let mut chunks = chunks.map(judge_chunk).buffered(CHUNKS_AT_ONCE).boxed();
    let (mut rows, mut plans) = (Vec::new(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        for (number, judged) in chunk.map_err(|_| StoreError::Unfinished)? {
            match judged {
                Ok((row, plan)) => {
                    rows.push(row);
                    plans.push(plan);
                }
                Err(refusal) => faults.add(number, refusal)?,
            }
        }
    }
    Ok((rows, plans))
}

fn judge((draft, row): (Draft<Covered>, RowFacts)) -> (u32, Result<(Row, Plan), Refusal>) {
    let number = row.intent.row_of.as_ref().map_or(0, |row_of| row_of.number);
    let planned = draft.run(row.facts.clone()).and_then(|covered| {
        let cleared = covered.into_cleared();
        let notes = cleared.judged().verdict().escalations.clone();
        let mut plan = cleared.into_plan().ok_or(StoreError::Unfinished)?;
        plan.evidence = Default::default();
        let checked = Row::new(row.intent, &row.facts, notes).ok_or(StoreError::Unfinished)?;
        Ok((checked, plan))
    });
    let judged = match (planned, row.objection) {
        (planned, None) => planned,
        (Ok(_), Some(objection)) => Err(objection),
        (Err(mut refusal), Some(objection)) => {
            refusal.reasons.extend(objection.reasons);
            Err(refusal)
        }
    };
    (number, judged)
}
