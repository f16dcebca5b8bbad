//! Tokens, issuers and scopes.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::{Value, json};

use crate::harness::issuer::{Issuer, Key};
use crate::harness::{AGENT_SCOPES, Bed, PERSON_SCOPES, PUBLIC_URL};

const METADATA_URL: &str = "https://pay.example/.well-known/oauth-protected-resource/mcp";

async fn trusting(key: &Key, more: &str) -> (Bed, Issuer) {
    let issuer = Issuer::start(key).await;
    (
        Bed::with(|bed| bed.setup.tables = issuer.table(more)).await,
        issuer,
    )
}

#[tokio::test]
async fn challenge_and_metadata_name_the_public_url_exactly() {
    let bed = Bed::started().await;
    let anonymous = bed
        .bearer("")
        .with_header("x-forwarded-host", "evil.example");
    let refused = anonymous.read().await;
    assert_eq!(refused.status, 401);
    assert_eq!(
        refused.challenge(),
        format!("Bearer resource_metadata=\"{METADATA_URL}\", scope=\"{AGENT_SCOPES}\"")
    );
    for path in [
        "/.well-known/oauth-protected-resource",
        "/.well-known/oauth-protected-resource/mcp",
    ] {
        let metadata = anonymous.get(path).await.body;
        assert_eq!(
            (&metadata["resource"], &metadata["authorization_servers"]),
            (&json!(PUBLIC_URL), &json!(["https://pay.example"]))
        );
    }
    let in_query = anonymous
        .get(&format!(
            "/api/holds?access_token={}",
            bed.person("ann").token
        ))
        .await;
    assert_eq!((in_query.status.as_u16(), bed.bank.reads()), (401, 0));
}

#[tokio::test]
async fn a_token_stops_working_the_second_it_expires() {
    let bed = Bed::started().await;
    let agent = bed.bearer(&bed.token(
        "agent",
        AGENT_SCOPES,
        bed.clock.now(),
        Duration::from_secs(60),
    ));
    bed.advance(59).await;
    assert_eq!(agent.read().await.status, 200);
    bed.advance(1).await;
    assert!(
        agent
            .read()
            .await
            .challenge()
            .contains("error=\"invalid_token\", error_description=\"the token has expired\"")
    );
}

#[tokio::test]
async fn another_gateways_token_is_refused() {
    let (bed, other) = (Bed::started().await, Bed::new());
    assert_eq!(
        bed.bearer(&other.agent("agent").token).read().await.status,
        401
    );
}

