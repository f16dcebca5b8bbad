//! Resources, prompts, completions, progress and changes, from several upstreams at once.

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::harness::{Bed, Client, Reply, Upstream, eventually, phone};

/// Gives the upstream a resource and a template under `scheme`, one resource that others have too, and a prompt.
fn stock(upstream: &Upstream, scheme: &str) {
    let resource = |uri: String| json!({ "uri": uri, "name": "r" });
    upstream.script(
        "resources/list",
        json!({ "resources": [resource(format!("{scheme}://all")), resource("docs://terms".to_owned())] }),
    );
    upstream.script(
        "resources/templates/list",
        json!({ "resourceTemplates": [{ "uriTemplate": format!("{scheme}://items/{{id}}"), "name": "t" }] }),
    );
    upstream.script(
        "resources/read",
        json!({ "contents": [{ "uri": "any://where", "text": scheme }] }),
    );
    upstream.script("prompts/list", json!({ "prompts": [{ "name": "advise" }] }));
    upstream.script(
        "prompts/get",
        json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": scheme } }] }),
    );
    upstream.script(
        "completion/complete",
        json!({ "completion": { "values": [scheme] } }),
    );
}

/// `bank` speaks the older protocol and `shop` the newer.
async fn two_upstreams(change: impl FnOnce(&mut Bed)) -> (Bed, Upstream) {
    let shop = Upstream::start();
    shop.books().is_modern = true;
    stock(&shop, "shop");
    let bed = Bed::with(|bed| {
        stock(&bed.bank, "bank");
        bed.bank.books().session = Some("s".to_owned());
        bed.setup.tables = format!("[upstreams.shop]\nurl = \"{}\"", shop.url());
        change(bed);
    });
    (bed.await, shop)
}

fn each(list: &Value, field: &str) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].as_str().unwrap().to_owned())
        .collect()
}

async fn read(client: &Client, uri: &str) -> Reply {
    client.rpc("resources/read", json!({ "uri": uri })).await
}

#[tokio::test]
async fn every_kind_of_request_reaches_its_own_upstream_in_either_era() {
    let (bed, shop) = two_upstreams(|_| {}).await;
    let agent = bed.agent("agent");
    for is_modern in [false, true] {
        let ask = async |method, params| {
            let reply = if is_modern {
                agent.modern(method, params).await
            } else {
                agent.rpc(method, params).await
            };
            assert_eq!(
                reply.result().get("resultType").is_some(),
                is_modern,
                "{reply:?}"
            );
            reply.result().clone()
        };
        let qualified = [
            "lango://upstreams/bank/docs://terms",
            "lango://upstreams/shop/docs://terms",
        ];
        let resources = each(&ask("resources/list", json!({})).await["resources"], "uri");
        assert_eq!(
            resources,
            [
                "bank://all",
                qualified[0],
                "shop://all",
                qualified[1],
                "lango://profile",
                "lango://budgets"
            ]
        );
        let templates = each(
            &ask("resources/templates/list", json!({})).await["resourceTemplates"],
            "uriTemplate",
        );
        assert_eq!(
            templates,
            [
                "bank://items/{id}",
                "shop://items/{id}",
                "lango://runs/{run}"
            ]
        );
        assert_eq!(
            each(&ask("prompts/list", json!({})).await["prompts"], "name"),
            ["bank_advise", "shop_advise"]
        );

        for (name, qualified) in ["bank", "shop"].into_iter().zip(qualified) {
            for uri in [
                &format!("{name}://all"),
                &format!("{name}://items/7"),
                qualified,
            ] {
                assert_eq!(
                    ask("resources/read", json!({ "uri": uri })).await["contents"][0]["text"],
                    name
                );
            }
            let prompt = format!("{name}_advise");
            assert_eq!(
                ask("prompts/get", json!({ "name": prompt })).await["messages"][0]["content"]["text"],
                name
            );
            for reference in [
                json!({ "type": "ref/prompt", "name": prompt }),
                json!({ "type": "ref/resource", "uri": format!("{name}://items/{{id}}") }),
            ] {
                let params = json!({ "ref": reference, "argument": { "name": "id", "value": "" } });
                assert_eq!(
                    ask("completion/complete", params).await["completion"]["values"][0],
                    name
                );
            }
        }
    }
    assert_eq!(
        [
            &shop.asked("resources/read")[2]["uri"],
            &bed.bank.asked("prompts/get")[0]["name"]
        ],
        ["docs://terms", "advise"]
    );
    assert_eq!(
        shop.asked("completion/complete")[0]["ref"]["name"],
        "advise"
    );
}

#[tokio::test]
async fn an_ambiguous_or_unknown_name_reaches_no_upstream() {
    let (bed, shop) = two_upstreams(|_| {}).await;
    let agent = bed.agent("agent");
    assert!(
        read(&agent, "docs://terms")
            .await
            .text()
            .contains("bank and shop all offer")
    );
    assert_eq!(
        read(&agent, "other://thing").await.body["error"]["code"],
        -32002
    );
    assert_eq!(
        agent
            .rpc("prompts/get", json!({ "name": "advise" }))
            .await
            .body["error"]["code"],
        -32602
    );
    assert!(bed.bank.asked("resources/read").is_empty() && shop.asked("resources/read").is_empty());
}

