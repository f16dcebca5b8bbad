//! Every decision is evidence, tampering shows, and secrets stay out.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Bed, Store, phone};

pub async fn with_history() -> Bed {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for n in 0..3 {
        agent.pay(&n.to_string(), 10, n).await;
    }
    bed.stop().await;
    bed
}

/// As [`with_history`], with the mandate and the first payment erased. The erasure is record 8 of 10.
pub async fn with_erased_history() -> Bed {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    agent.pay("0", 10, 0).await;
    bed.advance(1).await;
    let before = bed.clock.now();
    agent.pay("1", 10, 1).await;
    assert_eq!(
        bed.person("ann")
            .post("/api/audit/erase", json!({ "before": before }))
            .await
            .body["records"],
        5
    );
    agent.pay("2", 10, 2).await;
    bed.stop().await;
    bed
}

#[tokio::test]
async fn each_step_of_a_payment_and_each_refusal_is_recorded() {
    let mut bed = Bed::started().await;
    let agent = bed.agent("agent");
    agent.read().await;
    let held = agent.pay("a", 100, 1).await;
    bed.person("ann").approve(held.id()).await;
    agent.pay("a", 100, 1).await;
    agent.pay("b", 901, 2).await;
    bed.holder_of("agent", "payments:status")
        .pay("c", 1, 3)
        .await;
    for _ in 0..3 {
        bed.bearer("forged").read().await;
    }
    bed.stop().await;

    let (tallies, audit): (Vec<_>, Vec<_>) = bed
        .audit()
        .await
        .into_iter()
        .partition(|it| it["body"]["event"] == "turned_away");
    let events: Vec<&str> = audit
        .iter()
        .map(|record| record["body"]["event"].as_str().unwrap())
        .collect();
    assert_eq!(
        events,
        [
            "started",
            "pinned",
            "read",
            "held",
            "voted",
            "dispatched",
            "outcome",
            "replayed",
            "refused",
            "refused"
        ]
    );
    assert_eq!(
        tallies
            .iter()
            .map(|it| it["body"]["detail"]["count"].as_u64().unwrap())
            .sum::<u64>(),
        3
    );
    assert_eq!(
        [&audit[8]["body"]["codes"][0], &audit[9]["body"]["codes"][0]],
        ["BUDGET_EXHAUSTED", "INSUFFICIENT_SCOPE"]
    );

    let dispatched = &audit[5];
    assert_eq!(
        [
            &dispatched["body"]["call"]["id"],
            &dispatched["body"]["detail"]["votes"][0]["by"]
        ],
        [held.id(), "ann"]
    );
    assert_eq!(
        dispatched["body"]["policy_revision"],
        audit[0]["body"]["detail"]["policy_revision"]
    );
    assert_eq!(
        dispatched["personal"]["input"]["payment"]["payee"],
        phone(1)
    );
    assert!(
        !audit
            .iter()
            .any(|record| record["body"].to_string().contains("712000"))
    );
}

#[tokio::test]
async fn altering_or_removing_a_record_is_detected_and_a_recorded_erasure_is_not_a_fault() {
    for (tampering, complaint) in [
        (
            "UPDATE audit SET body = replace(body, '10 KES', '1 KES') WHERE seq = 6",
            "record 6 was altered",
        ),
        (
            "UPDATE audit SET personal = replace(personal, '+254', '+255') WHERE seq = 7",
            "record 7 was altered",
        ),
        (
            "UPDATE audit SET personal = NULL WHERE seq > 5",
            "record 6 was altered: its personal part is gone",
        ),
        ("DELETE FROM audit WHERE seq = 5", "record 5 is missing"),
        ("DELETE FROM audit WHERE seq > 6", "truncated"),
    ] {
        let bed = with_erased_history().await;
        assert_eq!(
            bed.lango(&["audit", "verify", "--json"]).await.json()["records"],
            10
        );
        bed.store.plain_sql(tampering);
        bed.lango(&["audit", "verify"]).await.fails_with(complaint);
    }
}

