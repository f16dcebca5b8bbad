//! The model of when a status tool is polled, and of what follows from its answer or its silence.

use super::{Basis, Call, DAY, Model, counts_as_spent};
use crate::ledger::tests::command::{EscrowFigures, Reply, Report};
use crate::model::state::State::{self, Pending, Reversed, Unknown};

/// The wait before each check, in seconds. The last one repeats.
const WAITS: [i64; 10] = [5, 10, 20, 40, 80, 160, 320, 640, 1280, 1800];

#[derive(Clone, Copy, PartialEq)]
pub struct Schedule {
    pub due_at: i64,
    checks: usize,
    started_at: i64,
    /// A check was made after the two days, and it was the last.
    is_over: bool,
    /// What a callback reported.
    reported: Option<State>,
}

impl Schedule {
    pub(super) fn first(now: i64) -> Self {
        Self {
            due_at: now + WAITS[0],
            checks: 0,
            started_at: now,
            is_over: false,
            reported: None,
        }
    }

    /// Whether a callback and the call disagree about whether the money left.
    fn disagrees_with(&self, call: &Call) -> bool {
        call.state != Reversed
            && call.basis != Basis::Contradicted
            && self
                .reported
                .is_some_and(|state| counts_as_spent(state) != counts_as_spent(call.state))
    }
}

impl Model {
    pub(super) fn prompt_check(&mut self, number: usize, state: State) {
        let first = Schedule::first(self.now);
        let schedule = &mut self.call_mut(number).schedule;
        let was_reversed = schedule.is_some_and(|schedule| schedule.reported == Some(Reversed));
        let reported = Some(if was_reversed { Reversed } else { state });
        *schedule = Some(Schedule {
            due_at: 0,
            reported,
            ..first
        });
        self.note("status: prompted by a callback");
    }

    pub(super) fn claim_checks(&mut self) -> Reply {
        let now = self.now;
        let mut claimed = Vec::new();
        for number in
            self.numbers(|call| call.schedule.is_some_and(|schedule| schedule.due_at <= now))
        {
            let call = self.call_mut(number);
            let mut schedule = call.schedule.take().unwrap();
            if !schedule.is_over {
                schedule.checks += 1;
                schedule.due_at = now + WAITS[schedule.checks.min(WAITS.len() - 1)];
                schedule.is_over = now - schedule.started_at >= 2 * DAY;
                call.schedule = Some(schedule);
                claimed.push(number);
            } else if matches!(call.basis, Basis::Contradicted | Basis::ReportedUnpaid) {
                // The call is waiting for a person already, and stays disputed.
                self.note("status: silent for two days about a disputed call");
            } else if matches!(call.state, Pending | Unknown) {
                self.note("status: silent for two days");
                self.set(number, Unknown, Basis::Upstream);
            } else if schedule.disagrees_with(call) {
                self.note("status: never confirms a callback");
                self.set(number, Unknown, Basis::Contradicted);
            }
        }
        Reply::Claimed(claimed)
    }

    pub(super) fn checked(
        &mut self,
        number: usize,
        claimed: Option<Schedule>,
        report: Report,
        figures: EscrowFigures,
    ) {
        let Call {
            state, schedule, ..
        } = self.calls[&number];
        self.report(number, report);
        let call = self.call_mut(number);
        let disagrees = schedule.is_some_and(|schedule| schedule.disagrees_with(call));
        // A schedule that changed after the claim may be about something newer than this answer.
        call.schedule = schedule.filter(|_| disagrees || schedule != claimed);
        if call.state != state && call.basis == Basis::Provider {
            self.note("status: settles a call");
        }
        if disagrees {
            self.note("status: polled again, since a callback disagrees");
        }
        self.update_escrow(number, figures);
    }
}
