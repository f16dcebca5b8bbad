//! `lango connect`, driven by a real MCP client over stdio.

use std::process::Stdio;

use rmcp::model::{CallToolRequestParams, ProtocolVersion, object};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use crate::harness::{Bed, Client, command, eventually, phone};

fn bridge(bed: &Bed, client: &Client) -> Child {
    let mut bridge = command(
        bed.dir(),
        &["connect", &format!("{}/mcp", client.base)],
        &[("LANGO_TOKEN", &client.token)],
    );
    bridge
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

async fn host(
    bridge: &mut Child,
    lifecycle: ClientLifecycleMode,
) -> RunningService<RoleClient, ()> {
    let pipes = (bridge.stdout.take().unwrap(), bridge.stdin.take().unwrap());
    ().serve_with_lifecycle(pipes, lifecycle).await.unwrap()
}

fn payment(amount: u32, note: &str) -> CallToolRequestParams {
    let arguments = json!({ "amount": amount, "to": phone(1), "note": note, "idempotency_key": format!("bridged-{amount}") });
    CallToolRequestParams::new("bank_pay").with_arguments(object(arguments))
}

#[tokio::test]
async fn a_host_of_either_era_pays_once_and_can_read_a_402() {
    let modern = ClientLifecycleMode::Discover {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
    };
    for lifecycle in [ClientLifecycleMode::Initialize, modern] {
        let mirrored = json!({ "type": "string", "x-mcp-header": "Note" });
        let bed = Bed::with(|bed| {
            bed.bank.books().tools[2]["inputSchema"]["properties"]["note"] = mirrored
        })
        .await;
        let mut bridge = bridge(&bed, &bed.mandated("agent").await);
        let host = host(&mut bridge, lifecycle).await;
        assert!(
            host.list_all_tools()
                .await
                .unwrap()
                .iter()
                .any(|tool| tool.name == "bank_pay")
        );

        for _first_and_replayed in 0..2 {
            assert_eq!(
                host.call_tool(payment(600, "café"))
                    .await
                    .unwrap()
                    .structured_content
                    .unwrap()["reference"],
                "R1"
            );
        }
        let Err(ServiceError::McpError(refused)) = host.call_tool(payment(500, "more")).await
        else {
            panic!("no 402")
        };
        assert_eq!(
            (refused.code.0, &refused.data.unwrap()["remaining"]),
            (-31402, &json!("400 KES"))
        );
        assert_eq!(
            host.call_tool(payment(1, "progress"))
                .await
                .unwrap()
                .is_error,
            Some(false)
        );
        assert_eq!(bed.bank.executions(), 2);
    }
}

#[tokio::test]
async fn a_gateway_that_dies_in_a_payment_gives_an_error_that_says_to_keep_the_key() {
    let mut bed = Bed::new();
    bed.spawn(&[]).await;
    let mut bridge = bridge(&bed, &bed.mandated("agent").await);
    let (host, gateway) = (
        host(&mut bridge, ClientLifecycleMode::Initialize).await,
        bed.process.take().unwrap(),
    );
    let (lost, ()) = tokio::join!(host.call_tool(payment(10, "slow")), async {
        eventually("the execution", async || bed.bank.executions() == 1).await;
        gateway.kill().await;
    });
    assert!(
        lost.unwrap_err()
            .to_string()
            .contains("same idempotency_key")
    );
    assert!(
        host.list_all_tools()
            .await
            .unwrap_err()
            .to_string()
            .contains("cannot be reached")
    );
}

#[tokio::test]
async fn what_the_gateway_refuses_is_answered_and_not_tidied_up() {
    let bed = Bed::started().await;
    let arguments = r#"{"amount":1,"amount":900,"to":"0712000001","idempotency_key":"a-fine-key"}"#;
    let request = format!(
        r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{{"name":"bank_pay","arguments":{arguments}}}}}"#
    );
    for (client, cause) in [
        (bed.mandated("agent").await, "duplicate key"),
        (bed.bearer("stale"), "401"),
    ] {
        let mut bridge = bridge(&bed, &client);
        bridge
            .stdin
            .take()
            .unwrap()
            .write_all(format!("{request}\r\n").as_bytes())
            .await
            .unwrap();
        let answer: Value =
            serde_json::from_slice(&bridge.wait_with_output().await.unwrap().stdout).unwrap();
        assert!(
            answer["id"] == "x" && answer["error"]["message"].as_str().unwrap().contains(cause),
            "{answer}"
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}
