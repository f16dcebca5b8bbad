//! Spending never passes a budget, and running out is a real HTTP 402.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Bed, eventually, phone};

fn budget(name: &str, per: &str, window: &str, limit: &str, more: &str) -> String {
    format!(
        "[[budgets]]\nname = \"{name}\"\nper = \"{per}\"\nwindow = \"{window}\"\nlimit = \"{limit}\"\n{more}\n"
    )
}

#[tokio::test]
async fn fifty_payments_at_once_spend_exactly_the_budget() {
    let bed = Bed::started().await;
    let agent = bed.mandated("new").await;
    let refused = std::cell::Cell::new(0);
    let pay = async |n: usize| {
        let status = agent
            .pay_noting(&n.to_string(), 100, n, "slow")
            .await
            .status;
        refused.set(refused.get() + usize::from(status == 402));
    };
    tokio::join!(join_all((0..50).map(pay)), async {
        eventually("every call decided", async || {
            refused.get() + bed.bank.executions() == 50
        })
        .await;
        bed.bank.release();
    });
    assert_eq!((bed.bank.executions(), refused.get()), (10, 40));
    assert_eq!(bed.spent("daily").await, "1,000 KES");
}

#[tokio::test]
async fn a_daily_budget_resets_at_local_midnight() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("all", 1000, 1).await.state(), "succeeded");

    bed.advance(12 * 3600 - 1).await;
    assert_eq!(bed.clock.now().to_string(), "2026-06-01T20:59:59Z");
    let refused = agent.pay("more", 1, 2).await;
    assert_eq!(
        (
            refused.status.as_u16(),
            &refused.body["id"],
            &refused.body["error"]["code"]
        ),
        (402, &json!(7), &json!(-31402))
    );
    let data = &refused.body["error"]["data"];
    let told = ["code", "budget", "limit", "remaining", "resets_at"]
        .map(|name| data[name].as_str().unwrap());
    assert_eq!(
        told,
        [
            "BUDGET_EXHAUSTED",
            "daily",
            "1,000 KES",
            "0 KES",
            "2026-06-01T21:00:00Z"
        ]
    );
    assert!(
        refused.result().is_null()
            && !refused.body.to_string().contains("x402")
            && data.get("accepts").is_none()
    );
    assert_eq!(agent.read().await.state(), "succeeded");

    bed.advance(1).await;
    assert_eq!(agent.pay("more", 1, 2).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_hold_across_midnight_counts_in_the_day_it_is_sent() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 600, 1).await;
    assert_eq!(bed.spent("daily").await, "600 KES");

    bed.advance(13 * 3600).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.spent("daily").await, "600 KES");

    bed.setup.tables = budget("weekly", "agent", "week", "9,000 KES", "");
    bed.start().await;
    assert_eq!(bed.spent("weekly").await, "600 KES");
}

#[tokio::test]
async fn a_hold_is_blocked_if_the_day_it_would_be_sent_is_spent() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 600, 1).await;
    bed.advance(13 * 3600).await;
    bed.mandated("agent").await.pay("b", 500, 2).await;

    let approved = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (approved.state(), approved.codes()),
        ("blocked", vec!["BUDGET_EXHAUSTED"])
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "500 KES")
    );
}

#[tokio::test]
async fn editing_budgets_forgets_nothing_that_was_spent() {
    let mut bed = Bed::started().await;
    bed.mandated("agent").await.pay("a", 700, 1).await;

    bed.setup.tables = budget("twin", "agent", "day", "900 KES", "")
        + &budget("all", "all", "month", "5,000 KES", "");
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("b", 200, 2).await.state(),
        "succeeded"
    );
    assert_eq!(
        bed.agent("agent").pay("c", 1, 3).await.body["error"]["data"]["budget"],
        "twin"
    );

    // Removed, spent past, and brought back.
    let tables = std::mem::take(&mut bed.setup.tables);
    bed.start().await;
    bed.agent("agent").pay("d", 50, 4).await;
    bed.setup.tables = tables;
    bed.start().await;
    assert_eq!(
        [bed.spent("all").await, bed.spent("daily").await],
        ["950 KES", "950 KES"]
    );
}

