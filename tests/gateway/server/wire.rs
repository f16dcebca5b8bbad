//! What `/mcp` accepts and refuses, before any tool is considered.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Bed, Client, eventually, phone};

#[tokio::test]
async fn every_protocol_revision_can_pay() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    for (n, version) in ["2025-03-26", "2025-06-18", "2025-11-25"]
        .into_iter()
        .enumerate()
    {
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
        let greeted = agent.rpc("initialize", hello).await;
        assert_eq!(greeted.result()["protocolVersion"], version);
        assert!(!greeted.headers.contains_key("mcp-session-id"));
        let paid = agent
            .with_header("mcp-protocol-version", version)
            .pay(version, 10, n)
            .await;
        assert_eq!(
            (paid.state(), paid.result().get("resultType")),
            ("succeeded", None)
        );
    }

    let versions =
        agent.modern("server/discover", json!({})).await.result()["supportedVersions"].clone();
    assert_eq!(
        versions,
        json!(["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"])
    );
    assert_eq!(
        agent.modern("tools/list", json!({})).await.result()["cacheScope"],
        "private"
    );
    let arguments = json!({ "amount": 10, "to": phone(9), "idempotency_key": "modern-key" });
    let paid = agent
        .modern(
            "tools/call",
            json!({ "name": "bank_pay", "arguments": arguments }),
        )
        .await;
    assert_eq!(
        (
            paid.state(),
            &paid.result()["resultType"],
            bed.bank.executions()
        ),
        ("succeeded", &json!("complete"), 4)
    );
}

