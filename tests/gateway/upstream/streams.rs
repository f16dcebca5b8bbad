//! What a Streamable HTTP upstream may do between a tool call and its answer.

use serde_json::json;

use crate::harness::{Bed, eventually};

#[tokio::test]
async fn an_answer_is_fetched_from_a_stream_that_its_server_closed_early() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay_noting("a", 10, 1, "resumed").await;
    assert_eq!((paid.state(), bed.bank.executions()), ("succeeded", 1));
}

#[tokio::test]
async fn a_servers_ping_is_answered_during_a_call_and_its_other_requests_are_refused() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay_noting("a", 10, 1, "asks back").await;
    assert_eq!(paid.state(), "succeeded");
    let responses = bed.bank.books().responses.clone();
    assert_eq!(
        json!([
            responses[0]["id"],
            responses[0]["result"],
            responses[1]["error"]["code"]
        ]),
        json!(["ping", {}, -32601])
    );
}

#[tokio::test]
async fn an_answer_to_another_request_is_not_taken_for_the_outcome() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay_noting("a", 10, 1, "another id").await;
    assert_eq!((paid.state(), bed.bank.executions()), ("unknown", 1));
}

#[tokio::test]
async fn a_server_that_answers_twice_on_one_stream_gets_no_more_payments() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay_noting("a", 10, 1, "answered twice").await;
    assert_eq!(paid.state(), "succeeded");
    eventually("a freeze", async || !bed.events("frozen").await.is_empty()).await;
    assert_ne!(agent.pay("b", 20, 2).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_payment_whose_server_goes_away_before_its_stream_is_resumed_is_unknown() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let payer = agent.clone();
    let paying = tokio::spawn(async move { payer.pay_noting("a", 10, 1, "cut off").await });
    eventually("a resumption", async || bed.bank.books().resumptions > 0).await;
    bed.bank.stop().await;
    assert_eq!(paying.await.unwrap().state(), "unknown");
    bed.bank.resume();
    let again = agent.pay_noting("a", 10, 1, "cut off").await;
    assert_eq!((again.state(), bed.bank.executions()), ("unknown", 1));
}

#[tokio::test]
async fn an_error_that_names_no_request_is_the_answer_to_its_post() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let paid = agent.pay_noting("a", 10, 1, "no id").await;
    assert_eq!(paid.state(), "unknown");
    assert!(paid.text().contains("unreadable"), "{}", paid.text());
}
