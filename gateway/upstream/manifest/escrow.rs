//! Which tools are the steps of an escrow, where their answers state its balance, and which
//! read shows the balance at any time.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{AmountSpec, Answer, ManifestFile, ToolSpec};
use crate::ledger::{EscrowStep, EscrowUpdate, PolledEscrow};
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
    /// Only for `open`.
    pub poll: Option<PollSpec>,
    #[serde(skip)]
    fields: Option<EscrowFields>,
}

/// The read that shows what has become of an escrow.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PollSpec {
    pub tool: String,
    /// The arguments that it is given as the opening call had them.
    #[serde(default)]
    pub(super) arguments: Vec<String>,
    /// The argument that takes the escrow's id.
    pub(super) id_argument: Option<String>,
    /// The field of its answer that holds an escrow, or a list of them. By default, the answer.
    escrows: Option<String>,
    /// This and the three after it are fields of one escrow.
    id: String,
    /// What the escrow was opened for. It must equal the call's amount, which shows that the other
    /// figures are read in the right unit.
    amount: String,
    held: String,
    captured: String,
}

impl PollSpec {
    pub fn query_arguments(&self, opening: &Map<String, Value>, id: &str) -> Map<String, Value> {
        let mut arguments = opening.clone();
        arguments.retain(|name, _| self.arguments.contains(name));
        arguments.extend(self.id_argument.clone().map(|name| (name, id.into())));
        arguments
    }

    fn check(&self, opening: &ToolSpec, file: &ManifestFile) -> Result<(), String> {
        if file.served_read(&self.tool, None).is_none() {
            return Err(format!(
                "`poll` needs {} listed here as a read that is not withheld",
                self.tool
            ));
        }
        if let Some(name) = self
            .arguments
            .iter()
            .find(|name| opening.secret.iter().any(|path| path.split().0 == *name))
        {
            return Err(format!(
                "`poll` cannot repeat `{name}`: a secret argument is not kept"
            ));
        }
        if BTreeSet::from([&self.id, &self.amount, &self.held, &self.captured]).len() < 4 {
            return Err(
                "`id`, `amount`, `held` and `captured` of `poll` are four different fields"
                    .to_owned(),
            );
        }
        Ok(())
    }
}

/// An amount in minor units, which here may be zero.
fn minor_units(answer: &Answer<'_>, path: &str, unit: Unit, currency: Currency) -> Option<i64> {
    match answer.field_text(path)? {
        zero if zero.starts_with('0') && zero.trim_matches(['0', '.']).is_empty() => Some(0),
        text => Some(
            Money::from_argument(text, unit, currency)
                .ok()?
                .amount_minor,
        ),
    }
}

impl ToolSpec {
    pub fn poll(&self) -> Option<&PollSpec> {
        self.escrow.as_ref()?.poll.as_ref()
    }

    pub(super) fn complete_escrow(&mut self, file: &ManifestFile) -> Result<(), String> {
        self.poll().map_or(Ok(()), |poll| poll.check(self, file))?;
        let fields = file.escrow.as_ref();
        let is_compound =
            self.pays_a_list() || self.uses_earlier_results() || !self.fees.is_empty();
        let Some(escrow) = &mut self.escrow else {
            return Ok(());
        };
        escrow.fields = Some(
            fields
                .ok_or("`escrow` needs an [escrow] table that names the answers' fields")?
                .clone(),
        );
        let cause = match (escrow.step, &escrow.argument) {
            _ if is_compound
                || (escrow.amount.iter())
                    .any(|amount| amount.from.is_some() || !amount.argument.is_top_level()) =>
            {
                "a step of an escrow states its own amount, with no list, fee or earlier result"
            }
            _ if fields.is_some_and(|fields| fields.id.is_empty()) => {
                "`id` of the [escrow] table names no field"
            }
            (EscrowStep::Open, None) if self.effect == Effect::Pay && self.amount.is_some() => {
                return Ok(());
            }
            (EscrowStep::Open, _) => {
                "the step `open` is a `pay` with its own `amount`, and names no `argument`"
            }
            _ if escrow.poll.is_some() => "`poll` belongs to the step `open`",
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
        let minor = |path| minor_units(answer, path, fields.unit, currency);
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

    /// The escrows that the answer to a poll states in full. An error states none.
    pub fn polled_escrows(&self, answer: &Answer<'_>, currency: Currency) -> Vec<PolledEscrow> {
        let fields = self
            .escrow
            .as_ref()
            .and_then(|escrow| escrow.fields.as_ref());
        let Some((poll, fields)) = self.poll().zip(fields).filter(|_| !answer.is_error) else {
            return Vec::new();
        };
        let read = |escrow: &Answer<'_>| {
            let minor = |path| minor_units(escrow, path, fields.unit, currency);
            Some(PolledEscrow {
                id: escrow.field_text(&poll.id)?.to_owned(),
                amount: Money {
                    amount_minor: minor(&poll.amount)?,
                    currency,
                },
                held_and_captured: minor(&poll.held).zip(minor(&poll.captured))?,
            })
        };
        let Some(path) = &poll.escrows else {
            return Vec::from_iter(read(answer));
        };
        let listed = answer.field(path).map_or(&[][..], |field| {
            field
                .as_array()
                .map_or(std::slice::from_ref(field), Vec::as_slice)
        });
        listed
            .iter()
            .filter_map(|escrow| read(&Answer::of_document(escrow)))
            .collect()
    }
}
