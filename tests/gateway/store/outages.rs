//! A store that cannot be written: nothing is forwarded, and nothing that is known is dropped.

use futures_util::future::join;

use crate::harness::{Bed, Store, eventually};

#[tokio::test]
async fn nothing_is_forwarded_while_the_ledger_cannot_be_written() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let (in_flight, ()) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        bed.store.set_writable(false);
        bed.bank.release();
    });
    assert_eq!(in_flight.state(), "dispatched");

    let (payment, read) = tokio::join!(agent.pay("b", 100, 2), agent.read());
    assert_eq!(
        [payment.codes(), read.codes()],
        [["LEDGER_UNAVAILABLE"], ["LEDGER_UNAVAILABLE"]]
    );
    assert_eq!((bed.bank.executions(), bed.bank.reads()), (1, 0));
    assert_eq!(bed.bearer("").get("/readyz").await.status, 503);

    bed.store.set_writable(true);
    eventually("readiness", async || {
        bed.bearer("").get("/readyz").await.status == 200
    })
    .await;
    bed.until_state(in_flight.id(), "succeeded").await;
    assert_eq!(
        (agent.pay("b", 100, 2).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn payments_refused_while_the_store_is_down_are_counted_in_the_log_once_it_returns() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    bed.store.set_writable(false);
    for n in 0..7 {
        assert_eq!(
            agent.pay(&n.to_string(), 10, n).await.codes(),
            ["LEDGER_UNAVAILABLE"]
        );
    }
    bed.store.set_writable(true);
    eventually("readiness", async || {
        bed.bearer("").get("/readyz").await.status == 200
    })
    .await;
    eventually("the first count", async || {
        !bed.events("turned_away").await.is_empty()
    })
    .await;
    bed.stop().await;
    assert_eq!(
        (counted_as_unavailable(&bed).await, bed.bank.executions()),
        (7, 0)
    );
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn refusals_during_an_outage_are_counted_even_if_the_gateway_is_stopped_before_it_ends() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    bed.store.set_writable(false);
    for n in 0..3 {
        assert_eq!(
            agent.pay(&n.to_string(), 10, n).await.codes(),
            ["LEDGER_UNAVAILABLE"]
        );
    }
    bed.gateway.take().unwrap().stop().await.unwrap_err();
    bed.store.set_writable(true);
    for _ in 0..2 {
        bed.start().await;
        assert_eq!(
            (counted_as_unavailable(&bed).await, bed.bank.executions()),
            (3, 0)
        );
    }
}

async fn counted_as_unavailable(bed: &Bed) -> u64 {
    let records = bed.events("turned_away").await;
    let details = records.iter().map(|record| &record["body"]["detail"]);
    details
        .filter(|detail| detail["cause"] == "LEDGER_UNAVAILABLE")
        .map(|detail| detail["count"].as_u64().unwrap())
        .sum()
}

#[tokio::test]
async fn a_stop_waits_for_the_store_to_take_an_outcome() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let (in_flight, ()) = tokio::join!(agent.pay_noting("a", 100, 1, "slow"), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        bed.store.set_writable(false);
        bed.bank.release();
    });
    let gateway = bed.gateway.take().unwrap();
    let mend = async {
        eventually("the stop", async || {
            agent
                .http
                .get(format!("{}/healthz", agent.base))
                .send()
                .await
                .is_err()
        })
        .await;
        bed.store.set_writable(true);
    };
    join(gateway.stop(), mend).await.0.unwrap();
    bed.start().await;
    assert_eq!(
        (
            bed.state_of(in_flight.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_full_disk_under_sqlite_is_down_until_it_takes_a_write_and_a_stop_waits_for_it() {
    let mut bed = Bed::on(Store::sqlite);
    bed.spawn_after("trap '' XFSZ").await;
    let (agent, mut process) = (bed.mandated("agent").await, bed.process.take().unwrap());
    let fill = || {
        process.limit_file_size(
            bed.dir()
                .join("data/lango.db-wal")
                .metadata()
                .unwrap()
                .len(),
        )
    };
    let status = async || agent.get("/readyz").await.status;

    fill();
    assert_eq!(agent.pay("a", 100, 1).await.codes(), ["LEDGER_UNAVAILABLE"]);
    // There is nothing to wait for: the store is tried four times a second, and must not pass for mended.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(
        (status().await.as_u16(), agent.read().await.codes()),
        (503, vec!["LEDGER_UNAVAILABLE"])
    );
    process.limit_file_size(rlimit::INFINITY);
    eventually("readiness", async || status().await == 200).await;
    assert_eq!(
        (agent.pay("a", 100, 1).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );

    fill();
    assert_eq!(agent.read().await.state(), "succeeded");
    eventually("the failure", async || status().await == 503).await;
    process.terminate().await;
    eventually("the stop", async || {
        agent
            .http
            .get(format!("{}/healthz", agent.base))
            .send()
            .await
            .is_err()
    })
    .await;
    process.limit_file_size(rlimit::INFINITY);
    process.exit().await;
    assert_eq!(bed.events("read").await.len(), 1);
}
