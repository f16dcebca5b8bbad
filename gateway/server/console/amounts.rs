//! Renders amounts with their direction, and with a label if they are simulated.

use maud::{Markup, html};

use super::parts::{badge, path_of, text};
use crate::ledger::EscrowStep;
use crate::model::budget::{Kind, Measure};
use crate::model::effect::Effect;
use crate::model::payment::Direction;
use crate::server::api::views::CallView;

/// The direction of an amount, from the operator's point of view.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Flow {
    #[strum(to_string = "going out")]
    Out,
    #[strum(to_string = "coming in")]
    In,
    /// A later step of an escrow, whose money was counted when the escrow was opened.
    #[strum(to_string = "in escrow")]
    InEscrow,
    #[strum(to_string = "coming back")]
    Back,
}

impl From<Direction> for Flow {
    fn from(direction: Direction) -> Self {
        match direction {
            Direction::Out => Self::Out,
            Direction::In => Self::In,
        }
    }
}

impl Flow {
    /// For a call that has an amount of its own. A tool that is paid for by x402 pays out, whatever
    /// else it does.
    pub fn of_effect(effect: Effect) -> Self {
        if effect == Effect::Collect {
            Self::In
        } else {
            Self::Out
        }
    }

    pub fn of(call: &CallView) -> Option<Self> {
        call.amount?;
        Some(match call.escrow_step {
            Some((EscrowStep::Release | EscrowStep::Refund, _)) => Self::Back,
            Some(_) => Self::InEscrow,
            None if call.incoming => Self::In,
            None => Self::of_effect(call.effect),
        })
    }

    /// The label gives only a direction: the call's state says whether any money moved.
    pub fn label(self) -> Markup {
        let (class, wording) = match self {
            Self::Out => ("out", "outgoing"),
            Self::In => ("in", "incoming"),
            Self::InEscrow => ("", "in escrow"),
            Self::Back => ("in", "returning"),
        };
        html! { span class={ "flow " (class) } { (wording) } }
    }
}

pub fn simulated(is_simulated: bool) -> Markup {
    html! { @if is_simulated { " " (badge("simulated", "simulated")) } }
}

/// A call's amount, or for a call that has none, its tool.
pub fn headline(call: &CallView) -> String {
    call.amount
        .map_or_else(|| call.tool.clone(), |amount| amount.to_string())
}

/// The direction and "simulated" labels that follow a headline.
pub fn labels(call: &CallView) -> Markup {
    html! { @if let Some(flow) = Flow::of(call) { " " (flow.label()) } (simulated(call.simulated)) }
}

/// A headline and its labels as one phrase, for a button.
pub fn phrase(call: &CallView) -> String {
    headline(call) + &qualifiers(call)
}

/// The words that follow an amount in a phrase.
pub fn qualifiers(call: &CallView) -> String {
    let flow = Flow::of(call)
        .map(|flow| format!(" {flow}"))
        .unwrap_or_default();
    flow + if call.simulated { " (simulated)" } else { "" }
}

/// Only amounts with the same unit can be added up.
pub fn unit(call: &CallView) -> Option<String> {
    Some(format!("{}{}", call.amount?.currency, qualifiers(call)))
}

/// A headline that leads to its call, with its labels.
pub fn link(call: &CallView) -> Markup {
    html! { a.amount href=(path_of(call)) { (text(headline(call))) } (labels(call)) }
}

/// Which side of the payment the other party is on.
pub fn party_label(call: &CallView) -> &'static str {
    if matches!(Flow::of(call), Some(Flow::In | Flow::Back)) {
        "From"
    } else {
        "To"
    }
}

/// Labels for the kinds of money that a budget counts.
pub fn counted(measure: &Measure) -> Markup {
    html! {
        @for (index, kind) in measure.counts.iter().enumerate() {
            (if index == 0 { " " } else { " + " })
            @match kind {
                Kind::Pay => (Flow::Out.label()),
                Kind::Collect => (Flow::In.label()),
                Kind::Cost => span.flow.out { "tool costs" },
            }
        }
        (simulated(measure.is_simulated))
    }
}
