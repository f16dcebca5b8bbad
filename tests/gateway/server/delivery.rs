//! Channels wait when they are told to, and never give a message up in silence.

use serde_json::json;

use super::notifications::webhook;
use crate::harness::{Bed, Receiver, eventually};
use crate::pipeline::telemetry::until_metrics;

const DOWN: &str = r#"lango_channel_up{channel="ops"} 0"#;
const LOST: &str = r#"lango_lost_notifications{channel="ops"} 1"#;
const UP: &str = r#"lango_channel_up{channel="ops"} 1"#;

async fn answering(status: u16, retry_after: Option<&str>) -> Receiver {
    let receiver = Receiver::start().await;
    receiver.answer(status, retry_after);
    receiver
}

/// Moves the clock, and counts the requests after a round trip to the store.
async fn requests_after(bed: &Bed, receiver: &Receiver, seconds: u64) -> usize {
    bed.advance(seconds).await;
    bed.bearer("").get("/readyz").await;
    receiver.at_least(0).await.len()
}

#[tokio::test]
async fn retry_after_pauses_the_whole_channel_across_restarts_and_for_an_hour_at_most() {
    for (header, wait) in [
        ("600", 600),
        ("Mon, 01 Jun 2026 09:05:00 GMT", 300),
        ("18446744073709551615", 3600),
    ] {
        let receiver = answering(429, Some(header)).await;
        let mut bed = Bed::with(|bed| bed.setup.tables = webhook(&receiver)).await;
        bed.agent("agent").pay("a", 100, 1).await;
        bed.advance(0).await;
        until_metrics(&bed, &[DOWN]).await;
        receiver.answer(200, None);
        bed.agent("agent").pay("b", 100, 2).await;
        bed.start().await;
        assert_eq!(requests_after(&bed, &receiver, wait - 1).await, 1);
        bed.advance(1).await;
        assert_eq!(receiver.at_least(3).await.len(), 3);
        until_metrics(&bed, &[UP, r#"lango_lost_notifications{channel="ops"} 0"#]).await;
    }
}

#[tokio::test]
async fn a_message_that_is_given_up_shows_in_the_log_the_console_the_metrics_and_other_channels() {
    let (gone, other) = (answering(410, None).await, answering(200, None).await);
    let bed = Bed::with(|bed| {
        bed.setup.tables = format!("{}[notify.team]\nslack = \"{}\"", webhook(&gone), other.url);
    })
    .await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.advance(0).await;
    until_metrics(&bed, &[DOWN, LOST]).await;
    assert_eq!(requests_after(&bed, &gone, 3600).await, 1);

    let told = other.at_least(2).await;
    assert!(
        told.iter()
            .any(|(_, body)| body.contains("is losing notifications"))
    );
    let detail = &bed.events("notification_lost").await[0]["body"]["detail"];
    assert_eq!(
        detail,
        &json!({ "channel": "ops", "type": "held", "call": held.id(), "cause": "the receiver answered 410 Gone" })
    );

    gone.answer(200, None);
    let mut ann = bed.first_person("ann").await;
    bed.agent("agent").pay("b", 100, 2).await;
    bed.advance(0).await;
    until_metrics(&bed, &[UP, LOST]).await;
    let page = ann.open("/console").await;
    page.says("1 notification never reached")
        .says("It works again");
    bed.advance(23 * 3600).await;
    until_metrics(&bed, &[r#"lango_lost_notifications{channel="ops"} 0"#]).await;
}

/// A gateway whose first attempt to tell `ops` of a hold has failed.
async fn failing(tables: String) -> Bed {
    let bed = Bed::with(|bed| {
        bed.setup.top = "hold_expiry = \"30d\"".to_owned();
        bed.setup.tables = tables;
    })
    .await;
    bed.agent("agent").pay("a", 100, 1).await;
    bed.advance(0).await;
    until_metrics(&bed, &[DOWN]).await;
    bed
}

#[tokio::test]
async fn a_refusal_is_final_at_slack_and_is_tried_eight_times_at_a_webhook() {
    let slack = answering(404, None).await;
    let bed = failing(format!("[notify.ops]\nslack = \"{}\"", slack.url)).await;
    until_metrics(&bed, &[LOST]).await;
    assert_eq!(requests_after(&bed, &slack, 3600).await, 1);

    let receiver = answering(404, None).await;
    let bed = failing(webhook(&receiver)).await;
    for refusals in 2..=8 {
        bed.advance(3600).await;
        let recorded = format!("SELECT id FROM outbox WHERE body LIKE '%\"refusals\":{refusals}%'");
        eventually("the refusal", async || !bed.store.sql(&recorded).is_empty()).await;
    }
    until_metrics(&bed, &[LOST]).await;
    assert_eq!(requests_after(&bed, &receiver, 3600).await, 8);
}

#[tokio::test]
async fn an_outage_is_waited_out_for_three_days() {
    let receiver = answering(503, None).await;
    let bed = failing(webhook(&receiver)).await;
    for attempts in 2..=11 {
        bed.advance(7 * 3600).await;
        receiver.at_least(attempts).await;
    }
    assert!(bed.events("notification_lost").await.is_empty());
    bed.advance(2 * 3600).await;
    until_metrics(&bed, &[LOST]).await;
}

#[tokio::test]
async fn two_broken_channels_report_each_other_once() {
    let receiver = answering(410, None).await;
    let bed = failing(webhook(&receiver) + &webhook(&receiver).replace(".ops]", ".spare]")).await;
    let lost =
        ["ops", "spare"].map(|name| format!("lango_lost_notifications{{channel=\"{name}\"}} 2"));
    until_metrics(&bed, &[&lost[0], &lost[1]]).await;
    assert_eq!(requests_after(&bed, &receiver, 60).await, 4);
}