#[tokio::test]
async fn resource_reads_and_prompts_pass_scope_policy_and_audit() {
    let rule = "package lango.rules.private\nblock contains {\"code\": \"PRIVATE\", \"message\": \"m\"} if {\n\
                input.tool.upstream == \"bank\"\n[input.tool.name, object.get(input.arguments, \"uri\", \"\")] in \
                {[\"resources/read\", \"bank://items/ceo\"], [\"prompts/get\", \"\"]}\n}";
    let (bed, _shop) = two_upstreams(|bed| _ = bed.write("policies/private.rego", rule)).await;
    let (agent, unscoped) = (bed.agent("agent"), bed.holder_of("agent", "payments:quote"));

    assert_eq!(
        unscoped.rpc("resources/list", json!({})).await.result()["resources"],
        json!([])
    );
    assert_eq!(
        [
            read(&unscoped, "bank://all").await.status,
            read(&unscoped, "lango://profile").await.status
        ],
        [403, 403]
    );
    for uri in [
        "bank://items/ceo",
        "lango://upstreams/bank/bank://items/ceo",
    ] {
        assert_eq!(read(&agent, uri).await.codes(), ["PRIVATE"]);
    }
    assert_eq!(
        agent
            .rpc("prompts/get", json!({ "name": "bank_advise" }))
            .await
            .codes(),
        ["PRIVATE"]
    );
    assert!(
        bed.bank.asked("resources/read").is_empty() && bed.bank.asked("prompts/get").is_empty()
    );

    read(&agent, "bank://items/7").await;
    assert_eq!(bed.events("refused").await.len(), 5);
    assert_eq!(
        bed.events("read").await[0]["personal"]["input"]["arguments"]["uri"],
        "bank://items/7"
    );
}

#[tokio::test]
async fn a_misbehaving_upstream_gives_a_visible_error_and_never_an_empty_success() {
    let broken = json!({ "error": { "code": -32603, "message": "disk on fire" } });
    let bed = Bed::with(|bed| bed.bank.script("prompts/list", broken.clone())).await;
    let agent = bed.agent("agent");
    assert!(
        agent
            .rpc("prompts/list", json!({}))
            .await
            .text()
            .contains("bank is failing")
    );
    assert!(
        bed.person("ann").get("/api/upstreams").await.body[0]["problem"]
            .as_str()
            .unwrap()
            .contains("disk on fire")
    );
    assert_eq!(agent.read().await.state(), "succeeded");

    bed.bank.script("balance", broken);
    assert_eq!(
        agent.read().await.body["error"],
        json!({ "code": -32603, "message": "disk on fire" })
    );
    for nonsense in [json!({}), json!({ "prompts": [] })] {
        bed.bank.script("balance", nonsense);
        assert_eq!(agent.read().await.codes(), ["UPSTREAM_ERROR"]);
    }
}

#[tokio::test]
async fn progress_is_relayed_under_the_callers_token_and_never_hides_a_402() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let pay = |amount: u32| {
        let arguments = json!({ "amount": amount, "to": phone(1), "note": "progress", "idempotency_key": format!("paying-{amount}") });
        agent.modern_request(
            "tools/call",
            json!({ "name": "bank_pay", "arguments": arguments, "_meta": { "progressToken": "mine" } }),
        )
    };
    let messages: Vec<Value> = agent.events(pay(10)).await.collect().await;
    let steps: Vec<_> = messages
        .iter()
        .map(|it| {
            (
                it["params"]["progressToken"].as_str(),
                it["params"]["progress"].as_f64(),
            )
        })
        .collect();
    assert_eq!(
        steps,
        [
            (Some("mine"), Some(0.5)),
            (Some("mine"), Some(1.0)),
            (None, None)
        ]
    );
    assert_eq!(messages[2]["result"]["structuredContent"]["status"], "paid");
    assert_eq!(
        (
            agent.send(pay(1000)).await.status.as_u16(),
            bed.events("refused").await.len()
        ),
        (402, 1)
    );
}

