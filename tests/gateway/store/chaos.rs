//! The real binary under load, while nodes, the store and the upstream keep dying.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use lango::clock::{Clock, after};
use serde_json::{Value, json};

use crate::harness::{Bed, Client, Node, OwnServer, Reply, Store, eventually, lango, phone};

/// Defaults under which a node that did not insist on its own would lose commits and read stale balances.
const CARELESS: [&str; 3] = [
    "synchronous_commit=off",
    "wal_writer_delay=10s",
    "default_transaction_isolation=repeatable read",
];
const CALLERS: usize = 8;
/// Four payments of 10 to 13 KES race for each payee's budget, which has room for three at most.
const PAYEE_LIMIT: u64 = 35;

fn arguments(n: usize) -> Value {
    json!({ "amount": 10 + n % 4, "to": phone(n / 4), "note": n.to_string(), "idempotency_key": format!("test-key-{n}") })
}

/// Callers that send every payment to two nodes at once, and repeat it until they hear how it stands.
struct Load {
    mandated: Client,
    unmandated: Client,
    ann: Client,
    /// Empty while a node is down.
    bases: RefCell<Vec<String>>,
    next: Cell<usize>,
    is_over: Cell<bool>,
    /// The payment's number, with each id and state that a caller was told.
    heard: RefCell<Vec<(usize, String, String)>>,
    approved: RefCell<Vec<String>>,
    over_budget: Cell<usize>,
    unavailable: Cell<usize>,
}

impl Load {
    async fn post(&self, client: &Client, node: usize, path: &str, body: &Value) -> Option<Reply> {
        let base = self
            .bases
            .borrow()
            .iter()
            .cycle()
            .nth(node)
            .filter(|base| !base.is_empty())?
            .clone();
        let request = client
            .http
            .post(base + path)
            .header("accept", "application/json, text/event-stream");
        let response = request
            .bearer_auth(&client.token)
            .json(body)
            .send()
            .await
            .ok()?;
        Some(Reply {
            status: response.status(),
            headers: response.headers().clone(),
            body: response.json().await.ok()?,
        })
    }

    /// Whether the node gave an answer that needs no repeat.
    async fn pay(&self, n: usize, node: usize) -> bool {
        let agent = if n.is_multiple_of(5) {
            &self.unmandated
        } else {
            &self.mandated
        };
        let params = json!({ "name": "bank_pay", "arguments": arguments(n) });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let Some(reply) = self.post(agent, node, "/mcp", &call).await else {
            return false;
        };
        if reply.status == 402 {
            self.over_budget.update(|count| count + 1);
            return true;
        }
        if reply.state() == "blocked" {
            self.unavailable
                .update(|count| count + usize::from(reply.codes() == ["LEDGER_UNAVAILABLE"]));
            return false;
        }
        self.heard
            .borrow_mut()
            .push((n, reply.id().to_owned(), reply.state().to_owned()));
        if reply.state() == "held" {
            let vote = self
                .post(
                    &self.ann,
                    node + 1,
                    &format!("/api/holds/{}/approve", reply.id()),
                    &json!({}),
                )
                .await;
            self.approved.borrow_mut().extend(
                vote.filter(|it| it.status == 200)
                    .map(|_| reply.id().to_owned()),
            );
        }
        true
    }

