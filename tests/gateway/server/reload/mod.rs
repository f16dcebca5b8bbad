//! Edits of the configuration while the gateway serves.

mod files;
mod load;
mod nodes;
mod rejections;
mod settings;
mod upstreams;

use serde_json::Value;

use crate::harness::{Bed, eventually};

const OVERALL: &str = "[[budgets]]\nname = 'overall'\nper = 'all'\nwindow = 'month'\n";

/// A table for a second budget.
fn overall(limit: &str) -> String {
    format!("{OVERALL}limit = '{limit}'\n")
}

/// Lets time pass until the gateway has taken notice of an edit.
async fn noticed(bed: &Bed) -> Value {
    let before = bed.config_health().await;
    eventually("a reload", async || {
        bed.advance(1).await;
        bed.config_health().await != before
    })
    .await;
    bed.config_health().await
}

/// The detail of each `config_reloaded` record.
async fn reloads(bed: &Bed) -> Vec<Value> {
    let records = bed.events("config_reloaded").await.into_iter();
    records
        .map(|mut record| record["body"]["detail"].take())
        .collect()
}