#[tokio::test]
async fn changes_reach_listeners_of_both_eras_and_a_new_tool_stays_withheld() {
    let (bed, _shop) = two_upstreams(|_| {}).await;
    let agent = bed.agent("agent");
    let wanted = json!({ "toolsListChanged": true, "promptsListChanged": true, "resourceSubscriptions": ["bank://items/7"] });
    let mut modern = agent
        .events(agent.modern_request("subscriptions/listen", json!({ "notifications": wanted })))
        .await;
    assert_eq!(
        modern.next().await.unwrap()["method"],
        "notifications/subscriptions/acknowledged"
    );
    eventually("the subscription", async || {
        bed.bank.asked("resources/subscribe").len() == 1
    })
    .await;
    let mut legacy = agent
        .events(
            agent
                .http
                .get(format!("{}/mcp", agent.base))
                .header("accept", "text/event-stream"),
        )
        .await;
    agent
        .rpc("resources/subscribe", json!({ "uri": "bank://items/7" }))
        .await;

    bed.bank
        .announce(
            "notifications/resources/updated",
            json!({ "uri": "bank://items/7" }),
        )
        .await;
    for listener in [&mut modern, &mut legacy] {
        assert_eq!(
            listener.next().await.unwrap()["params"]["uri"],
            "bank://items/7"
        );
    }

    bed.bank.books().tools[0]["description"] = "Now also pays.".into();
    bed.bank
        .announce("notifications/tools/list_changed", json!({}))
        .await;
    for listener in [&mut modern, &mut legacy] {
        assert_eq!(
            listener.next().await.unwrap()["method"],
            "notifications/tools/list_changed"
        );
    }
    assert_eq!(agent.read().await.codes(), ["TOOL_WITHHELD"]);
}

#[tokio::test]
async fn a_read_may_ask_for_input_and_its_state_is_bound_to_the_agent_and_the_call() {
    let (bed, shop) = two_upstreams(|_| {}).await;
    let question = json!({ "method": "elicitation/create", "params": { "mode": "form", "message": "Which?", "requestedSchema": { "type": "object", "properties": {} } } });
    shop.script(
        "balance",
        json!({ "resultType": "input_required", "inputRequests": { "q": question }, "requestState": "theirs" }),
    );
    let meta =
        json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": { "form": {} } } });
    let first = bed
        .agent("agent")
        .modern(
            "tools/call",
            json!({ "name": "shop_balance", "_meta": meta }),
        )
        .await;
    assert_eq!(
        first.result()["inputRequests"]["q"]["params"]["message"],
        "Which?"
    );
    assert_eq!(
        shop.asked("tools/call")[0]["_meta"]["io.modelcontextprotocol/clientCapabilities"],
        meta["io.modelcontextprotocol/clientCapabilities"]
    );
    assert_eq!(
        bed.agent("agent")
            .call("shop_balance", json!({}))
            .await
            .codes(),
        ["UPSTREAM_ERROR"]
    );

    shop.books().scripted.remove("balance");
    let (state, answers) = (
        first.result()["requestState"].as_str().unwrap(),
        json!({ "q": { "action": "accept" } }),
    );
    let resume = async |agent: &str, state: &str, arguments: Value| {
        let params = json!({ "name": "shop_balance", "arguments": arguments, "requestState": state, "inputResponses": answers });
        bed.agent(agent).modern("tools/call", params).await
    };
    assert_eq!(resume("agent", state, json!({})).await.state(), "succeeded");
    let sent = shop.asked("tools/call").pop().unwrap();
    assert_eq!(
        (&sent["requestState"], &sent["inputResponses"]),
        (&json!("theirs"), &answers)
    );

    let mut refused = vec![
        resume("other", state, json!({})).await,
        resume("agent", state, json!({ "note": "different" })).await,
        resume("agent", &state.replace("theirs", "forged"), json!({})).await,
    ];
    bed.advance(600).await;
    refused.push(resume("agent", state, json!({})).await);
    assert!(
        refused
            .iter()
            .all(|reply| reply.codes() == ["INVALID_REQUEST"])
            && shop.reads() == 1,
        "{refused:?}"
    );
}

#[tokio::test]
async fn an_agent_reads_the_profile_its_budgets_and_only_its_own_runs() {
    let bed = Bed::with(|bed| bed.setup.bank += "\ntools.quote.cost = \"0.1 USD\"").await;
    let agent = bed.agent("agent").with_header("lango-run", "job:1");
    let document = async |uri| -> Value {
        serde_json::from_str(
            read(&bed.agent("agent"), uri).await.result()["contents"][0]["text"]
                .as_str()
                .unwrap(),
        )
        .unwrap()
    };
    assert_eq!(
        document("lango://profile").await["limits"]["KES"]["per_payment_minor"],
        25_000_000
    );

    agent.call("bank_quote", json!({})).await;
    let held = agent.pay("a", 100, 1).await;
    assert_eq!(document("lango://runs/job:1").await["status"], "waiting");
    assert_eq!(
        document("lango://budgets").await["budgets"][2]["remaining"],
        "900 KES"
    );

    bed.person("ann").approve(held.id()).await;
    agent.call("bank_quote", json!({})).await;
    let run = document("lango://runs/job%3A1").await;
    assert_eq!(
        [&run["version"], &run["status"], &run["cost_usd"]],
        [&json!(1), &json!("cut_off"), &json!("0.1")]
    );
    assert_eq!(run["stop_reason"]["budget"], "run-cost");
    assert_eq!(
        [each(&run["steps"], "tool"), each(&run["steps"], "state")],
        [
            ["quote", "pay", "quote"],
            ["succeeded", "succeeded", "blocked"]
        ]
    );
    assert_eq!(
        read(&bed.agent("other"), "lango://runs/job:1")
            .await
            .codes(),
        ["NOT_FOUND"]
    );
}
