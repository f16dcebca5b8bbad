//! One search finds a payment, a refused attempt or an audit record by whatever is known of it.

use serde_json::{Value, json};

use super::oscal::{Pack, in_run};
use crate::harness::{Bed, Client, MANIFEST, phone};
use crate::ledger::callbacks::{add_routes, call_back};
use crate::ledger::provider_details::paid_out;
use crate::ledger::teams::{lead, with_teams};
use crate::store::retention::{erase, everything};

/// The ids that a search finds, through all its pages.
async fn found(person: &Client, query: &str) -> Vec<String> {
    let (mut ids, mut before) = (Vec::new(), String::new());
    loop {
        let reply = person.get(&format!("/api/search?{query}{before}")).await;
        let results = reply.body["results"].as_array();
        for result in results.unwrap_or_else(|| panic!("{reply:?}")) {
            let either = result.get("call").unwrap_or(&result["attempt"]);
            ids.push(either["id"].as_str().unwrap().to_owned());
        }
        match reply.body["next"].as_str() {
            Some(next) => before = format!("&before={next}"),
            None => return ids,
        }
    }
}

async fn events(person: &Client, query: &str) -> Vec<String> {
    let reply = person.get(&format!("/api/audit?{query}")).await;
    let records = reply.body["results"].as_array();
    let event = |record: &Value| record["event"].as_str().unwrap().to_owned();
    let records = records.unwrap_or_else(|| panic!("{reply:?}"));
    records.iter().rev().map(event).collect()
}

fn block(bed: &Bed, payee: usize) {
    let list = json!({ "blocked_payees": [phone(payee)] });
    bed.write("policies/payees.json", list.to_string());
}

#[tokio::test]
async fn a_payment_is_found_by_anything_in_any_letter_case() {
    let bed = Bed::with(|bed| {
        add_routes(bed);
        let by_phone = "payee = { phone = \"to\" }\nidempotency_argument";
        let by_paybill = "payee = { account = \"shortcode:{to}/INV-7\" }\nidempotency_argument";
        bed.write("bank.toml", MANIFEST.replace(by_phone, by_paybill));
    })
    .await;
    let (payroll, other) = (
        bed.mandated("Payroll-Bot").await,
        bed.mandated("other").await,
    );
    let paid = in_run(&payroll, "June-Wages")
        .pay_noting("Inv-Ab", 100, 1, "pending")
        .await;
    call_back(&bed, "daraja", paid_out("R1", 100, "SBJ7TLTQA2")).await;
    let alike = in_run(&other, "job-0799000111").pay("INV-ab", 20, 2).await;
    for near in ["Inv-Aa", "Inv-Abc", "inv-b", "INV-A"] {
        other.pay(near, near.len() as u64 + 30, 3).await;
    }
    let wire = json!({ "cents": "500", "to": "400200", "idempotency_key": "test-key-bill" });
    let bill = other.call("bank_wire", wire).await;
    let ann = bed.person("ann");
    let id = paid.id().to_uppercase();
    for text in [
        "0712+000+001",
        "sbj7tltqa2",
        "r1",
        "june-WAGES",
        "payroll-bot",
        &id,
    ] {
        assert_eq!(
            found(&ann, &format!("search={text}")).await,
            [paid.id()],
            "{text}"
        );
    }
    assert_eq!(
        found(&ann, "search=TEST-KEY-inv-AB").await,
        [alike.id(), paid.id()]
    );
    assert_eq!(found(&ann, "search=JOB-0799000111").await, [alike.id()]);
    assert_eq!(found(&ann, "search=400200").await, [bill.id()]);
    let narrowed = "search=test-key-inv-ab&agent=OTHER&upstream=bank&direction=out&from=2026-06-01&until=2026-06-01";
    assert_eq!(found(&ann, narrowed).await, [alike.id()]);
    for filter in [
        "direction=in",
        "upstream=elsewhere",
        "from=2026-06-02",
        "until=2026-05-31",
        "state=failed",
    ] {
        assert_eq!(
            found(&ann, &format!("search=r1&{filter}")).await,
            [""; 0],
            "{filter}"
        );
    }

    let nothing = ["payments", "search", "0712000099", "--from", "2026-06-01"];
    let said = bed.lango_as(&ann, &nothing).await.ok();
    assert!(
        said.contains("+254712000099") && said.contains("from 2026-06-01 on in Africa/Nairobi"),
        "{said}"
    );
    let auditor = bed.holder_of("auditor", "compliance:read");
    let unseen = auditor.get("/api/search?search=0712000001").await.body;
    assert_eq!(unseen["results"], json!([]));
    assert!(
        unseen["searched"]
            .as_str()
            .unwrap()
            .contains("do not allow a search by payee")
    );
    for bad in [
        "from=2026-06-02&until=2026-06-01",
        "from=June",
        "team=hr",
        &format!("search={}", "x".repeat(401)),
    ] {
        assert_eq!(
            ann.get(&format!("/api/search?{bad}")).await.codes(),
            ["INVALID_REQUEST"],
            "{bad}"
        );
    }
}

