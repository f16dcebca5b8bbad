//! The command line, as the README uses it.

use serde_json::json;

use crate::harness::{
    AGENT_SCOPES, Bed, Client, PERSON_SCOPES, Serving, eventually, http_client, lango, phone,
};

fn client(base: &str, token: &str) -> Client {
    Client {
        http: http_client(),
        base: base.to_owned(),
        token: token.trim().to_owned(),
        headers: Vec::new(),
    }
}

#[tokio::test]
async fn the_demo_shows_each_decision_and_its_printed_instructions_work() {
    let dir = tempfile::tempdir().unwrap();
    let mut demo = Serving::start(dir.path(), &["demo", "--listen", "127.0.0.1:0"], &[]).await;
    eventually("the invitation", async || demo.output().contains("Ctrl-C")).await;
    let output = demo.output();
    let heard: Vec<&str> = output
        .lines()
        .filter_map(|line| line.strip_prefix("   <- ")?.split("  ").next())
        .collect();
    assert_eq!(
        heard,
        [
            "ALLOW", "ALLOW", "ALLOW", "BLOCK", "ESCALATE", "REPLAY", "ALLOW", "HTTP 402",
            "ESCALATE", "ESCALATE"
        ]
    );
    assert!(output.contains(r#""balance":"18,000 KES""#));

    let printed = |label: &str| {
        output
            .lines()
            .find_map(|line| line.split_once(label))
            .unwrap()
            .1
    };
    let agent = client(&demo.base, printed("Bearer "));
    let held = agent
        .call(
            "sandbox_pay",
            json!({ "amount": 5, "payee": phone(1), "idempotency_key": "my-first" }),
        )
        .await;
    let env = [
        ("LANGO_URL", printed("LANGO_URL=")),
        ("LANGO_TOKEN", printed("LANGO_TOKEN=")),
    ];
    let person = client(&demo.base, env[1].1);
    let batch = person.get("/api/batches").await.body[0].clone();
    let rows = format!("/api/batches/{}/rows", batch["id"].as_str().unwrap());
    assert_eq!(
        person.get(&rows).await.body["counts"],
        json!({ "succeeded": 3 })
    );
    let sections = &person.get("/api/statements").await.body[0]["sections"];
    assert_eq!(
        json!([
            sections["matched"]["count"],
            sections["outside"]["count"],
            sections["missing"]
        ]),
        json!([5, 1, null]),
        "{output}"
    );
    assert_eq!(
        lango(dir.path(), &["holds", "approve", held.id(), "--json"], &env)
            .await
            .json()["state"],
        "succeeded"
    );
    demo.terminate().await;
    assert!(demo.exit().await.success());
}

#[tokio::test]
async fn what_init_writes_runs_and_every_command_acts_on_it() {
    let root = tempfile::tempdir().unwrap();
    lango(root.path(), &["init", "shop"], &[]).await.ok();
    let dir = root.path().join("shop");
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let config = std::fs::read_to_string(dir.join("lango.toml"))
        .unwrap()
        .replace("8402", &port.to_string());
    std::fs::write(dir.join("lango.toml"), &config).unwrap();
    lango(root.path(), &["init", "shop"], &[])
        .await
        .fails_with("already exists");
    assert_eq!(
        std::fs::read_to_string(dir.join("lango.toml")).unwrap(),
        config
    );
    assert!(
        lango(&dir, &["policy", "test"], &[])
            .await
            .ok()
            .ends_with(" passed, 0 failed\n")
    );

    let mint = async |subject, scopes| {
        lango(
            &dir,
            &["token", "--subject", subject, "--scope", scopes],
            &[],
        )
        .await
        .ok()
    };
    let (token, person) = (
        mint("agent", AGENT_SCOPES).await,
        mint("ann", PERSON_SCOPES).await,
    );
    assert_eq!((token.lines().count(), token.matches('.').count()), (1, 2));
    let run = async |arguments: &[&str]| lango(&dir, arguments, &[("LANGO_TOKEN", &person)]).await;
    run(&["budgets"])
        .await
        .fails_with("Is `lango serve` running?");

    // From another folder: paths are relative to the file.
    let gateway = Serving::start(root.path(), &["serve", "--config", "shop/lango.toml"], &[]).await;
    let agent = client(&gateway.base, &token);
    let pay = async |n: usize, more: serde_json::Value| {
        let mut arguments =
            json!({ "amount": 400, "payee": phone(n), "idempotency_key": format!("payment-{n}") });
        arguments
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        agent.call("sandbox_pay", arguments).await
    };
    lango(&dir, &["holds", "list"], &[])
        .await
        .fails_with("run `lango login` first");
    let held = pay(1, json!({})).await;
    assert!(run(&["holds", "list"]).await.ok().contains("400 KES"));
    assert_eq!(
        run(&["holds", "show", held.id(), "--json"]).await.json()["payee"],
        phone(1)
    );
    assert!(
        run(&["holds", "deny", held.id()])
            .await
            .ok()
            .contains("denied")
    );
    run(&["holds", "approve", held.id()])
        .await
        .fails_with("is denied");

    let create = [
        "mandates",
        "create",
        "--agent",
        "agent",
        "--total",
        "9,000 KES",
        "--per-call",
        "500 KES",
        "--expires",
        "7d",
        "--json",
    ];
    let mandate = run(&create).await.json();
    let unknown = pay(2, json!({ "simulate": "error" })).await;
    assert_eq!(
        run(&["payments", "list", "--state", "unknown", "--json"])
            .await
            .json()[0]["id"],
        unknown.id()
    );
    run(&[
        "payments",
        "settle",
        unknown.id(),
        "--as",
        "succeeded",
        "--note",
        "On the statement",
    ])
    .await
    .ok();
    assert!(
        run(&["payments", "show", unknown.id()])
            .await
            .ok()
            .contains("On the statement")
    );
    assert!(
        run(&["mandates", "list"])
            .await
            .ok()
            .contains("8,600 KES of 9,000 KES")
    );
    assert!(run(&["budgets"]).await.ok().contains("agent-daily"));

    assert!(
        run(&["freeze", "--upstream", "sandbox"])
            .await
            .ok()
            .contains("upstream sandbox")
    );
    assert_eq!(pay(3, json!({})).await.codes(), ["FROZEN"]);
    run(&["unfreeze", "--upstream", "sandbox"]).await.ok();
    run(&["mandates", "revoke", mandate["id"].as_str().unwrap()])
        .await
        .ok();
    assert_eq!(pay(3, json!({})).await.state(), "held");
    let balance = agent.call("sandbox_balance", json!({})).await;
    assert_eq!(
        balance.result()["structuredContent"]["balance"],
        "9,999,598 KES"
    );
}

#[tokio::test]
async fn the_sandbox_also_serves_http() {
    let mut bed = Bed::new();
    let sandbox = Serving::start(bed.dir(), &["sandbox", "--listen", "127.0.0.1:0"], &[]).await;
    bed.setup.tables = format!(
        "[upstreams.box]\nmanifest = \"sandbox\"\nurl = \"{}/mcp\"",
        sandbox.base
    );
    bed.start().await;
    let agent = bed.mandated("agent").await;
    for (n, (simulate, state)) in [
        ("decline", "failed"),
        ("pending", "pending"),
        ("error", "unknown"),
    ]
    .into_iter()
    .enumerate()
    {
        let arguments = json!({ "amount": 10, "payee": phone(n), "simulate": simulate, "idempotency_key": format!("simulate-{n}") });
        assert_eq!(agent.call("box_pay", arguments).await.state(), state);
    }
    assert_eq!(bed.spent("daily").await, "20 KES");
}

#[tokio::test]
async fn an_agents_text_cannot_rewrite_the_approvers_terminal() {
    let bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    let arguments = json!({ "note": "a\u{1b}[2K\u{9b}1A\u{202e}b", "x\namount     1 KES": 1, "idempotency_key": "sneaky-key" });
    let held = bed.agent("agent").call("bank_rename", arguments).await;
    let shown = bed
        .lango_as(&bed.person("ann"), &["holds", "show", held.id()])
        .await
        .ok();
    assert!(
        shown.contains("note = ")
            && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}'])
            && !shown.contains("\namount"),
        "{shown}"
    );
}

#[tokio::test]
async fn failing_policy_tests_fail_the_command() {
    let bed = Bed::new();
    bed.write_config();
    bed.write(
        "policies/mine_test.rego",
        "package mine_test\ntest_true if true\ntest_false if 1 == 2\n",
    );
    let ran = bed.lango(&["policy", "test"]).await;
    assert!(
        !ran.succeeded
            && ran.stdout.contains("FAIL mine_test.test_false")
            && ran.stdout.ends_with(", 1 failed\n"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn the_data_folders_authority_is_offered_to_no_other_gateway() {
    let (bed, elsewhere) = (Bed::new(), Bed::started().await);
    bed.write("lango.toml", "profile = \"en-KE\"");
    bed.lango(&["users", "list", "--url", &elsewhere.bearer("").base])
        .await
        .fails_with("run `lango login` first");
}

#[tokio::test]
async fn a_token_with_a_misspelt_scope_comes_with_a_warning() {
    let bed = Bed::new();
    bed.write_config();
    let minted = bed
        .lango(&[
            "token",
            "--subject",
            "a",
            "--scope",
            "payments:status payment:execute",
        ])
        .await;
    assert!(
        minted.stderr.lines().count() == 1
            && minted.stderr.contains("did you mean `payments:execute`?")
    );
}

#[tokio::test]
async fn commands_trust_the_gateways_own_certificate_even_if_it_is_an_authoritys() {
    let mut certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    // As `openssl req -x509` makes it.
    certificate.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let (mut bed, key) = (Bed::new(), rcgen::KeyPair::generate().unwrap());
    bed.write("cert.pem", certificate.self_signed(&key).unwrap().pem());
    bed.write("key.pem", key.serialize_pem());
    bed.setup.tables = "[tls]\ncertificate = \"cert.pem\"\nkey = \"key.pem\"".to_owned();
    bed.start_unready().await;
    let address = bed.bearer("").base.replace("https://", "");
    bed.write(
        "own.toml",
        format!(
            "profile = \"en-KE\"\nlisten = \"{address}\"\n{}",
            bed.setup.tables
        ),
    );
    let list = async || {
        lango(
            bed.dir(),
            &["holds", "list", "--config", "own.toml"],
            &[("LANGO_TOKEN", &bed.person("ann").token)],
        )
        .await
    };
    assert!(list().await.ok().contains("No call is waiting"));
    bed.write(
        "cert.pem",
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
            .unwrap()
            .cert
            .pem(),
    );
    list().await.fails_with("certificate");
}
