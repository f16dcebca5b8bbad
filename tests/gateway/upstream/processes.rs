//! Upstreams over stdio: their environment, their restarts and their end.

use serde_json::json;

use crate::harness::{Bed, eventually, is_running};

/// The sandbox behind a script that is noisy, starts a helper which ignores its input closing,
/// and leaves a record of its environment and both process ids.
async fn scripted(env: &[(&str, &str)]) -> Bed {
    let mut bed = Bed::new();
    let record = "env > environment\nsleep 600 &\necho $$ $! > pids";
    bed.write_script(
        "server.sh",
        &format!(
            "{record}\necho 'a banner'\nyes noise | head -c 200000 >&2\nexec \"$LANGO\" sandbox"
        ),
    );
    bed.setup.tables =
        "[upstreams.box]\nmanifest = \"sandbox\"\ncommand = [\"./server.sh\"]\nenv = { GIVEN = \"a-${WANTED}\" }"
            .to_owned();
    bed.spawn(&[env, &[("WANTED", "b")]].concat()).await;
    bed
}

fn pids(bed: &Bed) -> Vec<String> {
    std::fs::read_to_string(bed.dir().join("pids"))
        .unwrap()
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

async fn until_gone(pids: &[String]) {
    for pid in pids {
        eventually("the process ending", async || !is_running(pid).await).await;
    }
}

#[tokio::test]
async fn a_child_sees_only_path_and_what_it_was_given() {
    let bed = scripted(&[("UNRELATED_SECRET", "x")]).await;
    assert_eq!(
        bed.agent("agent")
            .call("box_balance", json!({}))
            .await
            .state(),
        "succeeded"
    );
    let environment = std::fs::read_to_string(bed.dir().join("environment")).unwrap();
    let set_by_the_shell = ["PWD=", "SHLVL=", "_=", "OLDPWD="];
    let mut given: Vec<&str> = environment
        .lines()
        .filter(|line| !set_by_the_shell.iter().any(|it| line.starts_with(it)))
        .collect();
    given.sort_unstable();
    assert_eq!(
        given,
        [
            "GIVEN=a-b",
            &format!("PATH={}", std::env::var("PATH").unwrap())
        ]
    );
}

#[tokio::test]
async fn no_process_outlives_the_gateway_however_it_ends() {
    for is_killed in [false, true] {
        let mut bed = scripted(&[]).await;
        let (pids, mut process) = (pids(&bed), bed.process.take().unwrap());
        assert!(is_running(&pids[0]).await && is_running(&pids[1]).await);
        if is_killed {
            process.kill().await;
        } else {
            process.terminate().await;
            assert!(process.exit().await.success());
        }
        until_gone(&pids).await;
    }
}

#[tokio::test]
async fn a_child_that_dies_in_a_payment_leaves_it_unknown_and_is_replaced() {
    let bed = scripted(&[]).await;
    let (agent, first) = (bed.mandated("agent").await, pids(&bed));
    let balance = async || {
        agent
            .call("box_balance", json!({ "wallet": "+254712345678" }))
            .await
            .result()["structuredContent"]["balance"]
            .clone()
    };
    let payment = json!({ "amount": 100, "payee": "0712345678", "simulate": "timeout", "idempotency_key": "in-flight" });
    let (reply, ()) = tokio::join!(agent.call("box_pay", payment.clone()), async {
        eventually("the payment", async || balance().await == "100 KES").await;
        let kill = format!("kill -s KILL {}", first[0]);
        tokio::process::Command::new("sh")
            .args(["-c", &kill])
            .status()
            .await
            .unwrap();
    });
    assert_eq!(
        [reply.state(), agent.call("box_pay", payment).await.state()],
        ["unknown", "unknown"]
    );

    // The new process starts with empty wallets, so a resend would show here.
    assert_eq!(balance().await, "0 KES");
    until_gone(&first).await;
}

/// The sandbox behind a filter that edits each line it writes, as `sed` is told to.
async fn filtered(edit: &str) -> Bed {
    Bed::with(|bed| {
        bed.write_script("server.sh", &format!("tee -a requests | \"$LANGO\" sandbox | while read -r line; do printf '%s\\n' \"$line\" | sed {edit}; done"));
        bed.setup.tables = "[upstreams.box]\nmanifest = \"sandbox\"\ncommand = [\"./server.sh\"]".to_owned();
    })
    .await
}

fn payments_received(bed: &Bed) -> usize {
    std::fs::read_to_string(bed.dir().join("requests"))
        .unwrap()
        .matches(r#""name":"pay""#)
        .count()
}

fn payment(key: &str, amount: u32) -> serde_json::Value {
    json!({ "amount": amount, "payee": "0712345678", "idempotency_key": key })
}

#[tokio::test]
async fn a_server_that_answers_twice_is_quarantined_before_any_money_moves() {
    let bed = filtered("p").await;
    let refused = bed
        .mandated("agent")
        .await
        .call("box_pay", payment("first-key", 10))
        .await;
    assert_eq!((refused.state(), payments_received(&bed)), ("blocked", 0));
    let report = bed.person("ann").get("/api/upstreams").await.body;
    assert!(
        report[1]["problem"]
            .as_str()
            .unwrap()
            .starts_with("quarantined"),
        "{report}"
    );
}

#[tokio::test]
async fn a_server_that_answers_a_payment_twice_stays_frozen_until_a_person_says_otherwise() {
    let mut bed = filtered("/SBX-/p").await;
    bed.mandated("agent")
        .await
        .call("box_pay", payment("first-key", 10))
        .await;
    let ann = bed.person("ann");
    eventually("the freeze", async || {
        ann.get("/api/freezes").await.body[0]["target"]["upstream"] == "box"
    })
    .await;

    bed.start().await;
    assert_eq!(
        bed.agent("agent")
            .call("box_pay", payment("second-key", 20))
            .await
            .codes(),
        ["FROZEN"]
    );
    assert_eq!(payments_received(&bed), 1);
}

#[tokio::test]
async fn a_failed_listing_does_not_kill_a_payment_in_flight() {
    let mut bed = Bed::new();
    bed.write_script("server.sh", include_str!("../fixtures/fickle-server.sh"));
    bed.setup.tables =
        "[upstreams.box]\ncommand = [\"./server.sh\"]\nmanifest = \"box.toml\"".to_owned();
    bed.write(
        "box.toml",
        "[tools.pay]\neffect = \"write\"\nmoves_money = false",
    );
    bed.start().await;
    bed.grant(json!({ "tools": ["box_pay"] })).await;
    let agent = bed.agent("agent");
    let (paid, ()) = tokio::join!(
        agent.call("box_pay", json!({ "idempotency_key": "the-only-key" })),
        async {
            eventually("the listing to fail", async || {
                agent.get("/readyz").await.body["upstreams"]["box"] == "down"
            })
            .await;
            bed.write("finish", "");
        }
    );
    assert_eq!(paid.state(), "succeeded");
}

#[tokio::test]
async fn a_freeze_stops_a_payment_that_is_still_waiting_for_its_upstream() {
    let mut bed = filtered("''").await;
    bed.write_script(
        "server.sh",
        "until [ -e go ]; do sleep 0.05; done\ntee -a requests | \"$LANGO\" sandbox",
    );
    bed.start_unready().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let (stopped, ()) = tokio::join!(agent.call("box_pay", payment("the-only-key", 10)), async {
        eventually("the admission", async || {
            bed.spent("daily").await == "10 KES"
        })
        .await;
        ann.post("/api/freeze", json!({})).await;
        bed.write("go", "");
    });
    assert!(
        stopped.state() == "failed" && stopped.text().contains("frozen"),
        "{}",
        stopped.text()
    );
    assert_eq!(
        (payments_received(&bed), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
}
