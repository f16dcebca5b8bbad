//! The commands that both the ledger and the model are given, and the responses that are compared.
//!
//! A call is named by its number. Numbers rise in the order of the requests, as real ids do.

use super::model::Schedule;
use super::policy::Input;
use crate::ledger::{Call, CommitToken, EscrowStep};
use crate::model::reason::Code;
use crate::model::state::State;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Transfer,
    OpenEscrow,
    EscrowStep {
        opening: usize,
        step: EscrowStep,
    },
    /// Takes an x402 payment. Without one it moves no money, and its failure is a challenge.
    PaidWrite,
    /// Always has an x402 payment, and takes its key from the nonce.
    PaidRead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub agent: &'static str,
    pub key: usize,
    pub tool: Tool,
    pub payee: &'static str,
    pub amount: i64,
    /// That of the attached x402 payment.
    pub nonce: Option<usize>,
    /// How many people the policy asks for, whatever the facts.
    pub people: u8,
}

impl Request {
    pub fn is_payment(&self) -> bool {
        matches!(self.tool, Tool::Transfer | Tool::OpenEscrow) || self.nonce.is_some()
    }

    /// Whether the policy also asks for one of the directors.
    pub fn needs_director(&self) -> bool {
        self.people > 0 && self.amount == 250
    }

    pub fn has_status_tool(&self) -> bool {
        self.key.is_multiple_of(2)
    }

    /// The request with a new signature, if its tool takes a payment. `number` is the new request's.
    pub fn signed(mut self, number: usize) -> Self {
        if matches!(self.tool, Tool::PaidWrite | Tool::PaidRead) {
            self.nonce = Some(number);
        }
        if self.tool == Tool::PaidRead {
            self.key = unused_key(number);
        }
        self
    }
}

/// A key that no request before the one with this number has had.
pub fn unused_key(number: usize) -> usize {
    1000 + number
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    NotSent,
    /// The upstream's real answer may yet follow.
    TimedOut,
    Said(State, EscrowFigures),
}

/// What an answer to an escrow's step says is still held, and captured so far.
pub type EscrowFigures = Option<(i64, i64)>;

/// What a callback or a status tool says of a call.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub state: State,
    pub is_signed: bool,
    pub has_other_amount: bool,
}

/// A status check that a node has claimed, as the ledger and the model each saw it then.
#[derive(Clone)]
pub struct Claim {
    pub stored: Box<Call>,
    pub schedule: Option<Schedule>,
}

/// A dispatch whose outcome its node has yet to record.
#[derive(Clone)]
pub struct Flight {
    pub node: usize,
    pub call: usize,
    pub request: Request,
    /// What the node is trying to record, once there is something.
    pub answer: Option<Answer>,
    pub token: CommitToken,
    /// An earlier attempt committed, though the node was told that it failed.
    pub is_recorded: bool,
    /// Its timeout is recorded already.
    pub is_late: bool,
}

#[derive(Clone)]
pub enum Command {
    Ask(usize, Request),
    /// Rechecks an approved hold, and sends it.
    Resume(usize, Request),
    Approve(usize, &'static str),
    Deny(usize),
    Cancel(usize, &'static str),
    Record(Flight, Answer),
    Settle(usize, State, &'static str),
    Callback(usize, Report),
    ClaimChecks,
    Checked(Claim, Request, Report, EscrowFigures),
    ClaimPoll,
    /// A poll lists the escrow of this call, with what it was opened for, holds and has captured.
    Polled(usize, i64, (i64, i64)),
    /// A person says what the payee took.
    SettleInPart(usize, i64, &'static str),
    Freeze,
    Unfreeze,
    Sweep,
    /// What a node does when it starts.
    Start {
        is_alone: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Send(usize),
    Held(usize),
    Replay(usize, State),
    Refused(Code),
    Claimed(Vec<usize>),
    Yes,
    No,
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub reply: Reply,
    /// What the policy was shown, if it was asked.
    pub input: Option<Input>,
}

impl From<Reply> for Response {
    fn from(reply: Reply) -> Self {
        Self { reply, input: None }
    }
}