#[tokio::test]
async fn shared_budgets_count_every_agent_and_name_the_latest_reset() {
    let tables = budget("payee", "payee", "hour", "300 KES", "")
        + &budget("bank", "upstream", "total", "500 KES", "");
    let bed = Bed::with(|bed| bed.setup.tables = tables).await;
    let (one, two) = (bed.mandated("one").await, bed.mandated("two").await);
    one.pay("a", 300, 1).await;

    let same_payee = two
        .pay_with("a", json!({ "amount": 1, "to": "0712 000 001" }))
        .await;
    assert_eq!(same_payee.body["error"]["data"]["budget"], "payee");
    let data = two.pay("b", 301, 2).await.body["error"]["data"].clone();
    assert_eq!(
        (&data["budget"], &data["resets_at"]),
        (&json!("bank"), &json!(null))
    );
    assert_eq!(two.pay("c", 200, 2).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_payment_that_no_real_budget_bounds_is_blocked() {
    let bed = Bed::with(|bed| {
        // The first line ends the bed's own budget.
        bed.setup.tables = "counts = [\"collect\"]\n".to_owned()
            + &budget("payee", "payee", "day", "900 KES", "")
            + &budget("run", "run", "total", "900 KES", "")
            + &budget("only-one", "agent", "day", "900 KES", "agent = \"one\"");
    })
    .await;
    assert_eq!(
        bed.mandated("two").await.pay("a", 1, 1).await.codes(),
        ["NO_BUDGET"]
    );
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(
        bed.mandated("one").await.pay("a", 1, 1).await.state(),
        "succeeded"
    );
}

#[tokio::test]
async fn money_in_counts_only_against_budgets_that_name_it() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = budget(
            "asks",
            "agent",
            "day",
            "3,000 KES",
            "counts = [\"collect\"]",
        )
    })
    .await;
    bed.grant(json!({ "tools": ["bank_collect"] })).await;
    let collect = async |n: usize| {
        let arguments =
            json!({ "amount": 2000, "to": phone(n), "idempotency_key": format!("collect-{n}") });
        bed.agent("agent").call("bank_collect", arguments).await
    };
    assert_eq!(collect(1).await.state(), "succeeded");
    assert_eq!(collect(2).await.status, 402);
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "0 KES")
    );
}

#[tokio::test]
async fn a_run_that_is_cut_off_stays_so_but_its_free_reads_go_on() {
    let mut bed = Bed::with(|bed| bed.setup.bank += "\ntools.quote.cost = \"0.06 USD\"").await;
    let run = bed
        .mandated("agent")
        .await
        .with_header("lango-run", "run-1");
    for _ in 0..2 {
        assert_eq!(run.call("bank_quote", json!({})).await.state(), "succeeded");
    }
    let data = run.call("bank_quote", json!({})).await.body["error"]["data"].clone();
    assert_eq!(
        [&data["budget"], &data["remaining"], &data["resets_at"]],
        [&json!("run-cost"), &json!("0.03 USD"), &json!(null)]
    );

    bed.start().await;
    bed.advance(48 * 3600).await;
    let run = bed.agent("agent").with_header("lango-run", "run-1");
    assert_eq!(run.pay("a", 1, 1).await.status, 402);
    assert_eq!(run.read().await.state(), "succeeded");
    assert_eq!(
        run.call("lango_budget", json!({})).await.result()["structuredContent"]["run_cut_off"]["budget"],
        "run-cost"
    );

    let in_meta = json!({ "name": "bank_quote", "_meta": { "lango/run": "run-2" } });
    assert_eq!(run.rpc("tools/call", in_meta).await.state(), "succeeded");
    assert_eq!(
        bed.agent("other")
            .with_header("lango-run", "run-1")
            .call("bank_quote", json!({}))
            .await
            .state(),
        "succeeded"
    );
    assert_eq!((bed.bank.reads(), bed.bank.executions()), (5, 0));
}

#[tokio::test]
async fn calls_without_a_run_id_are_one_run_a_day() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ncost = \"0.15 USD\"").await;
    let agent = bed.agent("agent");
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!(
        agent.read().await.body["error"]["data"]["resets_at"],
        "2026-06-01T21:00:00Z"
    );
    bed.advance(12 * 3600).await;
    assert_eq!(agent.read().await.state(), "succeeded");
}

#[tokio::test]
async fn inventing_run_ids_meets_the_daily_ceiling() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ncost = \"0.15 USD\"").await;
    let agent = bed.agent("agent");
    let replies = join_all((0..101).map(async |n| {
        agent
            .with_header("lango-run", &format!("run-{n}"))
            .read()
            .await
    }))
    .await;
    let refused: Vec<_> = replies.iter().filter(|reply| reply.status == 402).collect();
    assert_eq!((refused.len(), bed.bank.reads()), (1, 100));
    assert_eq!(refused[0].body["error"]["data"]["budget"], "daily-cost");
}

#[tokio::test]
async fn a_decline_returns_the_money_and_keeps_the_cost() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ncost = \"0.002 USD\"").await;
    let held = bed.agent("agent").pay("denied", 100, 2).await;
    bed.person("ann").deny(held.id()).await;
    bed.mandated("agent")
        .await
        .pay_noting("declined", 100, 1, "decline")
        .await;
    assert_eq!(
        [bed.spent("daily").await, bed.spent("daily-cost").await],
        ["0 KES", "0.002 USD"]
    );
}

