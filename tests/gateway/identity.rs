//! Tokens, issuers and scopes.

use std::time::Duration;

use futures_util::future::join_all;
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::json;

use crate::harness::issuer::{Issuer, Key};
use crate::harness::{AGENT_SCOPES, Bed, PERSON_SCOPES, PUBLIC_URL};

const METADATA_URL: &str = "https://pay.example/.well-known/oauth-protected-resource/mcp";

async fn trusting(key: &Key, more: &str) -> (Bed, Issuer) {
    let issuer = Issuer::start(key).await;
    (Bed::with(|bed| bed.setup.tables = issuer.table(more)).await, issuer)
}

#[tokio::test]
async fn challenge_and_metadata_name_the_public_url_exactly() {
    let bed = Bed::started().await;
    let anonymous = bed.bearer("").with_header("x-forwarded-host", "evil.example");
    let refused = anonymous.read().await;
    assert_eq!(refused.status, 401);
    assert_eq!(refused.challenge(), format!("Bearer resource_metadata=\"{METADATA_URL}\", scope=\"{AGENT_SCOPES}\""));
    for path in ["/.well-known/oauth-protected-resource", "/.well-known/oauth-protected-resource/mcp"] {
        let metadata = anonymous.get(path).await.body;
        assert_eq!(
            (&metadata["resource"], &metadata["authorization_servers"]),
            (&json!(PUBLIC_URL), &json!(["https://pay.example"]))
        );
    }
    let in_query = anonymous.get(&format!("/api/holds?access_token={}", bed.person("ann").token)).await;
    assert_eq!((in_query.status.as_u16(), bed.bank.reads()), (401, 0));
}

#[tokio::test]
async fn a_token_stops_working_the_second_it_expires() {
    let bed = Bed::started().await;
    let agent = bed.bearer(&bed.token("agent", AGENT_SCOPES, bed.clock.now(), Duration::from_secs(60)));
    bed.advance(59).await;
    assert_eq!(agent.read().await.status, 200);
    bed.advance(1).await;
    assert!(
        agent.read().await.challenge().contains("error=\"invalid_token\", error_description=\"the token has expired\"")
    );
}

#[tokio::test]
async fn another_gateways_token_is_refused() {
    let (bed, other) = (Bed::started().await, Bed::new());
    assert_eq!(bed.bearer(&other.agent("agent").token).read().await.status, 401);
}

#[tokio::test]
async fn a_token_lists_and_calls_only_what_its_scopes_allow() {
    let bed = Bed::started().await;
    let reader = bed.holder_of("agent", "payments:status payments:execute-draft");
    assert_eq!(reader.tool_names().await, ["bank_balance", "lango_status", "lango_budget", "lango_preview"]);
    assert_eq!(bed.holder_of("agent", "payments:quote").tool_names().await, ["bank_quote"]);
    assert_eq!(bed.person("ann").tool_names().await, [""; 0]);

    bed.mandated("agent").await.pay("paid", 10, 1).await;
    for refused in [reader.pay("paid", 10, 1).await, reader.pay("new", 10, 2).await, reader.pay("invalid", 0, 2).await]
    {
        assert_eq!((refused.status.as_u16(), refused.codes()), (403, vec!["INSUFFICIENT_SCOPE"]));
        let scopes = "scope=\"payments:execute-draft payments:status payments:execute\"";
        assert_eq!(
            refused.challenge(),
            format!("Bearer error=\"insufficient_scope\", resource_metadata=\"{METADATA_URL}\", {scopes}")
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
    let status = async |key: &Key| bed.bearer(&issuer.token(key, json!({}))).read().await.status;
    let remembered = bed.bearer(&issuer.token(&old, json!({})));
    assert_eq!((remembered.read().await.status.as_u16(), issuer.published().fetches), (200, 1));

    issuer.publish(&[&new]);
    assert_eq!((status(&new).await.as_u16(), issuer.published().fetches), (200, 2));
    assert_eq!(remembered.read().await.status, 401);

    let strangers: Vec<Key> = (0..100).map(|n| Key::es256(&n.to_string())).collect();
    for fetches in [2, 3] {
        assert!(join_all(strangers.iter().map(status)).await.iter().all(|status| *status == 401));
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
        (json!({ "scope": null, "scp": "openid payments:execute" }), 200),
        (json!({ "scope": null, "scp": ["openid", "payments:execute"] }), 200),
        (json!({ "aud": ["https://other.example", PUBLIC_URL] }), 200),
        (json!({ "scope": "payments:execute-draft PAYMENTS:EXECUTE payments" }), 403),
        (json!({ "aud": "https://other.example/mcp" }), 401),
        (json!({ "aud": null }), 401),
        (json!({ "aud": 5 }), 401),
        (json!({ "exp": null }), 401),
        (json!({ "exp": 1 }), 401),
        (json!({ "sub": null }), 401),
        (json!({ "nbf": 3_000_000_000_u64 }), 401),
        (json!({ "iss": "https://other.example" }), 401),
    ] {
        assert_eq!(bed.bearer(&issuer.token(&key, claims.clone())).pay("a", 10, 1).await.status, status, "{claims}");
    }

    bed.setup.tables = issuer.table("scope_claim = \"permissions\"");
    bed.start().await;
    assert_eq!(bed.bearer(&issuer.token(&key, json!({ "permissions": ["payments:status"] }))).read().await.status, 200);
    assert_eq!(bed.bearer(&issuer.token(&key, json!({}))).read().await.status, 403);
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
    assert_eq!((bed.bearer(&good).read().await.status.as_u16(), bed.bank.reads()), (200, 1));
}

#[tokio::test]
async fn with_an_outside_issuer_only_it_vouches_for_people() {
    let key = Key::es256("k");
    let (mut bed, issuer) = trusting(&key, "").await;
    bed.setup.top = "embedded_issuer = true".to_owned();
    bed.start().await;
    let person =
        issuer.token(&key, json!({ "sub": "ann", "scope": PERSON_SCOPES, "auth_time": bed.clock.now().as_second() }));
    let outside = bed.bearer(&issuer.token(&key, json!({}))).pay("a", 10, 1).await;
    let namesake = bed.agent("bot").pay("a", 10, 1).await;
    assert_ne!(outside.id(), namesake.id());

    assert_eq!(bed.person("ann").approve(outside.id()).await.status, 403);
    bed.lango(&["token", "--subject", "ann", "--scope", "approvals:decide"]).await.fails_with("outside issuer");
    assert_eq!(bed.bearer(&person).approve(outside.id()).await.body["agent"], format!("{}#bot", issuer.url));

    // The embedded issuer's agent is no longer trusted when its hold comes up.
    bed.setup.top = "embedded_issuer = false".to_owned();
    bed.start().await;
    assert_eq!(bed.agent("bot").read().await.status, 401);
    assert_eq!(bed.bearer(&person).approve(namesake.id()).await.state(), "blocked");

    bed.bearer(&person).post("/api/freeze", json!({ "agent": "bot" })).await;
    assert_eq!(bed.bearer(&issuer.token(&key, json!({}))).pay("b", 10, 2).await.codes(), ["FROZEN"]);
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_budget_for_a_bare_subject_binds_it_under_an_outside_issuer() {
    let key = Key::es256("k");
    let budget = "[[budgets]]\nname = \"bot\"\nper = \"agent\"\nwindow = \"day\"\nlimit = \"5 KES\"\nagent = \"bot\"";
    let (bed, issuer) = trusting(&key, budget).await;
    assert_eq!(bed.bearer(&issuer.token(&key, json!({}))).pay("a", 6, 1).await.status, 402);
}