#[tokio::test]
async fn ambiguous_payments_are_refused_and_recorded() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let arguments = r#""arguments":{"amount":10,"to":"0712000001","idempotency_key":"a-fine-key"}"#;
    let good = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"bank_pay",{arguments}}}}}"#
    );
    let cases = [
        (format!("[{good}]"), 400, "batches"),
        (
            good.replace(r#""name":"bank_pay","#, ""),
            400,
            "params.name",
        ),
        (good.replace(r#""id":1,"#, ""), 400, "needs an `id`"),
        (
            good.replace(r#""id":1"#, r#""id":null"#),
            400,
            "needs an `id`",
        ),
        (
            good.replace(r#""amount":10"#, r#""amount":10,"amount":900"#),
            400,
            "duplicate key \"amount\"",
        ),
        (
            good.replace(r#""method""#, r#""method":"ping","method""#),
            400,
            "duplicate key \"method\"",
        ),
        (
            good.replace(arguments, r#""arguments":[10]"#),
            400,
            "must be an object",
        ),
        (
            good.replace(
                "10,",
                &format!("{}{},", "[".repeat(100_000), "]".repeat(100_000)),
            ),
            400,
            "32 levels",
        ),
        (
            good.replace("0712000001", &"9".repeat(1 << 20)),
            413,
            "limit of 1048576 bytes",
        ),
        (good[..good.len() - 1].to_owned(), 400, "not JSON"),
        (format!("{good}{good}"), 400, "not JSON"),
        (String::new(), 400, "not JSON"),
    ];
    for (body, status, cause) in &cases {
        let reply = agent.raw(body.clone()).await;
        assert!(
            reply.status == *status && reply.text().contains(cause),
            "{cause}: {reply:?}"
        );
    }

    // These pass the screen, and the MCP library refuses them.
    let misheaded = agent
        .with_header("mcp-protocol-version", "2026-07-28")
        .with_header("mcp-method", "tools/call");
    assert_eq!(
        misheaded
            .with_header("mcp-name", "bank_balance")
            .raw(good.clone())
            .await
            .status,
        400
    );
    assert!(
        agent
            .raw(good.replace(arguments, &format!("{arguments},\"requestState\":5")))
            .await
            .result()
            .is_null()
    );

    assert_eq!(
        (bed.bank.executions(), bed.events("refused").await.len()),
        (0, cases.len() + 2)
    );
    assert_eq!(agent.raw(good).await.state(), "succeeded");
}

#[tokio::test]
async fn listed_tools_carry_the_key_and_corrected_hints() {
    let bed = Bed::started().await;
    let tools = bed.agent("agent").tools().await;
    let tool = |name: &str| -> &Value { tools.iter().find(|tool| tool["name"] == name).unwrap() };

    let schema = &tool("bank_pay")["inputSchema"];
    assert_eq!(
        schema["required"],
        json!(["amount", "to", "idempotency_key"])
    );
    assert!(
        schema["properties"].get("confirm").is_none()
            && schema["properties"].get("callback_url").is_none()
    );
    assert_eq!(tool("bank_pay")["annotations"]["destructiveHint"], true);
    assert_eq!(tool("bank_quote")["annotations"]["readOnlyHint"], true);
    assert!(
        tool("bank_quote")["inputSchema"]["properties"]
            .get("idempotency_key")
            .is_none()
    );

    assert!(!tools.iter().any(|tool| tool["name"] == "bank_unlisted"));
    assert_eq!(
        bed.agent("agent")
            .call("bank_unlisted", json!({}))
            .await
            .codes(),
        ["TOOL_WITHHELD"]
    );
    assert_eq!(
        bed.agent("agent").call("pay", json!({})).await.codes(),
        ["UNKNOWN_TOOL"]
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn only_the_gateways_own_hosts_and_allowed_origins_are_served() {
    let bed =
        Bed::with(|bed| bed.setup.top = "allowed_origins = [\"https://app.example\"]".to_owned())
            .await;
    let agent = bed.agent("agent");
    for (header, value, status) in [
        ("host", "pay.example", 200),
        ("host", "LOCALHOST:8402", 200),
        ("host", "evil.example", 403),
        ("origin", "https://app.example", 200),
        ("origin", "https://pay.example", 200),
        ("origin", "https://app.example:8443", 403),
        ("origin", "null", 403),
    ] {
        assert_eq!(
            agent.with_header(header, value).read().await.status,
            status,
            "{header}: {value}"
        );
    }
    assert_eq!(bed.bank.reads(), 4);
    assert_eq!(
        bed.person("ann")
            .with_header("host", "evil.example")
            .get("/api/holds")
            .await
            .status,
        403
    );
    assert_eq!(
        bed.bearer("")
            .with_header("host", "node-7")
            .get("/healthz")
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn a_page_on_an_allowed_site_passes_its_preflight_and_can_read_every_answer() {
    let sites = r#"allowed_origins = ["https://app.example/", "chrome-extension://abc", "http://localhost:6274"]"#;
    let mut bed = Bed::with(|bed| bed.setup.top = sites.to_owned()).await;
    let preflight = async |origin: &str, path: &str| {
        let page = bed.bearer("").with_header("origin", origin);
        let request = page
            .http
            .request(http::Method::OPTIONS, format!("{}{path}", page.base));
        let request = request.header("access-control-request-method", "POST");
        page.send(request.header(
            "access-control-request-headers",
            "authorization,mcp-param-to",
        ))
        .await
    };
    for origin in [
        "https://app.example",
        "chrome-extension://abc",
        "http://127.0.0.1:6274",
    ] {
        for path in ["/mcp", "/api/holds"] {
            let passed = preflight(origin, path).await;
            assert_eq!(passed.status, 200, "{origin}{path}");
            assert_eq!(passed.headers["access-control-allow-origin"], origin);
            assert_eq!(
                passed.headers["access-control-allow-headers"],
                "authorization,mcp-param-to"
            );
            assert!(
                !passed
                    .headers
                    .contains_key("access-control-allow-credentials")
            );
        }
        for (client, status) in [(bed.bearer(""), 401), (bed.agent("agent"), 200)] {
            let answer = client.with_header("origin", origin).read().await;
            assert_eq!(answer.status, status);
            assert_eq!(answer.headers["access-control-allow-origin"], origin);
            assert_eq!(answer.headers["access-control-expose-headers"], "*");
        }
    }
    for (origin, path) in [
        ("https://evil.example", "/mcp"),
        ("null", "/mcp"),
        ("https://app.example", "/console/freeze"),
    ] {
        let refused = preflight(origin, path).await;
        assert!(
            !refused.headers.contains_key("access-control-allow-origin"),
            "{origin}{path}"
        );
    }
    assert_eq!(bed.bank.reads(), 3);

    for entry in ["https://*.app.example", "localhost:6274"] {
        bed.setup.top = format!("allowed_origins = [\"{entry}\"]");
        bed.write_config();
        bed.lango(&["check"])
            .await
            .fails_with("name each site in full");
    }
}

#[tokio::test]
async fn tls_is_served_with_the_configured_certificate() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let bed = Bed::with(|bed| {
        bed.write("cert.pem", identity.cert.pem());
        bed.write("key.pem", identity.signing_key.serialize_pem());
        bed.setup.tables = "[tls]\ncertificate = \"cert.pem\"\nkey = \"key.pem\"".to_owned();
    })
    .await;
    let root = reqwest::Certificate::from_der(identity.cert.der()).unwrap();
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([root])
        .build()
        .unwrap();
    let agent = Client {
        http,
        ..bed.agent("agent")
    };
    assert!(agent.base.starts_with("https://"));
    assert_eq!(agent.read().await.state(), "succeeded");
    assert!(
        agent
            .http
            .get(agent.base.replace("https", "http") + "/healthz")
            .send()
            .await
            .is_err()
    );
}

#[tokio::test]
async fn one_agents_flood_is_refused_and_others_go_on() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = "[agent_limits]\ncalls_at_once = 2\ncalls_per_minute = 3".to_owned()
    })
    .await;
    let agent = bed.mandated("agent").await;
    tokio::join!(
        join_all((0..2).map(async |n| agent.pay_noting(&n.to_string(), 10, n, "slow").await)),
        async {
            eventually("two calls in flight", async || bed.bank.executions() == 2).await;
            assert_eq!(agent.read().await.codes(), ["RATE_LIMITED"]);
            assert_eq!(bed.agent("other").read().await.state(), "succeeded");
            bed.bank.release();
        }
    );
    assert_eq!(agent.read().await.state(), "succeeded");
    assert!(
        agent
            .pay("third", 10, 3)
            .await
            .text()
            .contains("3 calls a minute")
    );
    bed.advance(60).await;
    assert_eq!(
        (
            agent.pay("third", 10, 3).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 3)
    );
}

#[tokio::test]
async fn the_gateways_own_tools_count_towards_an_agents_limits() {
    let bed =
        Bed::with(|bed| bed.setup.tables = "[agent_limits]\ncalls_per_minute = 2".to_owned()).await;
    let agent = bed.mandated("agent").await;
    for _ in 0..2 {
        assert_eq!(
            agent.call("lango_budget", json!({})).await.state(),
            "succeeded"
        );
    }
    assert_eq!(
        agent.call("lango_budget", json!({})).await.codes(),
        ["RATE_LIMITED"]
    );
    assert_eq!(agent.pay("a", 10, 1).await.codes(), ["RATE_LIMITED"]);
    assert_eq!(bed.bank.executions(), 0);
}