#[tokio::test]
async fn a_token_lists_and_calls_only_what_its_scopes_allow() {
    let bed = Bed::started().await;
    let reader = bed.holder_of("agent", "payments:status payments:execute-draft");
    assert_eq!(
        reader.tool_names().await,
        [
            "bank_balance",
            "lango_status",
            "lango_budget",
            "lango_preview"
        ]
    );
    assert_eq!(
        bed.holder_of("agent", "payments:quote").tool_names().await,
        ["bank_quote"]
    );
    assert_eq!(bed.person("ann").tool_names().await, [""; 0]);

    bed.mandated("agent").await.pay("paid", 10, 1).await;
    for refused in [
        reader.pay("paid", 10, 1).await,
        reader.pay("new", 10, 2).await,
        reader.pay("invalid", 0, 2).await,
    ] {
        assert_eq!(
            (refused.status.as_u16(), refused.codes()),
            (403, vec!["INSUFFICIENT_SCOPE"])
        );
        let scopes = "scope=\"payments:execute-draft payments:status payments:execute\"";
        assert_eq!(
            refused.challenge(),
            format!(
                "Bearer error=\"insufficient_scope\", resource_metadata=\"{METADATA_URL}\", {scopes}"
            )
        );
    }
    assert_eq!(reader.call("lango_cancel", json!({})).await.status, 403);
    assert_eq!(bed.person("ann").pay("new", 10, 2).await.status, 403);
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_rotated_key_works_after_one_fetch_and_unknown_keys_cause_no_storm() {
    let (old, new) = (Key::rs256("old"), Key::es256("new"));
    let (bed, issuer) = trusting(&old, "").await;
    let status = async |key: &Key| {
        bed.bearer(&issuer.token(key, json!({})))
            .read()
            .await
            .status
    };
    let remembered = bed.bearer(&issuer.token(&old, json!({})));
    assert_eq!(
        (
            remembered.read().await.status.as_u16(),
            issuer.published().fetches
        ),
        (200, 1)
    );

    issuer.publish(&[&new]);
    assert_eq!(
        (status(&new).await.as_u16(), issuer.published().fetches),
        (200, 2)
    );
    assert_eq!(remembered.read().await.status, 401);

    let strangers: Vec<Key> = (0..100).map(|n| Key::es256(&n.to_string())).collect();
    for fetches in [2, 3] {
        assert!(
            join_all(strangers.iter().map(status))
                .await
                .iter()
                .all(|status| *status == 401)
        );
        assert_eq!(issuer.published().fetches, fetches);
        bed.advance(30).await;
    }
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_though_no_new_one_is_seen() {
    let key = Key::es256("only");
    let (bed, issuer) = trusting(&key, "").await;
    let agent = bed.bearer(&issuer.token(&key, json!({})));
    assert_eq!(agent.read().await.status, 200);
    issuer.publish(&[]);
    bed.advance(300).await;
    assert_eq!(agent.read().await.status, 401);
}

#[tokio::test]
async fn known_keys_outlast_a_short_outage_of_the_issuer_but_not_a_long_one() {
    let key = Key::es256("only");
    let (bed, issuer) = trusting(&key, "").await;
    let agent = bed.bearer(&issuer.token(&key, json!({})));
    agent.read().await;
    issuer.published().is_down = true;
    bed.advance(3599).await;
    assert_eq!(agent.read().await.status, 200);
    bed.advance(1).await;
    assert_eq!(agent.read().await.status, 503);
}

#[tokio::test]
async fn scopes_and_audiences_grant_alike_in_every_form() {
    let key = Key::es256("k");
    let (mut bed, issuer) = trusting(&key, "").await;
    for (claims, status) in [
        (json!({ "scope": "openid payments:execute" }), 200),
        (
            json!({ "scope": null, "scp": "openid payments:execute" }),
            200,
        ),
        (
            json!({ "scope": null, "scp": ["openid", "payments:execute"] }),
            200,
        ),
        (json!({ "aud": ["https://other.example", PUBLIC_URL] }), 200),
        (
            json!({ "scope": "payments:execute-draft PAYMENTS:EXECUTE payments" }),
            403,
        ),
        (json!({ "aud": "https://other.example/mcp" }), 401),
        (json!({ "aud": null }), 401),
        (json!({ "aud": 5 }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "exp": 1 }), 401),
        (json!({ "sub": null }), 401),
        (json!({ "nbf": 3_000_000_000_u64 }), 401),
        (json!({ "iss": "https://other.example" }), 401),
    ] {
        assert_eq!(
            bed.bearer(&issuer.token(&key, claims.clone()))
                .pay("a", 10, 1)
                .await
                .status,
            status,
            "{claims}"
        );
    }

    bed.setup.tables = issuer.table("scope_claim = \"permissions\"");
    bed.start().await;
    assert_eq!(
        bed.bearer(&issuer.token(&key, json!({ "permissions": ["payments:status"] })))
            .read()
            .await
            .status,
        200
    );
    assert_eq!(
        bed.bearer(&issuer.token(&key, json!({})))
            .read()
            .await
            .status,
        403
    );
}

#[tokio::test]
async fn only_listed_algorithms_and_true_signatures_pass() {
    let (allowed, other) = (Key::es256("allowed"), Key::rs256("other"));
    let (bed, issuer) = trusting(&allowed, "algorithms = [\"ES256\"]").await;
    issuer.publish(&[&allowed, &other]);
    let shared = Key {
        algorithm: Algorithm::HS256,
        private: EncodingKey::from_secret(&[7; 32]).unwrap(),
        ..Key::es256("allowed")
    };
    let good = issuer.token(&allowed, json!({}));
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    let bad = [&other, &shared, &Key::es256("allowed")].map(|key| issuer.token(key, json!({})));
    for token in bad.iter().chain([&unsigned, &"not-a-jwt".to_owned()]) {
        assert_eq!(bed.bearer(token).read().await.status, 401, "{token}");
    }
    assert_eq!(
        (
            bed.bearer(&good).read().await.status.as_u16(),
            bed.bank.reads()
        ),
        (200, 1)
    );
}

#[tokio::test]
async fn with_an_outside_issuer_only_it_vouches_for_people() {
    let key = Key::es256("k");
    let (mut bed, issuer) = trusting(&key, "").await;
    bed.setup.top = "embedded_issuer = true".to_owned();
    bed.start().await;
    let person = issuer.token(
        &key,
        json!({ "sub": "ann", "scope": PERSON_SCOPES, "auth_time": bed.clock.now().as_second() }),
    );
    let outside = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 10, 1)
        .await;
    let namesake = bed.agent("bot").pay("a", 10, 1).await;
    assert_ne!(outside.id(), namesake.id());

    assert_eq!(bed.person("ann").approve(outside.id()).await.status, 403);
    bed.lango(&["token", "--subject", "ann", "--scope", "approvals:decide"])
        .await
        .fails_with("outside issuer");
    assert_eq!(
        bed.bearer(&person).approve(outside.id()).await.body["agent"],
        format!("{}#bot", issuer.url)
    );

    // The embedded issuer's agent is no longer trusted when its hold comes up.
    bed.setup.top = "embedded_issuer = false".to_owned();
    bed.start().await;
    assert_eq!(bed.agent("bot").read().await.status, 401);
    assert_eq!(
        bed.bearer(&person).approve(namesake.id()).await.state(),
        "blocked"
    );

    bed.bearer(&person)
        .post("/api/freeze", json!({ "agent": "bot" }))
        .await;
    assert_eq!(
        bed.bearer(&issuer.token(&key, json!({})))
            .pay("b", 10, 2)
            .await
            .codes(),
        ["FROZEN"]
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_budget_for_a_bare_subject_binds_it_under_an_outside_issuer() {
    let key = Key::es256("k");
    let budget = "[[budgets]]\nname = \"bot\"\nper = \"agent\"\nwindow = \"day\"\nlimit = \"5 KES\"\nagent = \"bot\"";
    let (bed, issuer) = trusting(&key, budget).await;
    assert_eq!(
        bed.bearer(&issuer.token(&key, json!({})))
            .pay("a", 6, 1)
            .await
            .status,
        402
    );
}

#[tokio::test]
async fn revoking_an_agent_ends_every_token_so_far_with_its_reads_and_its_holds() {
    let mut bed = Bed::started().await;
    let held = bed.agent("bot").pay("a", 950, 1).await;
    let (leaked, other) = (bed.mandated("payer").await, bed.agent("other"));
    let (never_used, held_by) = (bed.holder_of("payer", "payments:status"), bed.agent("bot"));
    let misdated = bed.token(
        "payer",
        AGENT_SCOPES,
        bed.clock.now() + Duration::from_secs(3600),
        Duration::from_secs(60),
    );
    assert_eq!(
        (
            leaked.pay("a", 10, 2).await.state(),
            leaked.read().await.state()
        ),
        ("succeeded", "succeeded")
    );

    for name in ["Payer", "bot"] {
        bed.lango_as(&bed.person("ann"), &["agents", "revoke", name])
            .await
            .ok();
    }
    for _ in ["at once", "after a restart"] {
        for token in [&leaked.token, &never_used.token, &held_by.token, &misdated] {
            let client = bed.bearer(token);
            assert!(client.read().await.challenge().contains("revoked"));
            assert_eq!(client.pay("b", 10, 3).await.status, 401);
        }
        bed.start().await;
    }
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "blocked"
    );
    assert_eq!((bed.bank.executions(), bed.bank.reads()), (1, 1));

    bed.clock.advance(Duration::from_millis(1));
    assert_eq!(
        bed.agent("payer").pay("b", 10, 3).await.state(),
        "succeeded"
    );
    assert_eq!(
        (
            bed.bearer(&other.token).read().await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 2)
    );
    let listed = bed
        .lango_as(&bed.person("ann"), &["agents", "list", "--json"])
        .await
        .json();
    let listed = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|agent| (agent["name"].as_str(), agent["revoked_at"].is_string()));
    assert_eq!(
        Vec::from_iter(listed),
        [
            (Some("bot"), true),
            (Some("other"), false),
            (Some("payer"), true)
        ]
    );
}