#[tokio::test]
async fn truncation_stays_visible_after_the_log_grows_again() {
    let mut bed = with_history().await;
    bed.write("kept.json", bed.lango(&["audit", "checkpoint"]).await.ok());
    bed.store.sql("DELETE FROM audit WHERE seq > 6");
    bed.start().await;
    for n in 4..8 {
        assert_eq!(
            bed.agent("agent").pay(&n.to_string(), 10, n).await.codes(),
            ["FROZEN"]
        );
    }
    assert!(bed.gateway.take().unwrap().stop().await.is_err());
    bed.lango(&["audit", "verify"])
        .await
        .fails_with("record 9 is not the one that a checkpoint signed");

    // Whoever truncated the log may also remove the gateway's own checkpoint.
    std::fs::remove_file(bed.dir().join("data/checkpoint.json")).unwrap();
    bed.lango(&["audit", "verify"])
        .await
        .fails_with("truncation cannot be ruled out");
    bed.lango(&["audit", "verify", "--checkpoint", "kept.json"])
        .await
        .fails_with("record 9");
    let kept = std::fs::read_to_string(bed.dir().join("kept.json")).unwrap();
    bed.write("kept.json", kept.replace("\"seq\":9", "\"seq\":6"));
    bed.lango(&["audit", "verify", "--checkpoint", "kept.json"])
        .await
        .fails_with("not signed by the audit key");
}

#[tokio::test]
async fn no_secret_reaches_a_log_a_reply_an_export_or_the_wrong_upstream() {
    let mut bed = Bed::new();
    bed.setup.bank +=
        "\nheaders = { Authorization = \"Bearer ${BANK_KEY}\", X-Api-Key = \"LITERAL-MARKER\" }";
    bed.setup.tables = "[upstreams.missing]\ncommand = [\"./absent\", \"--token\", \"ARGUMENT-MARKER\"]\nenv = { K = \"${CHILD_KEY}\" }\n\
        [upstreams.chatty]\ncommand = [\"sh\", \"-c\", \"echo bad key $K >&2\"]\nenv = { K = \"${CHILD_KEY}\" }\n\
        [upstreams.astray]\nurl = \"BANK?key=QUERY-MARKER\""
        .replace("BANK", &bed.bank.url().replace("/mcp", "/elsewhere"));
    bed.spawn(&[
        ("LANGO_LOG", "trace"),
        ("BANK_KEY", "HEADER-MARKER"),
        ("CHILD_KEY", "CHILD-MARKER"),
    ])
    .await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));

    let with_pin = async |key: &str, n, note: &str| {
        agent
            .pay_with(
                key,
                json!({ "amount": 10, "to": phone(n), "note": note, "pin": "PIN-MARKER" }),
            )
            .await
    };
    let (echoed, receipt) = (
        with_pin("a", 1, "echo").await,
        with_pin("b", 2, "receipt").await,
    );
    let mut seen = vec![
        ann.get("/api/holds").await,
        ann.approve(echoed.id()).await,
        ann.approve(receipt.id()).await,
        with_pin("a", 1, "echo").await,
        with_pin("b", 2, "receipt").await,
        agent.call("bank_balance", json!({ "note": "echo" })).await,
        agent
            .pay_with(
                "c",
                json!({ "amount": 10, "to": phone(3), "pin": ["PIN-MARKER"] }),
            )
            .await,
        agent
            .get(&format!("/mcp?access_token={}", agent.token))
            .await,
        ann.get("/api/upstreams").await,
    ];
    assert!(
        seen[3].text().contains("Bearer [secret]") || seen[3].text().contains("\\\"[secret]"),
        "{}",
        seen[3].text()
    );
    assert!(seen[8].body.to_string().contains("bad key [secret]"));
    seen.extend([echoed, receipt]);

    let export = bed.lango(&["audit", "export"]).await.ok();
    let calls = bed.store.unpacked_text();
    let log = bed.process.as_ref().unwrap().output();
    assert!(log.contains("DEBUG") && log.contains("cannot start"));
    for text in [format!("{seen:?}"), export, calls, log] {
        assert!(
            !text.contains("MARKER") && !text.contains(&agent.token) && !text.contains(&ann.token),
            "{text}"
        );
    }

    let books = bed.bank.books();
    assert_eq!(books.executed[0]["arguments"]["pin"], "PIN-MARKER");
    assert!(
        books
            .headers
            .iter()
            .all(|headers| headers["authorization"] == "Bearer HEADER-MARKER")
    );
    assert!(!format!("{:?} {:?}", books.headers, books.executed).contains(&agent.token));
}

