//! An alert as a Slack message, in which no name can become a link, a mention or markup.

use serde_json::{Value, json};

use crate::ledger::{Alert, CallBrief};

/// Slack refuses a section of over 3,000 characters.
const MAX_CHARS: usize = 2000;

pub(super) fn document(alert: &Alert, link: &str) -> Value {
    let text: String = words(alert).chars().take(MAX_CHARS).collect();
    json!({
        // Shown in a phone's notification. Unlike the block, it is read for `<…>`.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "mrkdwn": false,
        "unfurl_links": false,
        "blocks": [
            { "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } },
            { "type": "section", "text": { "type": "mrkdwn", "text": format!("<{link}|Open in the console>") } },
        ],
    })
}

fn words(alert: &Alert) -> String {
    let about = |CallBrief {
                     agent,
                     tool,
                     amount,
                     codes,
                     simulated,
                     ..
                 }: &CallBrief| {
        let amount = amount
            .map(|amount| format!("{amount} by "))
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
            about(call),
            call.id
        ),
        Alert::OutcomeUnknown(call) => {
            format!(
                "Outcome unknown: {}. Check with the provider.\nlango payments show {}",
                about(call),
                call.id
            )
        }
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
        Alert::Quarantined { upstream } => {
            format!(
                "Upstream {upstream} is quarantined: it answered one request twice, so it may also pay twice.\nlango upstreams list"
            )
        }
    }
}