#[tokio::test]
async fn clients_that_die_on_402_hear_it_in_band() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = "[http_402.clients]\nfragile = \"never\"\nsturdy = \"always\"".to_owned()
    })
    .await;
    let status_for = async |name: &str, user_agent: &str| {
        let reply = bed
            .agent(name)
            .with_header("user-agent", user_agent)
            .pay("a", 1001, 1)
            .await;
        assert_eq!(reply.codes(), ["BUDGET_EXHAUSTED"]);
        assert!(reply.text().contains("2026-06-01T21:00:00Z"));
        reply.status.as_u16()
    };
    assert_eq!(status_for("agent", "python-httpx/0.28").await, 200);
    assert_eq!(status_for("agent", "python-httpx2/1.0").await, 402);
    assert_eq!(status_for("agent", "Visual Studio Code/1.120").await, 200);
    assert_eq!(status_for("agent", "node").await, 402);
    assert_eq!(status_for("fragile", "node").await, 200);
    assert_eq!(status_for("sturdy", "python-httpx/0.28").await, 402);

    let arguments = json!({ "amount": 1001, "to": phone(1), "idempotency_key": "modern-key" });
    let modern = bed
        .agent("agent")
        .modern(
            "tools/call",
            json!({ "name": "bank_pay", "arguments": arguments }),
        )
        .await;
    assert_eq!((modern.status.as_u16(), bed.bank.executions()), (402, 0));
}

#[tokio::test]
async fn hosts_that_hide_an_error_from_their_model_hear_of_a_spent_budget_in_band() {
    let bed = Bed::started().await;
    for (user_agent, name, version, status) in [
        ("python-httpx2/2.18", "mcp", "0.1.0", 200),
        ("python-httpx2/2.18", "payroll", "0.1.0", 402),
        ("node", "Payments", "1.0.0", 200),
        ("node", "Payments", "2.3.0", 402),
        ("", "stdio: lango", "1.0.0", 200),
        ("Go-http-client/1.1", "Payments", "1.0.0", 402),
        ("Visual Studio Code - Insiders/1.121", "code", "1.121", 200),
    ] {
        let params = json!({
            "name": "bank_pay",
            "arguments": { "amount": 1001, "to": phone(1), "idempotency_key": "modern-key" },
            "_meta": { "io.modelcontextprotocol/clientInfo": { "name": name, "version": version } },
        });
        let agent = bed.agent("agent").with_header("user-agent", user_agent);
        let reply = agent.modern("tools/call", params).await;
        assert_eq!(reply.status, status, "{user_agent} {name} {version}");
        assert_eq!(reply.codes(), ["BUDGET_EXHAUSTED"]);
        assert!(reply.text().contains("2026-06-01T21:00:00Z"));
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn an_agent_sees_its_own_budget_and_nobody_elses() {
    let bed = Bed::started().await;
    bed.mandated("rival").await.pay("a", 900, 1).await;
    bed.mandated("agent").await.pay("a", 250, 1).await;

    let reply = bed.agent("agent").call("lango_budget", json!({})).await;
    let report = &reply.result()["structuredContent"];
    let daily = report["budgets"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["budget"] == "daily")
        .unwrap();
    assert_eq!(
        [&daily["remaining"], &report["mandates"][0]["remaining"]],
        ["750 KES", "8,999,750 KES"]
    );
    assert!(!reply.body.to_string().contains("rival"));
}

#[tokio::test]
async fn a_budget_or_a_freeze_on_an_agent_does_not_miss_for_a_capital() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = budget("bot", "agent", "day", "50 KES", "agent = \"PayBot\"")
    })
    .await;
    let (agent, ann) = (bed.mandated("paybot").await, bed.person("ann"));
    assert_eq!(agent.pay("a", 51, 1).await.status, 402);
    assert_eq!(agent.pay("b", 5, 1).await.state(), "succeeded");
    assert!(
        bed.lango_as(&ann, &["freeze", "--agent", "paybto"])
            .await
            .stderr
            .contains("did you mean `paybot`")
    );
    bed.lango_as(&ann, &["freeze", "--agent", "PayBot"])
        .await
        .ok();
    assert_eq!(
        (agent.pay("c", 6, 2).await.codes(), bed.bank.executions()),
        (vec!["FROZEN"], 1)
    );
    bed.lango_as(&ann, &["unfreeze", "--agent", "paybto"])
        .await
        .ok();
    assert_eq!(
        bed.lango_as(&ann, &["freeze", "--agent", "paybot"])
            .await
            .stderr,
        ""
    );
}
