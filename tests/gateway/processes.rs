//! Upstreams over stdio: their environment, their restarts and their end.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Bed, eventually, is_running};

/// The sandbox behind a script that is noisy, starts a helper which ignores its input closing,
/// and leaves a record of its environment and both process ids.
async fn scripted(env: &[(&str, &str)]) -> Bed {
    let mut bed = Bed::new();
    let script = format!(
        "#!/bin/sh\nenv > environment\nsleep 600 &\necho $$ $! > pids\necho 'a banner, not JSON'\n\
         yes noise | head -c 200000 >&2\nexec '{}' sandbox\n",
        env!("CARGO_BIN_EXE_lango")
    );
    std::fs::set_permissions(bed.write("server.sh", script), PermissionsExt::from_mode(0o700)).unwrap();
    bed.setup.tables =
        "[upstreams.box]\nmanifest = \"sandbox\"\ncommand = [\"./server.sh\"]\nenv = { GIVEN = \"a-${WANTED}\" }"
            .to_owned();
    bed.spawn(&[env, &[("WANTED", "b")]].concat()).await;
    bed
}

fn pids(bed: &Bed) -> Vec<String> {
    std::fs::read_to_string(bed.dir().join("pids")).unwrap().split_whitespace().map(str::to_owned).collect()
}

async fn until_gone(pids: &[String]) {
    for pid in pids {
        eventually("the process ending", async || !is_running(pid).await).await;
    }
}

#[tokio::test]
async fn a_child_sees_only_path_and_what_it_was_given() {
    let bed = scripted(&[("UNRELATED_SECRET", "x")]).await;
    assert_eq!(bed.agent("agent").call("box_balance", json!({})).await.state(), "succeeded");
    let environment = std::fs::read_to_string(bed.dir().join("environment")).unwrap();
    let set_by_the_shell = ["PWD=", "SHLVL=", "_=", "OLDPWD="];
    let mut given: Vec<&str> =
        environment.lines().filter(|line| !set_by_the_shell.iter().any(|it| line.starts_with(it))).collect();
    given.sort_unstable();
    assert_eq!(given, ["GIVEN=a-b", &format!("PATH={}", std::env::var("PATH").unwrap())]);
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
        agent.call("box_balance", json!({ "wallet": "+254712345678" })).await.result()["structuredContent"]["balance"]
            .clone()
    };
    let payment =
        json!({ "amount": 100, "payee": "0712345678", "simulate": "timeout", "idempotency_key": "in-flight" });
    let (reply, ()) = tokio::join!(agent.call("box_pay", payment.clone()), async {
        eventually("the payment", async || balance().await == "100 KES").await;
        let kill = format!("kill -s KILL {}", first[0]);
        tokio::process::Command::new("sh").args(["-c", &kill]).status().await.unwrap();
    });
    assert_eq!([reply.state(), agent.call("box_pay", payment).await.state()], ["unknown", "unknown"]);

    // The new process starts with empty wallets, so a resend would show here.
    assert_eq!(balance().await, "0 KES");
    until_gone(&first).await;
}
