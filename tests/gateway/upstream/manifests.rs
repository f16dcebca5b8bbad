//! A manifest or a callback format that would protect nothing is refused, or its tool withheld.

use serde_json::json;

use crate::harness::{Bed, MANIFEST, phone};

const DECLINED: &str = "equals = { status = \"declined\" }";
const RAIL: &str = "rail = \"bank\"";
const SET: &str = "set = { confirm = true }";

#[tokio::test]
async fn a_manifest_whose_protections_cannot_hold_is_refused_with_the_cause() {
    let bed = Bed::new();
    bed.write_config();
    let with_set = |more: &str| MANIFEST.replace(SET, &format!("{SET}\n{more}"));
    for (manifest, cause) in [
        (
            MANIFEST.replace(DECLINED, ""),
            "rule 3 of [[outcomes.transfer]] gives the money back without proof",
        ),
        (
            MANIFEST.replace(DECLINED, "is_error = true"),
            "without proof",
        ),
        (
            MANIFEST.replace(DECLINED, "absent = [\"reference\"]"),
            "without proof",
        ),
        (MANIFEST.replace(DECLINED, "text = '.*'"), "without proof"),
        (
            MANIFEST.replace("equals = { status = \"paid\" }", ""),
            "calls any answer a success",
        ),
        (
            MANIFEST.replace("equals = { status = \"accepted\" }", ""),
            "is never reached",
        ),
        (
            with_set("patterns = { note = '[a-z]+' }"),
            "would match anywhere",
        ),
        (
            with_set("require = [\"callback_url\"]"),
            "also denied or filled in",
        ),
        (
            with_set("idempotency_argument = \"confirm\""),
            "filled in two ways",
        ),
        (
            format!(
                "routes = {{ none = [] }}\n{}",
                with_set("routes = \"none\"")
            ),
            "would allow any call",
        ),
        (
            with_set("status = { tool = \"balance\", argument = \"note\", outcomes = [] }"),
            "needs `outcomes`",
        ),
        (
            with_set(
                "callback = { arguments = [\"note\"], format = \"daraja\", when = { fee = 1 } }",
            ),
            "`callback.when`",
        ),
        (
            with_set("moves_money = false"),
            "is for a `read`, or a `write`",
        ),
        (MANIFEST.replace(RAIL, ""), "it needs a `rail`"),
        (
            "[tools.refund_all]\neffect = 'collect'\nimplicit_amount = true".to_owned(),
            "it needs a `rail`",
        ),
        (
            with_set("routes = \"some\"")
                .replace("[tools.collect]", "[tools.collect]\nrail = 'bank'")
                .replace(
                    RAIL,
                    "routes.some = [{ arguments = { currency = 'KES' }, rail = 'bank' }, \
                 { arguments = { currency = 'UGX' } }]",
                ),
            "tool pay: it needs a `rail`",
        ),
    ] {
        bed.write("bank.toml", manifest);
        let checked = bed.lango(&["check"]).await;
        assert!(checked.stderr.contains("bank.toml:"), "{}", checked.stderr);
        checked.fails_with(cause);
    }
}

