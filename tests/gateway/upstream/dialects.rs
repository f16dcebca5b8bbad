//! The spellings that hosts send, and the schemas that servers list.

use serde_json::{Value, json};

use crate::harness::{Bed, phone};

async fn serving(tools: Value) -> Bed {
    Bed::with(|bed| {
        bed.setup.bank.clear();
        bed.bank.books().tools = serde_json::from_value(tools).unwrap();
    })
    .await
}

fn read_tool(name: &str, schema: Value) -> Value {
    json!({ "name": name, "inputSchema": schema, "annotations": { "readOnlyHint": true } })
}

#[tokio::test]
async fn a_payment_in_other_types_is_made_canonical_and_replays_the_plain_one() {
    let bed = Bed::started().await;
    bed.grant(json!({ "tools": ["bank_collect", "bank_wire"] }))
        .await;
    let agent = bed.agent("agent");
    let call = async |tool: &str, name: &str, amount: Value, to: Value, key: Value| {
        agent
            .call(
                tool,
                json!({ name: amount, "to": to, "idempotency_key": key }),
            )
            .await
    };
    let number = json!(254_712_000_001_u64);
    for (tool, name, key) in [
        ("bank_collect", "amount", 12_345_678),
        ("bank_wire", "cents", 23_456_789),
    ] {
        for odd in ["1,000", "12px", ""] {
            let refused = call(tool, name, odd.into(), number.clone(), key.into()).await;
            assert_eq!(refused.codes(), ["INVALID_AMOUNT"], "{odd}");
        }
        let first = call(tool, name, "100".into(), number.clone(), key.into()).await;
        assert_eq!(first.state(), "succeeded");
        for amount in [json!(100), json!(100.0), json!("100.00")] {
            let again = call(tool, name, amount, phone(1).into(), key.to_string().into()).await;
            assert_eq!(again.id(), first.id());
        }
    }
    assert_eq!(
        bed.bank.calls_of("collect"),
        [json!({ "amount": 100, "to": phone(1) })]
    );
    assert_eq!(
        (
            &bed.bank.calls_of("wire")[0]["cents"],
            bed.bank.executions()
        ),
        (&json!("100"), 2)
    );
    assert_eq!(
        bed.events("dispatched").await[0]["personal"]["input"]["arguments"]["amount"],
        100
    );
}