#[tokio::test]
async fn refused_attempts_stand_beside_payments_with_their_cause_until_they_are_erased() {
    let mut bed = Bed::with(|bed| block(bed, 9)).await;
    let agent = in_run(&bed.mandated("agent").await, "rent");
    let mut ids = Vec::new();
    for (key, amount, payee) in [
        ("a", 10, 1),
        ("Listed-MARKER", 20, 9),
        ("b", 30, 2),
        ("large", 999, 3),
        ("c", 40, 4),
    ] {
        let reply = agent.pay(key, amount, payee).await;
        let over_budget = reply.body["error"]["data"]["id"].as_str();
        ids.insert(0, over_budget.unwrap_or_else(|| reply.id()).to_owned());
    }
    assert_eq!(bed.bank.executions(), 3);
    let (large, listed) = (&ids[1], &ids[3]);
    let ann = bed.person("ann");
    for query in [
        "limit=1",
        "limit=2",
        "agent=agent&limit=3",
        "search=RENT&limit=2",
        "from=2026-06-01",
    ] {
        assert_eq!(found(&ann, query).await, ids, "{query}");
    }
    assert_eq!(
        found(&ann, "state=blocked").await,
        [large.clone(), listed.clone()]
    );
    assert_eq!(
        ann.get("/api/payments")
            .await
            .body
            .as_array()
            .unwrap()
            .len(),
        3
    );
    for text in ["0712000009", "test-key-listed-marker", listed] {
        let results = ann.get(&format!("/api/search?search={text}")).await.body["results"].take();
        let attempt = &results[0]["attempt"];
        assert_eq!(
            json!([
                attempt["id"],
                attempt["payee"],
                attempt["codes"],
                attempt["rules"],
                results[1]
            ]),
            json!([
                listed,
                "+254•••009",
                ["PAYEE_BLOCKED"],
                ["lango.rules.payees"],
                null
            ])
        );
    }
    let shown = bed.lango_as(&ann, &["payments", "show", large]).await.ok();
    assert!(
        shown.contains("cannot cover this call") && shown.contains("budget daily"),
        "{shown}"
    );

    let mut browser = bed.first_person("ann").await;
    browser
        .open("/console/payments")
        .await
        .says("rule lango.rules.payees")
        .says("cannot cover");
    browser
        .open("/console")
        .await
        .says("<strong>2</strong>refused today")
        .says(listed);
    browser
        .open(&format!("/console/payments/{listed}"))
        .await
        .says("test-key-Listed-MARKER");
    browser
        .open("/console/payments?search=nobody")
        .await
        .says("Searched:")
        .says("nobody");
    browser
        .open("/console/payments?from=2026-06-02&until=2026-06-01")
        .await
        .says("ends before it begins");
    bed.stop().await;
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn erasure_takes_a_refusals_payee_and_key_out_of_the_index() {
    let mut bed = Bed::with(|bed| block(bed, 9)).await;
    let refused = bed.agent("agent").pay("marker", 20, 9).await;
    erase(&bed).await;
    let ann = bed.person("ann");
    assert_eq!(found(&ann, "search=0712000009").await, [""; 0]);
    assert_eq!(found(&ann, "agent=agent").await, [refused.id()]);
    bed.stop().await;
    let stored = everything(&bed);
    assert!(!stored.contains("712000009") && !stored.contains("test-key-marker"));
}

#[tokio::test]
async fn every_id_and_record_that_an_oscal_pack_cites_can_be_opened() {
    let bed = Bed::with(|bed| block(bed, 9)).await;
    let agent = bed.mandated("agent").await;
    let mut ids = vec![agent.read().await.id().to_owned()];
    for (key, payee) in [("a", 1), ("b", 9)] {
        ids.push(agent.pay(key, 10, payee).await.id().to_owned());
    }
    let unscoped = bed.holder_of("narrow", "payments:quote").read().await;
    assert_eq!(unscoped.status, 403);
    bed.audit().await;
    let pack = Pack::export(&bed, &[])
        .await
        .0
        .into_values()
        .collect::<String>();
    let cited = |name: &str| {
        let pattern = format!(r#""name":\s*"{name}",[^}}]*"value":\s*"([^"]+)""#);
        let pattern = regex::Regex::new(&pattern).unwrap();
        Vec::from_iter(
            pattern
                .captures_iter(&pack)
                .map(|found| found[1].to_owned()),
        )
    };
    let (calls, records) = (cited("call-id"), cited("audit-seq"));
    assert!(calls.len() > 2 && records.len() > 2, "{pack}");
    let mut ann = bed.first_person("ann").await;
    for id in ids.iter().chain(&calls) {
        let page = ann.open(&format!("/console/payments/{id}")).await;
        assert_eq!(page.says(id).status, 200);
        assert!(
            !events(&ann.client(&bed), &format!("search={id}"))
                .await
                .is_empty()
        );
    }
    for seq in records {
        let page = ann
            .client(&bed)
            .get(&format!("/api/audit?search={seq}"))
            .await
            .body;
        assert_eq!(page["results"][0]["seq"].to_string(), seq);
    }
    let unknown = uuid::Uuid::now_v7();
    assert_eq!(
        ann.open(&format!("/console/payments/{unknown}"))
            .await
            .status,
        404
    );
}

#[tokio::test]
async fn the_audit_log_takes_the_same_filters() {
    let bed = Bed::with(|bed| block(bed, 9)).await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let held = agent.pay("a", 10, 1).await;
    // Midnight in Nairobi.
    bed.advance(12 * 3600).await;
    bed.person("bob").approve(held.id()).await;
    agent.pay("b", 10, 9).await;
    agent.read().await;
    bed.audit().await;
    for (query, expected) in [
        ("search=0712000001", "held voted dispatched outcome"),
        ("search=TEST-KEY-A&until=2026-06-01", "held"),
        ("search=r1&state=succeeded", "outcome"),
        ("search=0712000009", "refused"),
        (
            "search=Agent&from=2026-06-02",
            "voted dispatched outcome refused read",
        ),
        ("person=BOB", "voted"),
        ("event=refused&upstream=bank", "refused"),
        ("event=read", "read"),
        ("from=2026-06-03", ""),
    ] {
        assert_eq!(events(&ann, query).await.join(" "), expected, "{query}");
    }
    let auditor = bed.holder_of("auditor", "compliance:read");
    assert_eq!(events(&auditor, "search=0712000001").await, [""; 0]);
    let listed = ["audit", "search", "test-key-a", "--limit", "3", "--json"];
    let listed = bed.lango_as(&auditor, &listed).await.json();
    assert_eq!(
        json!([listed[0]["event"], listed[2]["event"], listed[3]]),
        json!(["outcome", "voted", null])
    );
    let mut browser = bed.first_person("ann").await;
    let page = browser
        .open("/console/audit?event=refused")
        .await
        .says("PAYEE_BLOCKED");
    assert!(!page.html.contains(held.id()));
}

#[tokio::test]
async fn another_teams_payments_and_refusals_are_in_no_search_export_or_total() {
    let bed = with_teams().await;
    let mut ids = Vec::new();
    for agent in ["payroll-bot", "ads-bot"] {
        for (key, amount) in [("held", 10), ("refused", 9_000_000)] {
            ids.insert(
                0,
                bed.agent(agent).pay(key, amount, 1).await.id().to_owned(),
            );
        }
    }
    let (marketing, hr) = ids.split_at(2);
    let mia = lead(&bed, "mia");
    for query in ["", "search=0712000001", "from=2026-06-01&limit=1"] {
        assert_eq!(found(&mia, query).await, marketing, "{query}");
    }
    for query in [
        "team=hr",
        "search=payroll-bot",
        &format!("search={}", hr[0]),
        &format!("search={}", hr[1]),
    ] {
        assert_eq!(found(&mia, query).await, [""; 0], "{query}");
    }
    // As an auditor she sees HR's too, masked, and so must not find them by their payee.
    let auditing = bed.person("mia");
    assert_eq!(found(&auditing, "team=HR").await, hr);
    assert_eq!(found(&auditing, "search=0712000001").await, marketing);
    assert_eq!(
        events(&auditing, "search=0712000001").await,
        ["held", "refused"]
    );

    let rows = bed
        .lango_as(&mia, &["payments", "export", "--json"])
        .await
        .json();
    assert_eq!([&rows["team"], &rows["payee"]], ["marketing", &*phone(1)]);
    let all = bed
        .lango_as(&auditing, &["payments", "export", "--team", "hr", "--json"])
        .await
        .json();
    assert_eq!([&all["team"], &all["payee"]], ["hr", "+254•••001"]);
    let totals = mia.get("/api/totals/team").await.body;
    assert_eq!(
        json!([totals["groups"][0]["name"], totals["all"][0]["counted"]]),
        json!(["marketing", "10 KES"])
    );
}
