//! A node whose clock disagrees with its store forwards no side effect, and ends nothing early.

use std::time::Duration;

use jiff::SignedDuration;
use lango::clock::Clock;

use crate::harness::{AGENT_SCOPES, Bed, Client, Receiver, Store, eventually};

const DAY: Duration = Duration::from_secs(24 * 3600);
const AHEAD: SignedDuration = SignedDuration::from_mins(11);
const BEHIND: SignedDuration = SignedDuration::from_hours(-24);

/// Its token is good by any of these clocks.
async fn agent(bed: &Bed) -> Client {
    bed.mandated("agent").await;
    bed.bearer(&bed.token("agent", AGENT_SCOPES, bed.clock.now() - 2 * DAY, 900 * DAY))
}

#[tokio::test]
async fn a_clock_that_jumps_pays_no_twin_and_passes_no_budget_until_it_is_put_right() {
    let receiver = Receiver::start().await;
    let bed =
        Bed::with(|bed| bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", receiver.url))
            .await;
    let agent = agent(&bed).await;
    assert_eq!(agent.pay("first", 500, 1).await.state(), "succeeded");
    for error in [AHEAD, BEHIND, -BEHIND] {
        bed.clock.set_error(error);
        assert_eq!(agent.pay("twin", 500, 1).await.codes(), ["CLOCK_WRONG"]);
        bed.advance(1).await;
        let refused = agent.pay("more", 600, 2).await;
        assert!(
            refused.codes() == ["CLOCK_WRONG"] && refused.text().contains("Correct the clock"),
            "{refused:?}"
        );
        assert_eq!(
            agent.pay("first", 500, 1).await.decision()["replayed"],
            true
        );
        assert_eq!(agent.read().await.state(), "succeeded");
        let probe = agent.get("/readyz").await;
        assert_eq!(
            (probe.status.as_u16(), probe.body["clock"].as_str()),
            (503, Some("wrong"))
        );
    }
    assert!(receiver.at_least(1).await[0].1.contains("clock jumped"));

    bed.clock.set_error(SignedDuration::from_secs(5));
    assert_eq!(agent.pay("more", 600, 2).await.status, 402);
    assert_eq!(
        agent.pay("twin", 500, 1).await.codes(),
        ["POSSIBLE_DUPLICATE"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_approved_hold_waits_while_the_clock_is_wrong_even_past_its_expiry() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.clock.set_error(SignedDuration::from_hours(48));
    bed.advance(1).await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    bed.advance(60).await;
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("queued", 0)
    );
    bed.clock.set_error(SignedDuration::ZERO);
    bed.until_state(held.id(), "succeeded").await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_start_behind_the_stores_records_pays_nothing_and_a_long_stop_is_no_alarm() {
    let mut bed = Bed::started().await;
    let token = agent(&bed).await.token;
    assert_eq!(
        bed.bearer(&token).pay("first", 500, 1).await.state(),
        "succeeded"
    );
    bed.stop().await;
    bed.clock.set_error(BEHIND);
    for _ in 0..2 {
        bed.start().await;
        let refused = bed.bearer(&token).pay("more", 600, 2).await;
        assert!(
            refused.codes() == ["CLOCK_WRONG"] && refused.text().contains("accept-clock"),
            "{refused:?}"
        );
    }
    bed.clock.set_error(SignedDuration::ZERO);
    assert_eq!(bed.bearer(&token).pay("more", 600, 2).await.status, 402);

    bed.stop().await;
    bed.clock.advance(20 * DAY);
    bed.start().await;
    assert_eq!(
        (
            bed.bearer(&token).pay("more", 600, 2).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn an_operator_goes_on_after_a_clock_that_once_ran_a_year_ahead() {
    let mut bed = Bed::on(Store::sqlite);
    bed.clock = Clock::default();
    bed.clock.set_error(SignedDuration::from_hours(365 * 24));
    bed.start().await;
    assert_eq!(
        bed.mandated("agent")
            .await
            .pay("early", 10, 1)
            .await
            .state(),
        "succeeded"
    );
    bed.stop().await;
    bed.clock.set_error(SignedDuration::ZERO);
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("later", 20, 2).await.codes(),
        ["CLOCK_WRONG"]
    );
    bed.stop().await;

    bed.lango(&["store", "accept-clock"]).await.ok();
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("early", 10, 1).await.decision()["replayed"],
        true
    );
    assert_eq!(
        (
            bed.agent("agent").pay("later", 20, 2).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
    assert_eq!(
        bed.events("store_changed").await[0]["body"]["detail"]["change"],
        "clock_accepted"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_starts_far_from_postgresqls_clock_pays_nothing_and_hinders_no_other() {
    let mut bed = Bed::on_postgres();
    bed.clock = Clock::default();
    bed.start().await;
    let (agent, held) = (
        agent(&bed).await,
        bed.agent("other").pay("held", 10, 9).await,
    );
    assert_eq!(agent.pay("first", 500, 1).await.state(), "succeeded");
    for (n, error) in [AHEAD, BEHIND, SignedDuration::from_hours(48)]
        .into_iter()
        .enumerate()
    {
        let clock = Clock::default();
        clock.set_error(error);
        let node = bed.node().start(&clock).await;
        node.sweep().await;
        let refused = agent.at(&node).pay("twin", 500, 1).await;
        assert!(
            refused.codes() == ["CLOCK_WRONG"] && refused.text().contains("PostgreSQL's"),
            "{refused:?}"
        );
        assert_eq!(
            agent.at(&node).pay("more", 600, 2).await.codes(),
            ["CLOCK_WRONG"]
        );
        assert_eq!(
            agent.pay(&format!("here-{n}"), 1, 10 + n).await.state(),
            "succeeded"
        );
        clock.set_error(SignedDuration::ZERO);
        eventually("readiness", async || {
            agent.at(&node).get("/readyz").await.status == 200
        })
        .await;
        assert_eq!(agent.at(&node).pay("more", 600, 2).await.status, 402);
        node.gateway.unwrap().stop().await.unwrap();
    }
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("held", 4)
    );
}