#[tokio::test]
async fn revoking_an_agent_ends_its_open_stream_and_a_misspelt_name_is_pointed_out() {
    let bed = Bed::with(|bed| bed.bank.books().session = Some("s".to_owned())).await;
    let agent = bed.agent("bot");
    let mut news = agent
        .events(
            agent
                .http
                .get(format!("{}/mcp", agent.base))
                .header("accept", "text/event-stream"),
        )
        .await;
    let misspelt = bed
        .lango_as(&bed.person("ann"), &["agents", "revoke", "bott"])
        .await;
    assert!(misspelt.stderr.contains("no agent bott has called"));
    assert_eq!(agent.read().await.status, 200);
    bed.person("ann")
        .post("/api/agents/bot/revoke", json!({}))
        .await;
    bed.bank.books().tools[0]["description"] = "Changed.".into();
    bed.bank
        .announce("notifications/tools/list_changed", json!({}))
        .await;
    assert_eq!(news.next().await, None);
}

#[tokio::test]
async fn revoking_an_outside_agent_ends_its_tokens_but_for_those_that_show_they_are_newer() {
    let key = Key::es256("k");
    let (bed, issuer) = trusting(&key, "").await;
    let now = bed.clock.now().as_second();
    let ann = bed.bearer(&issuer.token(
        &key,
        json!({ "sub": "ann", "scope": PERSON_SCOPES, "auth_time": now }),
    ));
    bed.lango_as(&ann, &["agents", "revoke", &format!("{}#bot", issuer.url)])
        .await
        .ok();
    for (iat, status) in [(Some(now), 401), (None, 401), (Some(now + 1), 200)] {
        assert_eq!(
            bed.bearer(&issuer.token(&key, json!({ "iat": iat })))
                .read()
                .await
                .status,
            status,
            "{iat:?}"
        );
    }
    assert_eq!(bed.bank.reads(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_reaches_another_node_within_a_second() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let node = bed.node().start(&bed.clock).await;
    let leaked = bed.mandated("bot").await.at(&node);
    assert_eq!(leaked.pay("a", 10, 1).await.state(), "succeeded");
    bed.person("ann")
        .post("/api/agents/bot/revoke", json!({}))
        .await;
    bed.advance(1).await;
    assert_eq!(
        (
            leaked.pay("b", 10, 2).await.status.as_u16(),
            bed.bank.executions()
        ),
        (401, 1)
    );
}

#[tokio::test]
async fn peoples_scopes_count_only_from_a_sign_in_and_a_client_that_is_for_people() {
    let key = Key::es256("k");
    let (bed, issuer) = trusting(&key, "people_clients = [\"treasury-app\"]").await;
    let held = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 100, 1)
        .await;
    let bearer = |mut claims: Value| {
        (claims["sub"], claims["scope"]) = (json!("ann"), json!(PERSON_SCOPES));
        bed.bearer(&issuer.token(&key, claims))
    };
    let now = bed.clock.now().as_second();
    let assistants = ["client_id", "azp", "cid", "appid"]
        .map(|claim| json!({ claim: "assistant", "auth_time": now }));
    for claims in assistants
        .into_iter()
        .chain([json!({}), json!({ "client_id": "treasury-app" })])
    {
        let program = bearer(claims);
        for refused in [
            program.approve(held.id()).await,
            program.deny(held.id()).await,
        ] {
            assert!(
                refused.body["error_description"]
                    .as_str()
                    .unwrap()
                    .contains("people_clients"),
                "{refused:?}"
            );
        }
    }
    assert_eq!(bed.bank.executions(), 0);
    let ann = bearer(json!({ "cid": "treasury-app", "auth_time": now }));
    assert_eq!(
        (ann.approve(held.id()).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn an_agents_owner_is_read_in_any_form_or_its_token_is_refused() {
    let key = Key::es256("k");
    let (bed, issuer) = trusting(
        &key,
        "on_behalf_of_claim = \"ext.owner\"\nwithout_owner = [\"bot\"]",
    )
    .await;
    let claims =
        json!({ "sub": "17", "scope": PERSON_SCOPES, "auth_time": bed.clock.now().as_second() });
    let owner = bed.bearer(&issuer.token(&key, claims));
    let forms = [
        json!({ "ext": { "owner": "17" } }),
        json!({ "ext.owner": 17 }),
        json!({ "on_behalf_of": "17" }),
        json!({ "act": { "sub": "relay", "act": { "sub": "17" } } }),
    ];
    for (n, claims) in forms.into_iter().enumerate() {
        let held = bed
            .bearer(&issuer.token(&key, claims))
            .pay(&n.to_string(), 10, n)
            .await;
        assert_eq!(
            owner.approve(held.id()).await.codes(),
            ["SELF_APPROVAL"],
            "{n}"
        );
    }
    let listed = bed
        .bearer(&issuer.token(&key, json!({ "ext": { "owner": ["17"] } })))
        .pay("z", 10, 9)
        .await;
    assert!(listed.challenge().contains("on_behalf_of_claim"));
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn the_votes_of_an_issuer_that_is_no_longer_trusted_are_withdrawn() {
    let key = Key::es256("k");
    let (kept, dropped) = (Issuer::start(&key).await, Issuer::start(&key).await);
    let tables = kept.table("") + &dropped.table("");
    let mut bed =
        Bed::with(|bed| (bed.setup.tables, bed.setup.daily_limit) = (tables, "900,000 KES")).await;
    let now = bed.clock.now().as_second();
    let token = |issuer: &Issuer, name| {
        issuer.token(
            &key,
            json!({ "sub": name, "scope": PERSON_SCOPES, "auth_time": now }),
        )
    };
    let held = bed
        .bearer(&kept.token(&key, json!({})))
        .pay("a", 150_000, 1)
        .await;
    assert_eq!(
        bed.bearer(&token(&dropped, "eve"))
            .approve(held.id())
            .await
            .state(),
        "held"
    );
    bed.setup.tables = kept.table("");
    bed.start().await;
    assert_eq!(
        (
            bed.bearer(&token(&kept, "ann"))
                .approve(held.id())
                .await
                .state(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
    assert_eq!(
        (
            bed.bearer(&token(&kept, "bob"))
                .approve(held.id())
                .await
                .state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn settings_of_issuers_and_proof_that_would_bind_nothing_are_refused() {
    const ISSUER: &str = "[[issuers]]\nissuer = \"https://id.example\"\n";
    let mut bed = Bed::new();
    for (tables, cause) in [
        (format!("{ISSUER}{ISSUER}"), "listed twice"),
        (
            format!("{ISSUER}without_owner = [\"bot\"]"),
            "no effect without",
        ),
        (format!("{ISSUER}audience = []"), "the list is empty"),
        (
            format!("{ISSUER}audience_claim = \"client_id\""),
            "then lists the clients",
        ),
        (
            format!("{ISSUER}audience_claim = \"iss\"\naudience = \"a\""),
            "is one of client_id",
        ),
        (
            format!("{ISSUER}scope_prefix = \"lango /\""),
            "holds a blank",
        ),
        (
            format!("{ISSUER}jwks_file = \"bank.toml\""),
            "not a JSON Web Key Set",
        ),
        (
            format!("{ISSUER}subjects = {{ bot = [\"approvals:decide\"] }}"),
            "gives agents' scopes",
        ),
        (
            format!("{ISSUER}subjects = {{ bot = [\"payments:exeute\"] }}"),
            "did you mean `payments:execute`",
        ),
        (
            format!("{ISSUER}subjects = {{ \"ns:*\" = [\"payments:status\"] }}"),
            "takes no pattern",
        ),
        (
            format!("{ISSUER}on_behalf_of_claim = \"onwer\"\nwithout_owner = [\"*\"]"),
            "`without_owner` takes no pattern",
        ),
        (
            format!("{ISSUER}on_behalf_of_claim = \"owner \""),
            "`on_behalf_of_claim` is empty or has a blank",
        ),
        (
            format!("{ISSUER}[issuers.sign_in]\nclient_id = \"c\"\ngroups = {{ finance = [] }}"),
            "`groups` gives no scope",
        ),
        (
            format!("{ISSUER}[approval]\nproof = [\"totp\"]"),
            "nobody can sign in",
        ),
        (
            "[approval]\nsign_in_within = \"15d\"".to_owned(),
            "every one would count as recent",
        ),
    ] {
        bed.setup.tables = tables;
        bed.write_config();
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_payment_whose_body_arrives_after_a_revocation_is_not_sent() {
    let bed = Bed::started().await;
    let (agent, ann) = (bed.mandated("bot").await, bed.person("ann"));
    let arguments =
        json!({ "amount": 10, "to": crate::harness::phone(1), "idempotency_key": "test-key-late" });
    let params = json!({ "name": "bank_pay", "arguments": arguments });
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let (send_body, late_body) = tokio::sync::oneshot::channel::<String>();
    let late_body = reqwest::Body::wrap_stream(futures_util::stream::once(late_body));
    let (reply, ()) = tokio::join!(
        agent.send(agent.mcp(String::new()).body(late_body)),
        async {
            let has_authenticated = async || {
                ann.get("/api/agents")
                    .await
                    .body
                    .to_string()
                    .contains("\"bot\"")
            };
            crate::harness::eventually("the request's headers", has_authenticated).await;
            ann.post("/api/agents/bot/revoke", json!({})).await;
            send_body.send(body.to_string()).unwrap();
        }
    );
    assert!(reply.body.to_string().contains("revoked"), "{reply:?}");
    assert_eq!(bed.bank.executions(), 0);
}
