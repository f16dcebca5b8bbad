//! What survives `kill -9`, and what SIGTERM finishes.

use std::time::Duration;

use futures_util::future::join_all;
use lango::clock::{Clock, after};
use serde_json::json;

use crate::harness::{Bed, Store, eventually, phone};

async fn spawned(daily_limit: &'static str) -> Bed {
    let mut bed = Bed::new();
    bed.setup.daily_limit = daily_limit;
    bed.edit_profile(&[(
        "\"max_payments_per_minute\": 60",
        "\"max_payments_per_minute\": 600",
    )]);
    // These run on the system clock, and must not depend on the time of day.
    bed.setup.tables =
        "[[budgets]]\nname = \"ever\"\nper = \"all\"\nwindow = \"total\"\nlimit = \"900,000 KES\""
            .to_owned();
    bed.spawn(&[]).await;
    bed
}

async fn kill_and_restart(bed: &mut Bed) {
    bed.process.take().unwrap().kill().await;
    bed.spawn(&[]).await;
}

#[tokio::test]
async fn a_hold_and_its_first_vote_survive_a_kill() {
    let mut bed = spawned("900,000 KES").await;
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    bed.lango_as(&bed.person("ann"), &["holds", "approve", held.id()])
        .await
        .fails_with("needs another person");
    kill_and_restart(&mut bed).await;

    bed.lango_as(&bed.person("ann"), &["holds", "approve", held.id()])
        .await
        .fails_with("ALREADY_VOTED");
    assert_eq!(bed.bank.executions(), 0);
    bed.lango_as(&bed.person("bob"), &["holds", "approve", held.id()])
        .await
        .ok();
    assert_eq!(
        bed.agent("agent").pay("a", 150_000, 1).await.result()["structuredContent"]["reference"],
        "R1"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn payments_in_flight_at_a_kill_become_unknown_and_the_log_verifies() {
    let mut bed = spawned("900,000 KES").await;
    let agent = bed.mandated("agent").await;
    let note = |n: usize| {
        if n.is_multiple_of(2) {
            "slow"
        } else {
            "ordinary"
        }
    };
    let requests = (0..200).map(|n| {
        let arguments = json!({ "amount": 10, "to": phone(n), "note": note(n), "idempotency_key": format!("test-key-{n}") });
        let body = json!({ "jsonrpc": "2.0", "id": n, "method": "tools/call", "params": { "name": "bank_pay", "arguments": arguments } });
        agent.mcp(body.to_string()).bearer_auth(&agent.token).send()
    });
    let flood = tokio::spawn(join_all(requests));
    eventually("payments in flight", async || bed.bank.executions() >= 100).await;
    kill_and_restart(&mut bed).await;
    flood.await.unwrap();
    bed.bank.release();
    if bed.store.is_postgres() {
        // For all that this node knows, another is waiting for their answers until their leases end.
        assert!(
            bed.store
                .sql("SELECT state FROM calls WHERE state = 'unknown'")
                .is_empty()
        );
        bed.clock = Clock::stopped_at(after(bed.clock.now(), Duration::from_secs(600)));
        bed.start().await;
    }

    let agent = bed.agent("agent");
    let retried =
        join_all((0..200).map(async |n| agent.pay_noting(&n.to_string(), 10, n, note(n)).await))
            .await;
    let executed: Vec<_> = bed
        .bank
        .books()
        .executed
        .iter()
        .map(|call| call["arguments"]["to"].clone())
        .collect();
    for (n, reply) in retried.iter().enumerate() {
        let times = executed.iter().filter(|to| **to == phone(n)).count();
        assert!(
            matches!(
                (reply.state(), times),
                ("succeeded", 1) | ("unknown", 0 | 1)
            ),
            "{} after {times}",
            reply.state()
        );
    }
    assert!(retried.iter().any(|reply| reply.state() == "unknown"));
    assert_eq!(bed.spent("ever").await, "2,000 KES");
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn sigterm_finishes_the_calls_in_flight() {
    let mut bed = spawned("1,000 KES").await;
    let agent = bed.mandated("agent").await;
    let mut process = bed.process.take().unwrap();
    let (reply, ()) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        process.terminate().await;
        let address = agent.base.trim_start_matches("http://");
        eventually("the port closing", async || {
            tokio::net::TcpStream::connect(address).await.is_err()
        })
        .await;
        bed.bank.release();
    });
    assert_eq!(reply.state(), "succeeded");
    assert!(
        tokio::time::timeout(Duration::from_secs(50), process.exit())
            .await
            .unwrap()
            .success()
    );

    bed.spawn(&[]).await;
    assert_eq!(
        (
            bed.state_of(reply.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_second_gateway_on_one_sqlite_file_refuses_to_start_and_disturbs_nothing() {
    let mut bed = Bed::on(Store::sqlite);
    bed.spawn(&[]).await;
    let agent = bed.mandated("agent").await;
    let (reply, ()) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        bed.lango(&["serve"])
            .await
            .fails_with("another Lango is already using");
        assert_eq!(
            agent.pay_noting("a", 100, 1, "slow").await.state(),
            "dispatched"
        );
        bed.bank.release();
    });
    assert_eq!(reply.state(), "succeeded");
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_untouched() {
    let mut bed = Bed::started().await;
    bed.stop().await;
    let is_postgres = bed.store.is_postgres();
    bed.store.sql(if is_postgres {
        "UPDATE store_format SET version = 99"
    } else {
        "PRAGMA user_version = 99"
    });
    // `xmin` changes whenever a row is written.
    let contents = || match is_postgres {
        true => bed
            .store
            .sql("SELECT xmin::text FROM store_format UNION ALL SELECT hash::text FROM audit")
            .concat()
            .into(),
        false => std::fs::read(bed.dir().join("data/lango.db")).unwrap(),
    };
    let before = contents();
    for command in [
        &["serve"][..],
        &["audit", "export"],
        &["store", "backup", "kept"],
    ] {
        bed.lango(command).await.fails_with("newer Lango");
    }
    assert!(contents() == before && !bed.dir().join("kept").exists());
}