    async fn run(&self) {
        while !self.is_over.get() {
            let n = self.next.replace(self.next.get() + 1);
            while tokio::join!(self.pay(n, n), self.pay(n, n + 1)) == (false, false) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }

    async fn until_more_are_paid(&self, bed: &Bed) {
        let before = bed.bank.executions();
        eventually("more payments", async || {
            bed.bank.executions() >= before + 10
        })
        .await;
    }

    async fn until_all_are_refused(&self) {
        let before = self.unavailable.get();
        eventually("refusals", async || {
            self.unavailable.get() >= before + 8 * CALLERS
        })
        .await;
    }

    async fn kill_and_restart(&self, nodes: &mut [Node], node: usize) {
        self.bases.borrow_mut()[node].clear();
        nodes[node].process.take().unwrap().kill().await;
        nodes[node].spawn().await;
        self.bases.borrow_mut()[node].clone_from(&nodes[node].base);
    }
}

async fn survive(mut bed: Bed, count: usize, mut server: Option<OwnServer>) {
    bed.clock = Clock::default();
    bed.setup.daily_limit = "900,000 KES";
    bed.edit_profile(&[(
        "\"max_payments_per_minute\": 60",
        "\"max_payments_per_minute\": 60000",
    )]);
    bed.setup.tables = format!(
        "[[budgets]]\nname = \"payee\"\nper = \"payee\"\nwindow = \"total\"\nlimit = \"{PAYEE_LIMIT} KES\"\n\
         [[budgets]]\nname = \"ever\"\nper = \"all\"\nwindow = \"total\"\nlimit = \"900,000 KES\""
    );
    bed.start().await;
    let (mandated, unmandated, ann) = (
        bed.mandated("agent").await,
        bed.agent("other"),
        bed.person("ann"),
    );
    bed.stop().await;
    let mut nodes: Vec<Node> = (0..count).map(|_| bed.node()).collect();
    nodes[0].edit_config(
        "profile =",
        &format!("data = {:?}\nprofile =", bed.dir().join("data")),
    );
    join_all(nodes.iter_mut().map(Node::spawn)).await;
    let load = Load {
        mandated,
        unmandated,
        ann,
        bases: RefCell::new(nodes.iter().map(|node| node.base.clone()).collect()),
        next: Cell::new(0),
        is_over: Cell::new(false),
        heard: RefCell::default(),
        approved: RefCell::default(),
        over_budget: Cell::new(0),
        unavailable: Cell::new(0),
    };

    let faults = async {
        for _ in 0..std::env::var("LANGO_CHAOS_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap())
        {
            load.until_more_are_paid(&bed).await;
            bed.store.set_writable(false);
            load.until_all_are_refused().await;
            let paid = bed.bank.executions();
            load.until_all_are_refused().await;
            assert_eq!(
                bed.bank.executions(),
                paid,
                "something was forwarded while the store was down"
            );
            bed.store.set_writable(true);
            load.until_more_are_paid(&bed).await;

            if let Some(server) = &mut server {
                server.crash().await;
                load.until_all_are_refused().await;
                server.resume(&CARELESS).await;
                load.until_more_are_paid(&bed).await;
            }

            bed.bank.stop().await;
            let asked = load.next.get();
            eventually("calls without an upstream", async || {
                load.next.get() >= asked + CALLERS
            })
            .await;
            bed.bank.resume();
            for node in (0..count).cycle().take(4) {
                load.kill_and_restart(&mut nodes, node).await;
                load.until_more_are_paid(&bed).await;
            }
        }
        load.is_over.set(true);
    };
    tokio::join!(faults, join_all((0..CALLERS).map(|_| load.run())));
    for node in &mut nodes {
        node.process.take().unwrap().kill().await;
        lango(node.dir(), &["audit", "verify"], &[]).await.ok();
    }
    // Past every lease.
    bed.clock = Clock::stopped_at(after(bed.clock.now(), Duration::from_secs(600)));
    bed.start().await;
    check(&bed, &load).await;
}

async fn check(bed: &Bed, load: &Load) {
    let open = "SELECT state FROM calls WHERE state IN ('dispatched', 'queued')";
    eventually("every call's end", async || bed.store.sql(open).is_empty()).await;
    let calls: Vec<Value> = bed
        .store
        .plain_sql("SELECT body FROM calls")
        .iter()
        .map(|it| it.parse().unwrap())
        .collect();
    let number = |arguments: &Value| {
        arguments["note"]
            .as_str()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let by_number: BTreeMap<usize, &Value> = calls
        .iter()
        .map(|it| (number(&it["intent"]["arguments"]), it))
        .collect();
    assert_eq!(by_number.len(), calls.len(), "one key made two calls");

    let (mut executions, mut paid) = (
        BTreeMap::<usize, usize>::new(),
        BTreeMap::<usize, u64>::new(),
    );
    for executed in bed.bank.calls_of("pay") {
        *executions.entry(number(&executed)).or_default() += 1;
        *paid.entry(number(&executed) / 4).or_default() += executed["amount"].as_u64().unwrap();
    }
    assert!(
        executions
            .iter()
            .all(|(n, times)| *times == 1 && by_number.contains_key(n)),
        "paid twice, or unrecorded"
    );
    assert!(
        paid.values().all(|sum| *sum <= PAYEE_LIMIT) && load.over_budget.get() > 0,
        "overspent, or never tried to"
    );

    let mut kept = 0;
    for (n, call) in &by_number {
        match (call["state"].as_str().unwrap(), executions.contains_key(n)) {
            ("succeeded", true) | ("unknown", _) | ("held", false) => kept += 10 + n % 4,
            ("failed", false) => {}
            other => panic!("payment {n} ended as {other:?}"),
        }
    }
    assert_eq!(
        bed.spent("ever").await.replace(',', ""),
        format!("{kept} KES")
    );

    let audit = bed.audit().await;
    let mut bodies = BTreeMap::<&str, Vec<&Value>>::new();
    for body in audit.iter().map(|record| &record["body"]) {
        bodies
            .entry(body["call"]["id"].as_str().unwrap_or_default())
            .or_default()
            .push(body);
    }
    let records = |id: &str, events: &[&str], state: &str| {
        bodies[id]
            .iter()
            .filter(|it| it["state"] == state && events.iter().any(|event| it["event"] == *event))
            .count()
    };
    for (n, id, state) in load.heard.borrow().iter() {
        assert_eq!(
            by_number[n]["intent"]["id"], **id,
            "an acknowledged call was lost"
        );
        let recorded = records(id, &["held", "voted", "dispatched", "outcome"], state);
        let is_final = ["succeeded", "failed"].contains(&state.as_str());
        assert!(
            recorded >= 1 && (!is_final || (recorded == 1 && by_number[n]["state"] == **state)),
            "{id} {state}"
        );
    }
    assert!(
        load.approved
            .borrow()
            .iter()
            .all(|id| records(id, &["voted"], "queued") == 1),
        "a vote was lost"
    );
    bed.lango(&["audit", "verify"]).await.ok();

    let mut ends = BTreeMap::<&str, usize>::new();
    calls
        .iter()
        .for_each(|call| *ends.entry(call["state"].as_str().unwrap()).or_default() += 1);
    println!(
        "{} keys, {} executions, {} audit records: {ends:?}",
        load.next.get(),
        executions.len(),
        audit.len()
    );
}

#[tokio::test]
async fn one_node_on_sqlite_keeps_every_promise() {
    survive(Bed::on(Store::sqlite), 1, None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_nodes_on_postgresql_keep_every_promise() {
    let server = OwnServer::start(&CARELESS).await;
    survive(Bed::on(|dir| Store::on(&server.url, dir)), 2, Some(server)).await;
}