#[tokio::test]
async fn an_auditor_reads_nobodys_words_and_whoever_settles_reads_their_evidence_back() {
    let bed = Bed::started().await;
    let (ann, auditor) = (bed.person("ann"), bed.holder_of("al", "compliance:read"));
    let denied = bed.agent("other").pay("denied", 10, 1).await;
    ann.post(
        &format!("/api/holds/{}/deny", denied.id()),
        json!({ "note": "Wanjiku has left." }),
    )
    .await;
    let unknown = bed
        .mandated("agent")
        .await
        .pay_noting("unknown", 20, 2, "odd")
        .await;
    let word = json!({ "as": "succeeded", "note": "Wanjiku rang 0712345678.", "evidence": "receipt 9923417765" });
    ann.post(
        &format!("/api/payments/{}/settle", unknown.id()),
        word.clone(),
    )
    .await;

    let settlement = &bed.payment(unknown.id()).await["settlement"];
    assert_eq!(
        (&settlement["note"], &settlement["evidence"]),
        (&word["note"], &word["evidence"])
    );
    assert!(
        bed.payment(denied.id())
            .await
            .to_string()
            .contains("Wanjiku has left.")
    );
    let seen = auditor.get("/api/payments").await.body.to_string();
    assert!(
        seen.contains("A person denied this call.") && seen.contains(unknown.id()),
        "{seen}"
    );
    assert!(
        !seen.contains("Wanjiku") && !seen.contains("receipt"),
        "{seen}"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_auditor_reads_the_rules_without_their_comments() {
    let rule = "package lango.rules.own\n\n# Wanjiku asked for this, on 0712345678.\n\
        block contains {\"code\": \"NO\", \"message\": \"See rule #7.\"} if input.tool.name == `a#b` # Otieno too\n";
    let bed = Bed::with(|bed| _ = bed.write("policies/own.rego", rule)).await;
    let mut ann = bed.first_person("ann").await;
    let mut auditor = bed
        .enrolled(&ann.client(&bed), "al", "compliance:read")
        .await;
    let page = auditor
        .open("/console/policy")
        .await
        .says("See rule #7.")
        .says("a#b");
    assert!(
        ["Wanjiku", "Otieno", "345678"]
            .iter()
            .all(|word| !page.html.contains(word))
    );
    assert!(
        !ann.open("/console/policy")
            .await
            .says("Wanjiku asked")
            .html
            .contains("0712345678")
    );
}

#[tokio::test]
async fn the_data_folder_is_for_its_owner_only() {
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    let data = bed.dir().join("data");
    for name in [
        "",
        "issuer.key",
        "audit.key",
        "store.key",
        "lango.db",
        "lango.db-wal",
    ] {
        assert_eq!(
            std::fs::metadata(data.join(name))
                .unwrap()
                .permissions()
                .mode()
                & 0o077,
            0,
            "{name}"
        );
    }
    std::fs::set_permissions(data.join("issuer.key"), PermissionsExt::from_mode(0o644)).unwrap();
    bed.lango(&["token", "--subject", "a", "--scope", "b"])
        .await
        .fails_with("chmod 600");
}