#[tokio::test]
async fn a_files_rail_binds_a_tool_that_states_no_amount() {
    let implicit = "[tools.refund_all]\neffect = 'collect'\nimplicit_amount = true";
    let bed =
        Bed::with(|bed| _ = bed.write("bank.toml", format!("rail = 'card'\n{implicit}"))).await;
    let refused = bed
        .agent("agent")
        .call("bank_refund_all", json!({ "idempotency_key": "collect-1" }))
        .await;
    assert!(
        refused.state() == "blocked" && refused.codes().contains(&"RAIL_NOT_IN_PROFILE"),
        "{refused:?}"
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_tool_whose_schema_defeats_its_entry_is_withheld() {
    let start = MANIFEST.find("[tools.pay]").unwrap();
    let as_read = format!("{}[tools.pay]\neffect = \"read\"\n", &MANIFEST[..start]);
    let status = "status = { tool = \"balance\", argument = \"note\", outcomes = [\"transfer\"], when = { rail = 1 } }";
    for (manifest, cause) in [
        (as_read, "calls it a read, but it takes `amount`"),
        (
            MANIFEST.replace("currency_argument = \"currency\"", "currency = \"KES\""),
            "could name another in `currency`",
        ),
        (
            MANIFEST.replace(SET, &format!("{SET}\n{status}")),
            "`rail`, which the tool does not have",
        ),
        (
            MANIFEST
                .replace(SET, "")
                .replace("[\"callback_url\"]", "[\"confirm\"]"),
            "it needs `confirm`",
        ),
    ] {
        let bed = Bed::with(|bed| _ = bed.write("bank.toml", manifest)).await;
        let refused = bed.mandated("agent").await.pay("a", 10, 1).await;
        assert!(
            refused.codes() == ["TOOL_WITHHELD"] && refused.text().contains(cause),
            "{}",
            refused.text()
        );
        assert_eq!(bed.bank.executions(), 0);
    }
}

#[tokio::test]
async fn a_fixed_amount_is_counted_and_never_replaces_the_agents_own() {
    let fixed = MANIFEST.replace(SET, "set = { confirm = true, amount = 100.0 }");
    let bed = Bed::with(|bed| _ = bed.write("bank.toml", fixed)).await;
    let agent = bed.agent("agent");
    assert!(
        agent
            .pay("a", 5, 1)
            .await
            .text()
            .contains("`amount` is fixed")
    );
    let held = agent.pay_with("b", json!({ "to": phone(1) })).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (1, "100 KES")
    );
}

#[tokio::test]
async fn no_agent_chooses_where_a_result_is_posted_even_with_no_manifest() {
    let bed = Bed::with(|bed| {
        bed.setup.bank.clear();
        let needs_one = json!({ "properties": { "result_url": {} }, "required": ["result_url"] });
        bed.bank.books().tools[1]["inputSchema"] = needs_one;
    })
    .await;
    let (agent, url) = (bed.agent("agent"), "https://elsewhere.example");
    for arguments in [
        json!({ "callback_url": url }),
        json!({ "QueueTimeOutURL": url }),
        json!({ "webhook": url }),
        json!({ "request": { "items": [{ "notificationUrl": url }] } }),
    ] {
        assert_eq!(
            agent.call("bank_balance", arguments.clone()).await.codes(),
            ["INVALID_ARGUMENTS"],
            "{arguments}"
        );
    }
    assert!(
        agent
            .call("bank_quote", json!({ "result_url": url }))
            .await
            .text()
            .contains("it needs `result_url`")
    );
    assert!(
        !json!(agent.tools().await)
            .to_string()
            .contains("callback_url")
    );
    assert!(bed.bank.asked("tools/call").is_empty());
    assert_eq!(
        agent
            .call("bank_balance", json!({ "logo_url": url }))
            .await
            .state(),
        "succeeded"
    );
}

#[tokio::test]
async fn a_callback_format_that_would_settle_on_no_evidence_is_refused_with_the_cause() {
    let mut bed = Bed::new();
    bed.setup.tables =
        "[callbacks.own]\nformat = \"own.toml\"\nupstream = \"bank\"\nsecret = \"a-long-and-unguessable-one\"".into();
    bed.write_config();
    let good = include_str!("../../../upstreams/callbacks/mtn-momo.toml");
    bed.write("own.toml", good);
    bed.lango(&["check"]).await.ok();
    for (old, new, cause) in [
        (
            "amount = \"amount\", ",
            "",
            "event 1: rule 1 of its `outcomes` would settle a call of any amount",
        ),
        (
            ", equals = { status = \"FAILED\" }",
            "",
            "rule 2 of its `outcomes` gives the money back without proof",
        ),
        (
            "equals = { status = \"FAILED\" }",
            "text = 'FAILED'",
            "which no callback has",
        ),
        ("[\"externalId\"]", "[]", "`references` is empty"),
        (
            "[[events]]",
            "[[events]]\nwhen = { kind = [] }",
            "allows no value for `kind`",
        ),
        (
            "by = \"path\"",
            "by = \"secret\", header = \"X-Key: \"",
            "no name of an HTTP header",
        ),
    ] {
        bed.write("own.toml", good.replace(old, new));
        let checked = bed.lango(&["check"]).await;
        assert!(checked.stderr.contains("own.toml"), "{}", checked.stderr);
        checked.fails_with(cause);
    }
}
