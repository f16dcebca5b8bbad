//! Which tools are the steps of an escrow, and where their answers state its balance.

use serde::Deserialize;

use super::{AmountSpec, Answer, ToolSpec};
use crate::ledger::{EscrowStep, EscrowUpdate};
use crate::model::effect::Effect;
use crate::model::money::{Currency, Money, Unit};

/// Fields of an answer.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EscrowFields {
    /// The first that is present counts.
    id: Vec<String>,
    dispute_id: Option<String>,
    held: String,
    captured: String,
    unit: Unit,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EscrowSpec {
    pub step: EscrowStep,
    /// The argument that names the escrow, or for `resolve`, the dispute.
    pub argument: Option<String>,
    pub amount: Option<AmountSpec>,
    #[serde(skip)]
    fields: Option<EscrowFields>,
}

impl ToolSpec {
    pub(super) fn complete_escrow(&mut self, fields: Option<&EscrowFields>) -> Result<(), String> {
        let Some(escrow) = &mut self.escrow else {
            return Ok(());
        };
        escrow.fields = Some(
            fields
                .ok_or("`escrow` needs an [escrow] table that names the answers' fields")?
                .clone(),
        );
        let cause = match (escrow.step, &escrow.argument) {
            _ if fields.is_some_and(|fields| fields.id.is_empty()) => {
                "`id` of the [escrow] table names no field"
            }
            (EscrowStep::Open, None) if self.effect == Effect::Pay && self.amount.is_some() => {
                return Ok(());
            }
            (EscrowStep::Open, _) => {
                "the step `open` is a `pay` with its own `amount`, and names no `argument`"
            }
            (EscrowStep::Capture, _) if escrow.amount.is_none() => {
                "the step `capture` needs an `amount`"
            }
            (_, Some(_)) if self.effect == Effect::Write => return Ok(()),
            _ => {
                "a later step of an escrow is a `write`, and needs the `argument` that names the escrow"
            }
        };
        Err(cause.to_owned())
    }

    pub fn escrow_update(&self, answer: &Answer<'_>, currency: Option<Currency>) -> EscrowUpdate {
        let Some((fields, currency)) = self
            .escrow
            .as_ref()
            .and_then(|escrow| escrow.fields.as_ref())
            .zip(currency)
        else {
            return EscrowUpdate::default();
        };
        let minor = |path| match answer.field_text(path)? {
            zero if zero.starts_with('0') && zero.trim_matches(['0', '.']).is_empty() => Some(0),
            text => Money::from_argument(text, fields.unit, currency)
                .ok()
                .map(|money| money.amount_minor),
        };
        EscrowUpdate {
            id: fields
                .id
                .iter()
                .find_map(|path| answer.field_text(path))
                .map(str::to_owned),
            dispute: fields
                .dispute_id
                .as_ref()
                .and_then(|path| answer.field_text(path))
                .map(str::to_owned),
            held_and_captured: minor(&fields.held).zip(minor(&fields.captured)),
        }
    }
}
