//! A payee's registered name is shown to approvers, and one that changed takes a person.

use serde_json::{Value, json};

use crate::harness::{Bed, MANIFEST, Reply, phone, prose, structured};

const LOOK_UP: &str = r#"
[tools.whose]
effect = "read"
looks_up = { payee = { phone = "number", country = "KE" }, name = ["first", "last"] }
"#;

async fn with_look_up() -> Bed {
    Bed::with(|bed| {
        let schema = json!({ "type": "object", "properties": { "number": { "type": "string" } } });
        let tool = json!({ "name": "whose", "inputSchema": schema });
        bed.bank.books().tools.push(tool);
        bed.write("bank.toml", format!("{MANIFEST}{LOOK_UP}"));
    })
    .await
}

fn registers(bed: &Bed, first: &str, last: &str) {
    let name = json!({ "first": first, "last": last });
    bed.bank.script("whose", structured(name));
}

async fn name_on(bed: &Bed, held: &Reply) -> Value {
    bed.payment(held.id()).await["payee_name"].take()
}

#[tokio::test]
async fn a_changed_name_holds_every_payment_until_a_person_has_approved_one() {
    let bed = with_look_up().await;
    let agent = bed.mandated("agent").await;
    registers(&bed, "JOHN", "MWANGI");
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("b", 11, 1).await.state(), "succeeded");
    bed.advance(600).await;
    agent.pay("a", 10, 1).await;
    let asked = bed.bank.calls_of("whose");
    assert_eq!(asked.len(), 1, "a fresh name and a repeat need no look-up");
    assert!(asked[0].to_string().contains(&phone(1)));
    registers(&bed, "John", "M*****");
    assert_eq!(agent.pay("c", 12, 1).await.state(), "succeeded");

    registers(&bed, "JOHN", "<b>MUTUA");
    let mut holds = Vec::new();
    for amount in [13, 14] {
        bed.advance(600).await;
        let held = agent.pay(&amount.to_string(), amount, 1).await;
        assert_eq!(held.codes(), ["PAYEE_NAME_CHANGED"]);
        assert!(!held.body.to_string().contains("MUTUA"));
        holds.push(held);
    }
    let name = name_on(&bed, &holds[0]).await;
    assert_eq!(
        (&name["registered"], &name["former"]),
        (&json!("JOHN <b>MUTUA"), &json!("JOHN MWANGI"))
    );
    let path = format!("/api/payments/{}", holds[0].id());
    let audited = bed.holder_of("eve", "compliance:read").get(&path).await;
    assert!(audited.status == 200 && !audited.body.to_string().contains("MUTUA"));
    let shown = bed
        .lango_as(&bed.person("ann"), &["holds", "show", holds[0].id()])
        .await;
    assert!(shown.ok().contains("CHANGED from JOHN MWANGI"));
    let executed = bed.bank.executions();

    let mut ann = bed.first_person("ann").await;
    for page in [
        "/console/approvals".to_owned(),
        format!("/console/payments/{}", holds[0].id()),
    ] {
        ann.open(&page)
            .await
            .says("JOHN &lt;b&gt;MUTUA")
            .says("name changed");
    }
    assert_eq!(
        ann.client(&bed).approve(holds[0].id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        ann.client(&bed).approve(holds[1].id()).await.state(),
        "succeeded"
    );
    assert_eq!(agent.pay("d", 15, 1).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), executed + 3);
}

#[tokio::test]
async fn a_name_that_changes_while_a_call_waits_clears_its_votes() {
    let bed = with_look_up().await;
    registers(&bed, "JOHN", "MWANGI");
    let held = bed.agent("agent").pay("a", 10, 1).await;
    assert_eq!(name_on(&bed, &held).await["registered"], "JOHN MWANGI");
    registers(&bed, "GRACE", "ACHIENG");
    bed.advance(600).await;
    let again = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (again.state(), again.codes()),
        ("held", vec!["PAYEE_NAME_CHANGED"])
    );
    assert_eq!(
        (&again.body["hold"]["votes"], bed.bank.calls_of("pay").len()),
        (&json!([]), 0)
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.bank.calls_of("pay").len(), 1);
}

#[tokio::test]
async fn a_failed_look_up_leaves_the_last_name_with_its_age_for_a_rule_to_judge() {
    let mut bed = with_look_up().await;
    let rule = r#"package lango.rules.fresh
escalate contains {"code": "STALE", "message": input.history.payee_name} if input.history.payee_name_age_seconds > 3600"#;
    bed.write("policies/fresh.rego", rule);
    bed.start().await;
    let agent = bed.mandated("agent").await;
    registers(&bed, "JOHN", "MWANGI");
    agent.pay("a", 10, 1).await;
    bed.bank
        .script("whose", prose("first: Not\nlast: Found", true));
    bed.advance(3600).await;
    assert_eq!(agent.pay("b", 11, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("c", 11, 2).await.state(), "succeeded");
    bed.advance(1).await;
    let held = agent.pay("d", 12, 1).await;
    assert_eq!(held.codes(), ["STALE"]);
    assert_eq!(name_on(&bed, &held).await["registered"], "JOHN MWANGI");
}

#[tokio::test]
async fn a_payments_result_names_its_payee_for_the_next_until_it_is_erased() {
    let bed = Bed::with(|bed| {
        let details = "[tools.pay.details]\nregistered_name = \"name\"\n";
        bed.write("bank.toml", format!("{MANIFEST}\n{details}"));
    })
    .await;
    let answers = |name: &str| {
        bed.bank
            .script("pay", structured(json!({ "status": "paid", "name": name })))
    };
    let agent = bed.mandated("agent").await;
    for (amount, name) in [
        (10, "JOHN MWANGI"),
        (11, "Mwangi John K."),
        (12, "GRACE ACHIENG"),
    ] {
        answers(name);
        assert_eq!(
            agent.pay(&amount.to_string(), amount, 1).await.state(),
            "succeeded"
        );
    }
    let held = agent.pay("a", 13, 1).await;
    assert_eq!(held.codes(), ["PAYEE_NAME_CHANGED"]);
    assert_eq!(name_on(&bed, &held).await["former"], "Mwangi John K.");
    assert_eq!(agent.pay("b", 13, 2).await.state(), "succeeded");

    bed.advance(40 * 24 * 3600).await;
    let erasure = json!({ "before": "2026-07-01" });
    assert_eq!(
        bed.person("ann")
            .post("/api/audit/erase", erasure)
            .await
            .status,
        200
    );
    let later = bed.agent("other").pay("c", 14, 1).await;
    assert_eq!(
        (later.codes(), name_on(&bed, &later).await),
        (vec!["APPROVAL_REQUIRED"], Value::Null)
    );
    assert!(!json!(bed.audit().await).to_string().contains("ACHIENG"));
}

#[tokio::test]
async fn a_look_up_that_could_never_be_made_is_refused() {
    let bed = Bed::new();
    bed.write_config();
    for (old, new, cause) in [
        ("effect = \"read\"", "effect = \"write\"", "is for a `read`"),
        (
            "effect = \"read\"",
            "effect = \"read\"\ncost = \"0.01 USD\"",
            "no `cost`",
        ),
        (
            "phone = \"number\", country = \"KE\"",
            "account = \"till:{number}\"",
            "no `pay` tool here",
        ),
        ("\"first\", \"last\"", "", "the fields of the `name`"),
    ] {
        bed.write(
            "bank.toml",
            format!("{MANIFEST}{}", LOOK_UP.replace(old, new)),
        );
        bed.lango(&["check"]).await.fails_with(cause);
    }
}
