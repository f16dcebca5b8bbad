//! Holds as MCP tasks.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, Reply, phone};

async fn ask(client: &Client, method: &str, mut params: Value) -> Reply {
    params["_meta"] = json!({ "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } } });
    client.modern(method, params).await
}

fn payment(payee: usize) -> Value {
    json!({ "name": "bank_pay", "arguments": { "amount": 100, "to": phone(payee), "idempotency_key": format!("payment-{payee}") } })
}

async fn task(client: &Client, id: &str) -> Value {
    ask(client, "tasks/get", json!({ "taskId": id }))
        .await
        .result()
        .clone()
}

#[tokio::test]
async fn a_hold_is_a_task_that_survives_a_restart_and_completes_with_the_result() {
    let mut bed = Bed::started().await;
    let created = ask(&bed.agent("agent"), "tools/call", payment(1)).await;
    let id = created.result()["taskId"].as_str().unwrap();
    assert_eq!(
        [&created.result()["resultType"], &created.result()["status"]],
        ["task", "working"]
    );
    assert_eq!((created.id(), created.state()), (id, "held"));

    bed.start().await;
    let agent = bed.agent("agent");
    assert_eq!(task(&agent, id).await["status"], "working");
    assert_eq!(
        ask(&agent, "tools/call", payment(1)).await.result()["taskId"],
        id
    );
    bed.person("ann").approve(id).await;

    ask(&agent, "tasks/cancel", json!({ "taskId": id })).await;
    let done = task(&agent, id).await;
    assert_eq!(
        [
            &done["status"],
            &done["result"]["structuredContent"]["reference"]
        ],
        ["completed", "R1"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_request_that_does_not_declare_tasks_gets_none() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").modern("tools/call", payment(1)).await;
    assert_eq!(
        (held.state(), &held.result()["resultType"]),
        ("held", &json!("complete"))
    );
    assert_eq!(
        bed.agent("agent")
            .modern("tasks/get", json!({ "taskId": held.id() }))
            .await
            .status,
        400
    );
}

#[tokio::test]
async fn no_answer_from_the_agents_client_approves_a_hold() {
    let bed = Bed::started().await;
    let agent = bed.agent("agent");
    let id = ask(&agent, "tools/call", payment(1)).await.id().to_owned();
    let accept = json!({ "approval": { "action": "accept", "content": { "approved": true } } });
    assert_eq!(
        ask(
            &agent,
            "tasks/update",
            json!({ "taskId": id, "inputResponses": accept })
        )
        .await
        .status,
        200
    );
    let mut repeated = payment(1);
    repeated["inputResponses"] = accept;
    assert_eq!(
        (
            agent.modern("tools/call", repeated).await.state(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
}

#[tokio::test]
async fn denial_completes_a_task_cancelling_frees_its_money_and_others_see_neither() {
    let bed = Bed::started().await;
    let agent = bed.agent("agent");
    let (denied, cancelled) = (
        ask(&agent, "tools/call", payment(1)).await,
        ask(&agent, "tools/call", payment(2)).await,
    );
    for method in ["tasks/get", "tasks/cancel"] {
        assert_eq!(
            ask(
                &bed.agent("other"),
                method,
                json!({ "taskId": cancelled.id() })
            )
            .await
            .codes(),
            ["NOT_FOUND"]
        );
    }
    assert_eq!(
        ask(
            &bed.holder_of("agent", "payments:quote"),
            "tasks/get",
            json!({ "taskId": denied.id() })
        )
        .await
        .status,
        403
    );

    bed.person("ann").deny(denied.id()).await;
    ask(&agent, "tasks/cancel", json!({ "taskId": cancelled.id() })).await;
    let (denied, cancelled) = (
        task(&agent, denied.id()).await,
        task(&agent, cancelled.id()).await,
    );
    assert_eq!(
        [
            &denied["status"],
            &denied["result"]["isError"],
            &cancelled["status"]
        ],
        [&json!("completed"), &json!(true), &json!("cancelled")]
    );
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (0, "0 KES")
    );
}
