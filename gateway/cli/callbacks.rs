//! `lango callbacks`.

use super::Options;
use super::admin::Admin;
use super::output::{or_dash, show, table, time};
use crate::ledger::Relaying;
use crate::server::api::views::CallbackView;

pub async fn list(options: &Options) -> anyhow::Result<()> {
    let callbacks: Vec<CallbackView> = Admin::connect(options)?.get(&["callbacks"], &()).await?;
    let row = |callback: &CallbackView| {
        let relay = callback.relay.map(|relay| match relay {
            Relaying::Due(_) => "due",
            Relaying::Delivered => "delivered",
            Relaying::Abandoned => "abandoned",
        });
        [
            time(callback.received_at),
            callback.route.clone(),
            or_dash(callback.references.first()),
            or_dash(callback.says),
            callback.fate.to_string(),
            or_dash(callback.call),
            callback.repeats.to_string(),
            or_dash(relay),
        ]
    };
    let headings = [
        "RECEIVED",
        "ROUTE",
        "REFERENCE",
        "SAYS",
        "FATE",
        "CALL",
        "REPEATS",
        "RELAY",
    ];
    show(options, &callbacks[..], |callbacks| {
        table(headings, callbacks.iter().map(row), "No callbacks.")
    })
}
