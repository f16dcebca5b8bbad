//! Generates random histories. A step names no call: a `Pick` chooses among those that exist when
//! the step is taken, so a history stays valid while it is shrunk.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;

use super::command::{Answer, EscrowFigures, Report, Request, Tool};
use super::setup::{AGENTS, BUDGETS, PAYEES};
use crate::ledger::EscrowStep;
use crate::model::state::State;
use crate::store::faulty::Fault;

const LONGEST_HISTORY: usize = 150;
const LARGEST_BATCH: usize = 6;

pub type Pick = usize;

#[derive(Clone, Debug)]
pub enum Step {
    /// Actions that share one commit.
    Batch {
        node: usize,
        actions: Vec<Action>,
        fault: Fault,
    },
    Wait {
        seconds: i64,
    },
    /// Status tools answer no check for two days.
    StatusOutage {
        node: usize,
    },
    /// `kill -9`, and a start with one of the sets of budgets.
    Crash {
        node: usize,
        budgets: usize,
        fault: Fault,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// A request, and whether to attach a payment if its tool takes one.
    Ask(Request, bool),
    /// An earlier call's request again.
    Repeat(Pick, Change),
    /// The same, with a new signature, for a call that needs one.
    Sign(Pick),
    MoveEscrow(Pick, EscrowStep, i64),
    Approve(Pick, &'static str),
    Deny(Pick),
    Cancel(Pick, &'static str),
    Resume(Pick),
    Answer(Pick, Answer),
    Settle(Pick, State, &'static str),
    Callback(Pick, Report),
    ClaimChecks,
    AnswerCheck(Pick, Report, EscrowFigures),
    ClaimPoll,
    /// A poll's figures, and whether it states another amount than the escrow's.
    AnswerPoll(Pick, (i64, i64), bool),
    SettleInPart(Pick, i64, &'static str),
    /// A free read, whose record follows with a later commit.
    Read,
    Freeze,
    Unfreeze,
    Sweep,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Nothing,
    Key,
    Amount,
    Agent,
    AgentAndKey,
}

fn pick() -> impl Strategy<Value = Pick> {
    0..1000_usize
}

fn person() -> impl Strategy<Value = &'static str> {
    select(&[AGENTS[0], "ann", "ann", "ann", "bob", "bob", "bob", "cy"])
}

fn ending() -> impl Strategy<Value = State> {
    use State::{Failed, Reversed, Succeeded};
    select(&[Succeeded, Succeeded, Failed, Failed, Reversed])
}

fn request() -> impl Strategy<Value = Request> {
    let tool = prop_oneof![
        4 => Just(Tool::Transfer),
        3 => Just(Tool::OpenEscrow),
        2 => Just(Tool::PaidWrite),
        1 => Just(Tool::PaidRead),
    ];
    let amount = select(&[100, 100, 250, 400]);
    let people = select(&[0, 0, 0, 0, 1, 1, 2]);
    let parts = (select(&AGENTS), 0..80_usize, tool, select(&PAYEES));
    (parts, amount, people).prop_map(|((agent, key, tool, payee), amount, people)| Request {
        agent,
        key,
        tool,
        payee,
        amount,
        nonce: None,
        people,
    })
}

/// The figures need not agree with earlier ones, since answers can arrive out of order.
fn held_and_captured() -> impl Strategy<Value = (i64, i64)> {
    (select(&[0, 0, 50]), select(&[0, 0, 50, 100]))
}

fn escrow_figures() -> impl Strategy<Value = EscrowFigures> {
    proptest::option::weighted(0.8, held_and_captured())
}

fn answer() -> impl Strategy<Value = Answer> {
    use State::{Failed, Pending, Succeeded, Unknown};
    let state = select(&[
        Succeeded, Succeeded, Succeeded, Pending, Pending, Failed, Unknown,
    ]);
    prop_oneof![
        1 => Just(Answer::NotSent),
        1 => Just(Answer::TimedOut),
        7 => (state, escrow_figures()).prop_map(|(state, figures)| Answer::Said(state, figures)),
    ]
}

fn report() -> impl Strategy<Value = Report> {
    (ending(), any::<bool>(), weighted(0.2)).prop_map(|(state, is_signed, has_other_amount)| {
        Report {
            state,
            is_signed,
            has_other_amount,
        }
    })
}

fn action() -> impl Strategy<Value = Action> {
    use Change::{Agent, AgentAndKey, Amount, Key, Nothing};
    use EscrowStep::{Capture, Refund, Release};
    let change = select(&[Nothing, Key, Key, Amount, Agent, AgentAndKey]);
    let step = select(&[Capture, Capture, Release, Release, Refund]);
    prop_oneof![
        14 => (request(), weighted(0.5)).prop_map(|(request, signs)| Action::Ask(request, signs)),
        8 => (pick(), change).prop_map(|(call, change)| Action::Repeat(call, change)),
        5 => pick().prop_map(Action::Sign),
        9 => (pick(), step, select(&[20, 50, 100]))
            .prop_map(|(call, step, amount)| Action::MoveEscrow(call, step, amount)),
        14 => (pick(), person()).prop_map(|(call, person)| Action::Approve(call, person)),
        1 => pick().prop_map(Action::Deny),
        1 => (pick(), select(&AGENTS)).prop_map(|(call, agent)| Action::Cancel(call, agent)),
        9 => pick().prop_map(Action::Resume),
        20 => (pick(), answer()).prop_map(|(flight, answer)| Action::Answer(flight, answer)),
        4 => (pick(), ending(), person())
            .prop_map(|(call, state, person)| Action::Settle(call, state, person)),
        6 => (pick(), report()).prop_map(|(call, report)| Action::Callback(call, report)),
        4 => Just(Action::ClaimChecks),
        5 => (pick(), report(), escrow_figures())
            .prop_map(|(claim, report, figures)| Action::AnswerCheck(claim, report, figures)),
        1 => Just(Action::ClaimPoll),
        4 => (pick(), held_and_captured(), weighted(0.15))
            .prop_map(|(call, figures, is_other)| Action::AnswerPoll(call, figures, is_other)),
        3 => (pick(), select(&[20, 50, 100, 300]), person())
            .prop_map(|(call, paid, person)| Action::SettleInPart(call, paid, person)),
        3 => Just(Action::Read),
        3 => weighted(0.12).prop_map(|freezes| if freezes { Action::Freeze } else { Action::Unfreeze }),
        2 => Just(Action::Sweep),
    ]
}

fn fault() -> impl Strategy<Value = Fault> {
    // Most commands are short, and the longest has about forty statements.
    let statement = || prop_oneof![0..10_u32, 0..40_u32, 0..80_u32];
    prop_oneof![
        15 => Just(Fault::None),
        2 => statement().prop_map(Fault::Statement),
        1 => statement().prop_map(Fault::Connection),
        3 => Just(Fault::Acknowledgement),
    ]
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let node = || 0..3_usize;
    let actions = prop_oneof![3 => vec(action(), 1), 1 => vec(action(), 2..=LARGEST_BATCH)];
    let step = prop_oneof![
        110 => (node(), actions, fault())
            .prop_map(|(node, actions, fault)| Step::Batch { node, actions, fault }),
        10 => select(&[1, 30, 60, 700, 3000, 30_000]).prop_map(|seconds| Step::Wait { seconds }),
        1 => node().prop_map(|node| Step::StatusOutage { node }),
        3 => (node(), 0..BUDGETS.len(), fault())
            .prop_map(|(node, budgets, fault)| Step::Crash { node, budgets, fault }),
    ];
    vec(step, 1..=LONGEST_HISTORY)
}
