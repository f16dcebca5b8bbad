//! A limit that is shown binds, and one that could not is refused.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, MANIFEST, Reply, phone};

const WAIVE_ALL: &str = "package lango.rules.waive\n\nwaive_approval contains {\"code\": \"ALL\", \"message\": \"\"} if input.tool\n";

async fn refusal_of_mandate(bed: &Bed, changes: Value) -> String {
    let mut terms =
        json!({ "agent": "agent", "total": "9,000 KES", "per_call": "500 KES", "expires": "7d" });
    terms
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let reply = bed.person("ann").post("/api/mandates", terms).await;
    assert_eq!(reply.status, 400, "{reply:?}");
    reply.body["error_description"].as_str().unwrap().to_owned()
}

async fn pay_without_manifest(agent: &Client, key: &str) -> Reply {
    agent
        .pay_with(
            key,
            json!({ "amount": 4_500_000, "to": phone(1), "confirm": true }),
        )
        .await
}

async fn rich() -> Bed {
    Bed::with(|bed| bed.setup.daily_limit = "5,000,000 KES").await
}

#[tokio::test]
async fn no_mandate_or_waiver_covers_a_tool_whose_manifest_was_dropped() {
    let mut bed = Bed::started().await;
    bed.grant(json!({ "total": "9,000 KES", "per_call": "500 KES", "tools": ["bank_pay"] }))
        .await;
    bed.setup.bank.clear();
    bed.write("policies/waive.rego", WAIVE_ALL);
    bed.start().await;

    for name in ["agent", "other"] {
        let held = pay_without_manifest(&bed.agent(name), "a").await;
        assert_eq!(
            (held.state(), held.codes()),
            ("held", vec!["APPROVAL_REQUIRED", "NOT_METERED"])
        );
    }
    assert!(
        refusal_of_mandate(&bed, json!({ "tools": ["bank_pay"] }))
            .await
            .contains("no manifest")
    );
    let listed = bed.person("ann").get("/api/mandates").await.body;
    assert!(
        listed[0]["warning"]
            .as_str()
            .unwrap()
            .contains("No mandate can cover"),
        "{listed}"
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_write_is_unmetered_unless_its_manifest_says_that_it_moves_no_money() {
    let mut bed = Bed::started().await;
    let granted = bed.grant(json!({ "tools": ["bank_rename"] })).await.body;
    assert_eq!(
        [
            &granted["total"],
            &granted["remaining"],
            &granted["per_call"]
        ],
        [&Value::Null; 3]
    );
    let granted = bed
        .grant(json!({ "per_call": "5 KES", "tools": ["bank_collect"] }))
        .await
        .body;
    assert_eq!(
        [&granted["total"], &granted["per_call"]],
        [&Value::Null, &json!("5 KES")]
    );

    bed.write("bank.toml", MANIFEST.replace("moves_money = false", ""));
    bed.start().await;
    let held = bed
        .agent("agent")
        .call("bank_rename", json!({ "idempotency_key": "rename-1" }))
        .await;
    assert_eq!(
        (held.codes(), bed.bank.executions()),
        (vec!["APPROVAL_REQUIRED", "NOT_METERED"], 0)
    );
    assert!(
        refusal_of_mandate(&bed, json!({ "tools": ["bank_rename"] }))
            .await
            .contains("`moves_money = false`")
    );
}

#[tokio::test]
async fn a_read_known_only_by_its_annotation_is_not_repeated_and_a_freeze_stops_it() {
    let bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    let agent = bed.agent("agent");
    let lost = agent.call("bank_unlisted", json!({ "note": "drop" })).await;
    assert_eq!((lost.state(), bed.bank.executions()), ("unknown", 1));
    assert!(
        !lost.text().contains("safe to try again"),
        "{}",
        lost.text()
    );

    bed.person("ann").post("/api/freeze", json!({})).await;
    assert_eq!(
        agent.call("bank_unlisted", json!({})).await.codes(),
        ["FROZEN"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_escalated_payment_within_a_mandate_draws_it_down_until_it_is_spent() {
    let bed = Bed::started().await;
    bed.grant(json!({ "total": "200 KES" })).await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let mandate = async || ann.get("/api/mandates").await.body[0].take();
    assert_eq!(agent.pay("first", 100, 1).await.state(), "succeeded");
    ann.deny(agent.pay("denied-twin", 100, 1).await.id()).await;
    assert_eq!(mandate().await["remaining"], "100 KES");

    assert_eq!(
        ann.approve(agent.pay("twin", 100, 1).await.id())
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(
        (&mandate().await["remaining"], &mandate().await["state"]),
        (&json!("0 KES"), &json!("spent"))
    );
    let held = agent.pay("more", 1, 2).await;
    assert!(
        held.text().contains("mandate has only 0 KES left"),
        "{}",
        held.text()
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_hold_names_the_term_of_the_mandate_that_it_breaks() {
    let bed = Bed::started().await;
    let terms = json!({ "per_call": "100 KES", "ask_above": "50 KES", "payees": [phone(1)], "expires": "1h" });
    bed.grant(terms).await;
    let agent = bed.agent("agent");
    for (amount, payee, cause) in [
        (101, 1, "100 KES for one call"),
        (51, 1, "above 50 KES"),
        (5, 2, "payee is not"),
    ] {
        let held = agent.pay(cause, amount, payee).await;
        assert!(held.text().contains(cause), "{}", held.text());
    }
    bed.advance(3600).await;
    assert!(
        agent
            .pay("late", 6, 1)
            .await
            .text()
            .contains("mandate has expired")
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_mandate_matches_its_agent_in_any_letter_case_and_warns_of_an_unseen_one() {
    let bed = Bed::started().await;
    let granted = bed.grant(json!({ "agent": "Airtime-Bot" })).await.body;
    assert!(
        granted["warning"]
            .as_str()
            .unwrap()
            .contains("No agent named"),
        "{granted}"
    );
    assert_eq!(
        (
            bed.agent("airtime-bot").pay("a", 10, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );

    let ann = bed.person("ann");
    assert_eq!(
        ann.get("/api/mandates").await.body[0]["warning"],
        Value::Null
    );
    let frozen = ann
        .post("/api/freeze", json!({ "agent": "airtime-bto" }))
        .await
        .body;
    assert!(
        frozen[0]["warning"]
            .as_str()
            .unwrap()
            .contains("did you mean `airtime-bot`"),
        "{frozen}"
    );
}

#[tokio::test]
async fn a_mandate_or_a_freeze_that_could_never_apply_is_refused() {
    let bed = Bed::started().await;
    for (changes, cause) in [
        (json!({ "agent": "a, b" }), "not as a list"),
        (json!({ "agent": "ops-*" }), "not as a pattern"),
        (
            json!({ "total": "9 USD", "per_call": "9 USD" }),
            "allows no payment in USD",
        ),
        (json!({ "total": "0 KES" }), "above zero"),
        (json!({ "per_call": "0 KES" }), "above zero"),
        (json!({ "tools": ["bank_balance"] }), "it is a read"),
        (json!({ "tools": ["bank_refund_all"] }), "do not state"),
    ] {
        let refusal = refusal_of_mandate(&bed, changes).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    let ann = bed.person("ann");
    assert_eq!(
        ann.post("/api/freeze", json!({ "agent": "ops-*" }))
            .await
            .status,
        400
    );
    assert_eq!(
        [
            ann.get("/api/mandates").await.body,
            ann.get("/api/freezes").await.body
        ],
        [json!([]), json!([])]
    );
}

#[tokio::test]
async fn a_budget_that_could_never_count_a_payment_is_refused_with_its_line() {
    let mut bed = Bed::new();
    bed.setup.bank.clear();
    for (keys, cause) in [
        ("limit = '5 KES'\nagent = 'ops-*'", "not as a pattern"),
        ("limit = '5 KES'\nagent = 'a, b'", "not as a list"),
        ("limit = '5 USD'", "never converted"),
        ("limit = '5 KES'\nupstream = 'bank'", "has no `manifest`"),
    ] {
        bed.setup.tables =
            format!("[[budgets]]\nname = 'ops'\nper = 'all'\nwindow = 'day'\n{keys}");
        bed.write_config();
        let checked = bed.lango(&["check"]).await;
        checked.fails_with(cause);
        checked.fails_with("lango.toml:");
    }
}

#[tokio::test]
async fn a_token_payment_does_not_open_the_way_to_a_new_payee() {
    let bed = rich().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("token", 1, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("under", 9_998, 1).await.state(), "succeeded");
    let held = agent.pay("reaches", 2, 1).await;
    assert_eq!(
        (held.codes(), bed.bank.executions()),
        (vec!["FIRST_TIME_PAYEE"], 2)
    );

    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        (
            agent.pay("known", 20_000, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 4)
    );
}

#[tokio::test]
async fn parts_of_any_size_are_reviewed_once_they_take_the_day_to_the_threshold() {
    let bed = rich().await;
    let agent = bed.mandated("agent").await;
    agent.pay("yesterday", 1, 1).await;
    bed.advance(24 * 3600).await;
    for part in 0..20 {
        let reply = agent.pay(&part.to_string(), 49_999 - part, 1).await;
        assert_eq!(
            reply.codes(),
            if part < 2 {
                &[][..]
            } else {
                &["SPLIT_PAYMENT"]
            }
        );
    }
    assert_eq!(bed.bank.executions(), 3);
}

#[tokio::test]
async fn after_a_denial_that_agents_payments_to_that_payee_are_held_for_a_day() {
    let bed = rich().await;
    let denied = bed.agent("agent").pay("whole", 9_000, 1).await;
    bed.person("ann").deny(denied.id()).await;
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("half", 4_501, 1).await.codes(), ["RECENT_DENIAL"]);
    assert_eq!(agent.pay("rest", 4_499, 1).await.codes(), ["RECENT_DENIAL"]);
    assert_eq!(bed.bank.executions(), 0);

    assert_eq!(agent.pay("elsewhere", 4_499, 2).await.state(), "succeeded");
    bed.advance(24 * 3600).await;
    assert_eq!(
        (
            agent.pay("next-day", 4_000, 1).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn a_call_approved_during_a_freeze_waits_for_the_unfreeze_or_its_expiry() {
    let bed = Bed::started().await;
    let agent = bed.agent("agent");
    let expiring = agent.pay("expires", 10, 1).await;
    bed.advance(3600).await;
    let ann = bed.person("ann");
    let held = agent.pay("waits", 20, 2).await;
    ann.post("/api/freeze", json!({})).await;
    assert_eq!(bed.payment(held.id()).await["frozen"], "all");
    for call in [&expiring, &held] {
        let approved = ann.approve(call.id()).await;
        assert_eq!(
            (approved.state(), approved.codes()),
            ("queued", vec!["FROZEN"])
        );
    }
    bed.advance(23 * 3600).await;
    assert_eq!(
        (
            bed.state_of(expiring.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("expired", 0)
    );

    bed.person("ann").post("/api/unfreeze", json!({})).await;
    bed.until_state(held.id(), "succeeded").await;
    assert_eq!(bed.bank.executions(), 1);
}
