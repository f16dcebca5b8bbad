//! The model of an escrow: only money that is shown to be neither held nor captured is given back.

use std::collections::BTreeSet;

use super::{Model, counts_as_spent};
use crate::ledger::EscrowStep;
use crate::ledger::tests::command::{EscrowFigures, Tool};
use crate::model::state::State;

#[derive(Clone, Default, PartialEq)]
pub struct Escrow {
    /// The calls that captured from it.
    captures: BTreeSet<usize>,
    pub captured: i64,
    pub returned: i64,
}

impl Model {
    /// Applies an answer about a call to the escrow that the call opens or moves, if any.
    pub(super) fn update_escrow(&mut self, number: usize, figures: EscrowFigures) {
        let call = self.call_mut(number);
        match call.request.tool {
            Tool::OpenEscrow if call.escrow.is_none() && counts_as_spent(call.state) => {
                call.escrow = Some(Escrow::default());
                self.records += 1;
                self.note("escrow: opened");
            }
            Tool::EscrowStep { opening, step } if call.state == State::Succeeded => {
                self.move_escrow(opening, Some((number, step)), figures)
            }
            _ => {}
        }
    }

    pub(super) fn polled(&mut self, number: usize, amount: i64, figures: (i64, i64)) {
        let Some(call) = self.calls.get(&number).filter(|call| call.escrow.is_some()) else {
            return;
        };
        if call.state != State::Succeeded {
            return self.note("poll: an escrow that may not be funded is left alone");
        }
        if call.request.amount != amount || self.now < call.updated_at {
            return;
        }
        let (before, is_settled_in_part) = (call.spent(), call.paid.is_some());
        self.move_escrow(number, None, Some(figures));
        let after = self.calls[&number].spent();
        if after < before {
            self.note("poll: money returned");
        } else if after > before && is_settled_in_part {
            self.note("poll: a capture outweighs a person's figure");
        }
    }

    /// `step` is the call that moved it, or `None` for a poll.
    fn move_escrow(
        &mut self,
        opening: usize,
        step: Option<(usize, EscrowStep)>,
        figures: EscrowFigures,
    ) {
        let amount = self.calls[&opening].request.amount;
        let before = self.calls[&opening].escrow.clone().unwrap();
        let mut after = before.clone();
        if let Some((number, EscrowStep::Capture)) = step {
            after.captures.insert(number);
        }
        let captures = after
            .captures
            .iter()
            .map(|capture| self.calls[capture].request.amount);
        let stated = figures.map_or(0, |(_, captured)| captured);
        after.captured = before.captured.max(stated).max(captures.sum());

        let mut spent = amount - before.returned;
        if let Some((held, _)) = figures
            && !matches!(step, Some((_, EscrowStep::Refund)))
        {
            spent = spent.min(held + after.captured);
        }
        after.returned = amount - spent.max(after.captured).min(amount);

        if after.captured > before.captured {
            self.note("escrow: captured");
        }
        if after.returned > before.returned {
            self.note("escrow: money returned");
        } else if after.returned < before.returned {
            self.note("escrow: a late capture is charged again");
        }
        self.records += usize::from(after != before);
        self.call_mut(opening).escrow = Some(after);
    }
}
