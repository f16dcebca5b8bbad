//! The admin API as a whole: its scopes, its OpenAPI document, and whom it shows personal data.

use serde_json::{Value, json};

use crate::harness::{AGENT_SCOPES, Bed, PERSON_SCOPES, phone};
use crate::ledger::batches;

/// Every route of the served document: its method, its path with `id` filled in, and its description.
async fn routes(bed: &Bed, id: &str) -> (Vec<(String, String, Value)>, Value) {
    let document = bed.bearer("").get("/api/openapi.json").await.body;
    let routes = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            let path = path
                .replace("{id}", id)
                .replace("{name}", "bank")
                .replace("{by}", "agent")
                .replace("{format}", "csv");
            methods
                .as_object()
                .unwrap()
                .iter()
                .map(move |(method, it)| (method.clone(), path.clone(), it.clone()))
        });
    (routes.collect(), document["components"].clone())
}

#[tokio::test]
async fn each_route_refuses_the_wrong_scope() {
    let bed = Bed::started().await;
    let id = bed.agent("agent").pay("a", 10, 1).await.id().to_owned();
    let (routes, _) = routes(&bed, &id).await;
    assert!(routes.len() >= 27);
    for (method, path, described) in routes {
        let needed = match path.rsplit('/').next().unwrap() {
            "approve" | "deny" | "strike" => "approvals:decide",
            "batches" | "cancel" if method == "post" => "approvals:decide admin:budget",
            "users" | "clients" | "grants" => "admin:budget",
            "audit" => "compliance:read",
            _ if method == "post" => "admin:budget",
            _ if path.starts_with("/api/statements") => "admin:budget compliance:read",
            _ => PERSON_SCOPES,
        };
        assert_eq!(
            described["security"],
            needed
                .split(' ')
                .map(|it| json!({ "bearer": [it] }))
                .collect::<Value>(),
            "{path}"
        );
        let everything_else = bed.holder_of(
            "ann",
            &(needed.split(' ')).fold(format!("{AGENT_SCOPES} {PERSON_SCOPES}"), |held, scope| {
                held.replace(scope, "")
            }),
        );
        for (client, status) in [(bed.bearer(""), 401), (everything_else, 403)] {
            let reply = if method == "get" {
                client.get(&path).await
            } else {
                client.post(&path, json!({})).await
            };
            assert_eq!(reply.status, status, "{method} {path}");
            assert!(status == 401 || reply.codes() == ["INSUFFICIENT_SCOPE"]);
        }
    }
    assert_eq!(
        (bed.state_of(&id).await.as_str(), bed.bank.executions()),
        ("held", 0)
    );
}

#[tokio::test]
async fn what_the_api_answers_fits_its_openapi_document() {
    let bed = batches::bed_with(|_| {}).await;
    let batch = batches::ask(&bed.agent("agent"), "batch", &[(10, 2)]).await;
    let (ann, held) = (
        bed.person("ann"),
        bed.agent("agent").pay_noting("a", 10, 1, "odd").await,
    );
    ann.approve(held.id()).await;
    ann.settle(held.id(), "failed").await;
    bed.grant(json!({})).await;
    for (path, body) in [
        ("users", json!({ "name": "bob" })),
        ("clients", json!({ "name": "bot" })),
        ("freeze", json!({})),
    ] {
        assert_eq!(ann.post(&format!("/api/{path}"), body).await.status, 200);
    }
    let (routes, components) = routes(&bed, held.id()).await;
    let statement = crate::evidence::statements::an_import(&bed).await;
    for (_, path, described) in routes.into_iter().filter(|(method, ..)| method == "get") {
        let path = path
            .replace(&format!("/api/statements/{}", held.id()), &statement)
            .replace(
                &format!("{}/rows", held.id()),
                &format!("{}/rows", batch.id()),
            )
            .replace("/items", "/items?section=outside");
        let content = &described["responses"]["200"]["content"];
        if content.get("*/*").is_some() {
            let file = ann.get(&path).await;
            assert!(file.headers.contains_key("content-disposition"), "{file:?}");
            continue;
        }
        let mut schema = content["application/json"]["schema"].clone();
        schema["components"] = components.clone();
        let (validator, reply) = (
            jsonschema::validator_for(&schema).unwrap(),
            ann.get(&path).await,
        );
        assert!(
            reply.status == 200
                && validator.is_valid(&reply.body)
                && !validator.is_valid(&json!([{}])),
            "{path}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn personal_data_is_masked_for_all_but_whoever_must_decide_or_settle() {
    let per_payee =
        "[[budgets]]\nname = \"payee\"\nper = \"payee\"\nwindow = \"day\"\nlimit = \"900 KES\"";
    let bed = Bed::with(|bed| bed.setup.tables = per_payee.to_owned()).await;
    let held = bed
        .agent("agent")
        .pay_noting("a", 10, 1, "rent for Flat 4")
        .await;
    let seen_by = async |scope: &str| {
        let mut seen = String::new();
        for path in [
            "payments",
            "budgets",
            &format!("payments/{}/timeline", held.id()),
        ] {
            seen += &bed
                .holder_of("viewer", scope)
                .get(&format!("/api/{path}"))
                .await
                .body
                .to_string();
        }
        assert!(seen.contains("+254•••001"));
        ["712000001", "Flat 4", "A123456789Z"].map(|personal| seen.contains(personal))
    };
    assert_eq!(seen_by("approvals:decide").await, [true, true, false]);
    assert_eq!(seen_by("admin:budget compliance:read").await, [false; 3]);

    let answer = format!("Accepted for {}, tax PIN A123456789Z", phone(1));
    bed.bank.script(
        "pay",
        json!({ "content": [{ "type": "text", "text": answer }] }),
    );
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "unknown"
    );
    assert_eq!(
        (
            seen_by("admin:budget").await,
            seen_by("approvals:decide").await
        ),
        ([true; 3], [false; 3])
    );
    bed.person("ann").settle(held.id(), "succeeded").await;
    assert_eq!(seen_by(PERSON_SCOPES).await, [false; 3]);
    let search = async |scope| {
        bed.holder_of("viewer", scope)
            .get("/api/payments?search=0712000001")
            .await
            .body
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        (
            search("admin:budget").await,
            search("compliance:read").await
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn an_auditor_does_not_see_the_words_of_an_upstreams_error() {
    let bed = Bed::started().await;
    let rejected = bed
        .mandated("agent")
        .await
        .pay_noting("a", 10, 1, "rpc")
        .await;
    let sees = async |scope| {
        let call = bed
            .holder_of("viewer", scope)
            .get(&format!("/api/payments/{}", rejected.id()))
            .await;
        assert!(call.codes().contains(&"UPSTREAM_ERROR"));
        call.body.to_string().contains("internal")
    };
    assert_eq!(
        (sees("admin:budget").await, sees("compliance:read").await),
        (true, false)
    );
}

#[tokio::test]
async fn polling_does_not_crowd_a_timeline_and_is_all_in_the_log() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.agent("agent"), bed.person("ann"));
    let held = agent.pay("a", 10, 1).await;
    for _ in 0..3 {
        agent.pay("a", 10, 1).await;
    }
    ann.approve(held.id()).await;
    agent.pay("a", 10, 1).await;
    let timeline = ann
        .get(&format!("/api/payments/{}/timeline", held.id()))
        .await
        .body;
    let events: Vec<_> = timeline
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["event"])
        .collect();
    assert_eq!(
        events,
        [
            "held",
            "replayed",
            "voted",
            "dispatched",
            "outcome",
            "replayed"
        ]
    );
    assert_eq!(bed.events("replayed").await.len(), 4);
}
