//! An alert as a Slack message, in which no name can become a link, a mention or markup.

use serde_json::{Value, json};

use crate::ledger::statements::sum_text;
use crate::ledger::{Alert, CallBrief};

/// Slack refuses a section of over 3,000 characters.
const MAX_CHARS: usize = 2000;

pub(super) fn document(alert: &Alert, link: &str) -> Value {
    let text: String = message_text(alert).chars().take(MAX_CHARS).collect();
    json!({
        // Shown in push notifications. Slack parses `<…>` in this field, unlike in a `plain_text`
        // block, so escape it.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "mrkdwn": false,
        "unfurl_links": false,
        "blocks": [
            { "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } },
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("<{link}|Open in the console>") } },
        ],
    })
}

fn message_text(alert: &Alert) -> String {
    let describe = |CallBrief {
                        agent,
                        tool,
                        amount,
                        payments,
                        codes,
                        simulated,
                        ..
                    }: &CallBrief| {
        let list = payments.map(|count| format!(" in {count} payments"));
        let amount = amount
            .map(|amount| format!("{amount}{} by ", list.unwrap_or_default()))
            .unwrap_or_default();
        let label = if *simulated { "simulated " } else { "" };
        format!(
            "{label}{amount}{tool:?}, asked by {:?} ({})",
            agent.as_str(),
            codes.join(", ")
        )
    };
    match alert {
        Alert::Held {
            call,
            approvals_needed,
            expires_at,
        } => format!(
            "Approval needed: {}. It takes {approvals_needed} and expires at {expires_at}.\nlango holds show {}",
            describe(call),
            call.id
        ),
        Alert::HoldExpiring {
            call,
            approvals,
            approvals_needed,
            expires_at,
        } => format!(
            "Expires at {expires_at}, and has not been sent: {}. It has {approvals} of {approvals_needed} approvals.\nlango holds show {}",
            describe(call),
            call.id
        ),
        Alert::BudgetLow(low) => format!(
            "Budget {:?} is running low{}: {} of {} is used{}.\nlango budgets",
            low.budget,
            low.holder
                .as_ref()
                .map(|holder| format!(" for {holder:?}"))
                .unwrap_or_default(),
            low.spent,
            low.limit,
            if low.simulated { " (simulated)" } else { "" }
        ),
        Alert::OutcomeUnknown(call) => {
            format!(
                "Outcome unknown: {}. Check with the provider.\nlango payments show {}",
                describe(call),
                call.id
            )
        }
        Alert::PendingTooLong {
            call,
            pending_since,
            others,
            ..
        } => {
            let more = match others {
                0 => String::new(),
                _ => format!(", and {others} more since"),
            };
            format!(
                "Still pending: {} since {pending_since:.0}{more}. Check with the provider.\nlango payments show {}",
                describe(call),
                call.id
            )
        }
        Alert::StatementDiscrepancy {
            statement,
            upstreams,
            new,
        } => format!(
            "The statement of {} does not agree with Lango. Rows that never went through it: {} (out {}, in {}). \
             Rows that differ: {}. Gaps in the balance: {}.\nlango statements show {statement}",
            upstreams.join(", "),
            new.outside.count,
            sum_text(&new.outside.paid_out),
            sum_text(&new.outside.paid_in),
            new.differing,
            new.gaps
        ),
        Alert::Checkpoint(checkpoint) => format!(
            "Checkpoint of the audit log. Save the next line as a file for `lango audit verify --checkpoint`.\n{checkpoint}"
        ),
        Alert::CutOff { agent, cause } => format!(
            "Budget {:?} refused a call by {:?}: {} of {} is left.\nlango budgets",
            cause.budget,
            agent.as_ref().map_or("", |agent| agent.as_str()),
            cause.remaining,
            cause.limit
        ),
        Alert::AccountChanged { change, person, by } => {
            let by = by
                .as_ref()
                .map_or("someone with access to the store".to_owned(), |by| {
                    format!("{:?}", by.as_str())
                });
            format!(
                "Accounts: {} {:?}, by {by}.\nlango users list",
                change.replace('_', " "),
                person.as_str()
            )
        }
        Alert::StoreWentBack { .. } => {
            "Everything is frozen: the ledger went back to an earlier copy, and may lack payments."
                .to_owned()
        }
        Alert::NodeFault { message, .. } => message.clone(),
        Alert::ChannelFailing { channel, cause } => format!(
            "Channel {channel:?} is losing notifications: {cause}. Its people may not know what waits for them."
        ),
        Alert::Quarantined { upstream } => {
            format!(
                "Upstream {upstream} is quarantined: it answered one request twice, so it may also pay twice.\nlango upstreams list"
            )
        }
    }
}
