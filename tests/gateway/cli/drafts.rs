//! `lango upstreams add`.

use serde_json::json;

use crate::harness::{Bed, lango};

/// The draft, once its rail has been chosen.
fn draft_of(bed: &Bed) -> String {
    let draft = std::fs::read_to_string(bed.dir().join("upstreams/bank.toml")).unwrap();
    draft.replace("\n# rail = ", "\nrail = ")
}

#[tokio::test]
async fn a_guess_about_money_counts_only_once_it_is_confirmed() {
    let mut bed = Bed::new();
    bed.bank.books().tools[3]["description"] = "Wires.\n[tools.unlisted]\neffect = \"pay\"".into();
    let arguments = [
        "upstreams",
        "add",
        "bank",
        &bed.bank.url(),
        "--header",
        "X-Key: ${KEY}",
        "--json",
    ];
    let add = async || lango(bed.dir(), &arguments, &[("KEY", "KEY-MARKER")]).await;
    let drafted = add().await.json();
    assert_eq!(
        drafted["unconfirmed"],
        json!(["collect", "pay", "quote", "refund_all", "rename", "wire"])
    );
    assert!(
        drafted["configuration"]
            .as_str()
            .unwrap()
            .ends_with("headers.X-Key = \"${KEY}\"\n")
    );
    assert_eq!(bed.bank.books().headers[0]["x-key"], "KEY-MARKER");
    assert!(bed.bank.asked("tools/call").is_empty());
    add().await.fails_with("already exists");

    bed.setup.bank = format!("manifest = {}", drafted["manifest"]);
    bed.start().await;
    let agent = bed.mandated("agent").await;
    assert_eq!(
        agent.tool_names().await[..3],
        ["bank_balance", "bank_unlisted", "lango_status"]
    );
    assert!(agent.pay("a", 10, 1).await.text().contains("is a guess"));

    let draft = draft_of(&bed);
    assert!(
        draft.contains("argument = \"cents\", unit = \"minor\""),
        "{draft}"
    );
    bed.write(
        "upstreams/bank.toml",
        draft.replace("[tools.pay]\nunconfirmed = true", "[tools.pay]"),
    );
    bed.start().await;
    let paid = bed
        .agent("agent")
        .pay_with(
            "a",
            json!({ "amount": 10, "to": "acct-1", "confirm": true }),
        )
        .await;
    assert_eq!(
        (
            paid.state(),
            bed.bank.executions(),
            bed.spent("daily").await.as_str()
        ),
        ("unknown", 1, "10 KES")
    );
}

#[tokio::test]
async fn a_known_server_gets_its_shipped_manifest_and_a_dead_one_gets_nothing() {
    let bed = Bed::new();
    let printed = bed
        .lango(&["upstreams", "add", "box", "--", "lango", "sandbox"])
        .await
        .ok();
    assert!(
        printed.contains("manifest = \"sandbox\"\ncommand = [\"lango\", \"sandbox\"]"),
        "{printed}"
    );
    bed.write("lango.toml", format!("profile = \"en-KE\"\n{printed}"));
    bed.lango(&["check"]).await.ok();

    bed.lango(&["upstreams", "add", "gone", "--", "./no-such-server"])
        .await
        .fails_with("cannot start");
    bed.lango(&["upstreams", "add", "../out", "--", "lango", "sandbox"])
        .await
        .fails_with("only letters");
    assert!(!bed.dir().join("upstreams").exists());
}

#[tokio::test]
async fn a_draft_takes_whatever_may_move_money_for_a_payment() {
    let mut bed = Bed::new();
    let tool = |name: &str, argument: &str, kind: &str, is_read_only: bool| {
        let schema = json!({ "type": "object", "properties": { argument: { "type": kind } } });
        json!({ "name": name, "inputSchema": schema, "annotations": { "readOnlyHint": is_read_only } })
    };
    bed.bank.books().tools = vec![
        tool("make_api_request", "request", "object", false),
        tool("pay_order", "id", "string", false),
        tool("pay_quote", "id", "string", false),
        tool("balance_transfer", "id", "string", true),
        tool("get_transfer", "id", "string", true),
    ];
    let drafted = bed
        .lango(&["upstreams", "add", "bank", &bed.bank.url(), "--json"])
        .await
        .json();
    assert_eq!(
        drafted["unconfirmed"],
        json!([
            "balance_transfer",
            "make_api_request",
            "pay_order",
            "pay_quote"
        ])
    );

    // Confirmed without a thought.
    let draft = draft_of(&bed);
    assert_eq!(
        draft
            .matches("\neffect = \"pay\"\nimplicit_amount = true")
            .count(),
        4,
        "{draft}"
    );
    bed.write("bank.toml", draft.replace("\nunconfirmed = true", ""));
    bed.start().await;
    let agent = bed.mandated("agent").await;
    for tool in [
        "bank_make_api_request",
        "bank_pay_order",
        "bank_pay_quote",
        "bank_balance_transfer",
    ] {
        let refused = agent.call(tool, json!({ "idempotency_key": tool })).await;
        assert!(
            refused.state() == "blocked" && refused.codes().contains(&"IMPLICIT_AMOUNT"),
            "{refused:?}"
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_draft_finds_paths_lists_cases_earlier_results_and_second_steps() {
    let mut bed = Bed::new();
    crate::upstream::shapes::prepare(&mut bed);
    let money = json!({ "type": "object", "properties": { "value": { "type": "string" }, "currency_code": { "type": "string" } } });
    let properties = json!({ "action": { "enum": ["list", "send"] }, "amount": money, "tip": { "type": "string" }, "phone": { "type": "string" } });
    let source = json!({ "name": "create_recipient", "inputSchema": { "type": "object" } });
    let wallet =
        json!({ "name": "wallet", "inputSchema": { "type": "object", "properties": properties } });
    bed.bank.books().tools.extend([wallet, source]);
    bed.lango(&["upstreams", "add", "bank", &bed.bank.url()])
        .await
        .ok();
    let draft = draft_of(&bed);
    for line in [
        "# when = { service = \"VALUE\", method = \"VALUE\" }",
        "json = [\"body\"]",
        "amount = { argument = \"transfers[].amount\"",
        "currency_argument = \"transfers[].currency\"",
        "amount = { from = \"quote\", argument = \"quote\" }",
        "payee = { from = \"recipient\", argument = \"recipient\" }",
        "remember = [{ kind = \"quote\", id = \"FIELD\", amount",
        "changes = { kind = \"quote\", argument = \"quote\" }",
        "completes = { kind = \"first_step\", argument = \"transfer_code\" }",
        "fees = [{ argument = \"tip\" }]",
    ] {
        assert!(draft.contains(line), "{line}\n{draft}");
    }

    // Only the tool with cases is confirmed.
    let (others, wallet) = draft.split_at(draft.find("[tools.wallet.cases.list]").unwrap());
    bed.write(
        "bank.toml",
        others.to_owned() + &wallet.replacen("unconfirmed = true\n", "", 2),
    );
    bed.start().await;
    let agent = bed.agent("agent");
    let amount = json!({ "value": "12.50", "currency_code": "KES" });
    let arguments = json!({ "action": "send", "amount": amount, "tip": "1", "phone": "0712000001", "idempotency_key": "test-key-a" });
    let held = agent.call("bank_wallet", arguments).await;
    assert_eq!((held.state(), bed.bank.executions()), ("held", 0));
    assert_eq!(bed.payment(held.id()).await["amount"], "13.50 KES");
    assert_eq!(
        agent
            .call("bank_wallet", json!({ "action": "list" }))
            .await
            .state(),
        "succeeded"
    );
}