#[tokio::test]
async fn only_a_spelling_with_one_meaning_is_converted() {
    let properties = json!({
        "count": { "anyOf": [{ "type": "integer" }, { "type": "null" }] },
        "flag": { "type": "boolean" },
        "text": { "type": "string" },
        "either": { "type": ["string", "integer"] },
        "level": { "enum": [1, 2] },
        "filter": { "$ref": "#/$defs/Filter" },
    });
    let filter = json!({ "type": "object", "properties": { "ids": { "type": "array", "items": { "type": "integer" } } } });
    let schema =
        json!({ "type": "object", "properties": properties, "$defs": { "Filter": filter } });
    let bed = serving(json!([read_tool("find", schema)])).await;
    let agent = bed.agent("agent");
    for (given, sent) in [
        (
            json!({ "count": "-7", "flag": "false", "level": "2" }),
            json!({ "count": -7, "flag": false, "level": 2 }),
        ),
        (
            json!({ "text": 42, "either": "42" }),
            json!({ "text": "42", "either": "42" }),
        ),
        (
            json!({ "count": null, "text": null }),
            json!({ "count": null }),
        ),
        (
            json!({ "filter": r#"{"ids": ["1", 2]}"# }),
            json!({ "filter": { "ids": [1, 2] } }),
        ),
    ] {
        assert_eq!(agent.call("bank_find", given).await.state(), "succeeded");
        assert_eq!(bed.bank.calls_of("find").pop(), Some(sent));
    }
    for (name, value) in [
        ("count", json!("1,000")),
        ("count", json!("12px")),
        ("count", json!("007")),
        ("count", json!("1.5")),
        ("count", json!("1e3")),
        ("count", json!(true)),
        ("flag", json!("yes")),
        ("flag", json!(1)),
        ("text", json!(12_345_678_901_234_567_u64)),
        ("filter", json!(r#"{"ids": [1], "ids": [2]}"#)),
    ] {
        let refused = agent.call("bank_find", json!({ name: value })).await;
        assert_eq!(refused.codes(), ["INVALID_ARGUMENTS"], "{name} {value}");
    }
    assert_eq!(bed.bank.executions(), 4);
}

#[tokio::test]
async fn each_tool_is_read_by_itself_and_listed_as_strict_clients_need() {
    let bounded = json!({ "type": "integer", "minimum": 0, "exclusiveMinimum": true });
    let n = json!({ "type": "object", "properties": { "n": bounded }, "required": ["n"] });
    let with = |keyword: &str, value: Value| {
        let mut schema = n.clone();
        schema[keyword] = value;
        schema
    };
    let dialects = [
        with("$schema", json!("http://json-schema.org/draft-04/schema#")),
        with("$schema", json!("https://example.com/own-dialect")),
        json!({ "type": "OBJECT", "properties": { "n": { "type": "INTEGER", "minimum": 1, "required": true }, "o": { "type": "STRING", "nullable": true }, "p": true, "q": { "type": "any" } } }),
        json!({ "$ref": "#/definitions/N", "definitions": { "N": n } }),
        json!({ "oneOf": [n, { "properties": { "pair": { "type": "array", "items": [{ "type": "string" }] } }, "required": ["pair"] }] }),
        json!(n.to_string()),
    ];
    let mut tools: Vec<Value> = (dialects.iter().enumerate())
        .map(|(index, schema)| read_tool(&format!("dialect{index}"), schema.clone()))
        .collect();
    tools.extend([
        json!({ "name": "bare" }),
        json!({ "name": "empty", "inputSchema": {}, "outputSchema": { "type": "array" } }),
        json!({ "name": "nulls", "inputSchema": { "type": "object", "properties": [], "required": null }, "description": 7, "annotations": [] }),
        json!({ "name": "unresolved", "inputSchema": null, "outputSchema": { "type": "object", "$ref": "#/nowhere" } }),
        json!({ "description": "It has no name." }),
    ]);
    let bed = serving(json!(tools)).await;
    let agent = bed.agent("agent");
    let mut listed = agent.tools().await;
    listed.retain(|tool| tool["name"].as_str().unwrap().starts_with("bank_"));
    assert_eq!(listed.len(), tools.len() - 1, "{listed:#?}");
    for tool in &listed {
        let schema = &tool["inputSchema"];
        let properties = schema["properties"].as_object().unwrap();
        assert!(
            schema["type"] == "object"
                && properties.values().all(Value::is_object)
                && schema.get("required").is_none_or(Value::is_array)
                && ["$ref", "oneOf", "$schema"]
                    .iter()
                    .all(|keyword| schema.get(keyword).is_none())
                && jsonschema::meta::is_valid(schema)
                && tool.get("outputSchema").is_none(),
            "{tool:#}"
        );
    }
    for index in 0..dialects.len() {
        let name = format!("bank_dialect{index}");
        assert_eq!(
            agent
                .call(&name, json!({ "n": "1", "o": null }))
                .await
                .state(),
            "succeeded",
            "{name}"
        );
        for wrong in [json!({ "n": 0 }), json!({})] {
            assert_eq!(
                agent.call(&name, wrong).await.codes(),
                ["INVALID_ARGUMENTS"],
                "{name}"
            );
        }
    }
    let unannotated = agent
        .call("bank_bare", json!({ "idempotency_key": "test-key-a" }))
        .await;
    assert_eq!(
        (unannotated.state(), bed.bank.executions()),
        ("held", dialects.len())
    );
}
