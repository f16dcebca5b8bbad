//! Signing in through an outside provider.

use serde_json::{Value, json};

use crate::harness::issuer::{Issuer, Key};
use crate::harness::{Bed, Browser, Shown};

const SIGN_IN: &str = "[issuers.sign_in]\nclient_id = \"console\"\nclient_secret = \"provider-secret\"\n\
    groups_claim = \"realm.roles\"\ngroups = { finance = [\"approvals:decide\"], audit = [\"compliance:read\"] }";

async fn started() -> (Bed, Issuer, Key) {
    let key = Key::es256("k");
    let issuer = Issuer::start(&key).await;
    (Bed::with(|bed| bed.setup.tables = issuer.table(SIGN_IN)).await, issuer, key)
}

/// Goes to the provider, which answers with an ID token that has `changes`, and comes back with `more` in the query.
async fn sign_in(bed: &Bed, issuer: &Issuer, key: &Key, changes: Value, more: &str) -> (Browser, Shown) {
    let mut browser = bed.browser();
    let there =
        browser.open(&format!("/console/sign-in/provider?issuer={}&next=/console/approvals", issuer.url)).await.clone();
    let mut claims = json!({
        "sub": "ann", "aud": "console", "nonce": there.parameter("nonce"), "auth_time": bed.clock.now().as_second(),
        "realm": { "roles": ["staff", "finance"] },
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    issuer.published().id_token = issuer.token(key, claims);
    let state =
        if more.contains("state=") { String::new() } else { format!("&state={}", there.parameter("state").unwrap()) };
    browser.open(&format!("{}?code=c{state}{more}", there.parameter("redirect_uri").unwrap())).await;
    (browser, there)
}

#[tokio::test]
async fn groups_give_scopes_and_the_sign_in_is_proof() {
    let (bed, issuer, key) = started().await;
    let held = bed.bearer(&issuer.token(&key, json!({}))).pay("a", 100, 1).await;
    let (mut ann, there) = sign_in(&bed, &issuer, &key, json!({}), "").await;
    assert_eq!(
        (ann.page.at.as_str(), there.parameter("code_challenge_method").unwrap().as_str()),
        ("/console/approvals", "S256")
    );
    assert!(issuer.published().token_request.contains("code_verifier="));
    assert_eq!(ann.open("/console/audit").await.status, 403);
    let vote = ann.client(&bed).approve(held.id()).await.body["hold"]["votes"][0].take();
    assert_eq!((&vote["by"], &vote["proof"]["method"]), (&json!(format!("{}#ann", issuer.url)), &json!("sign_in")));
    assert_eq!(bed.bank.executions(), 1);

    // Groups in an access token give nothing, since any MCP client of hers would carry them too.
    let access_token = issuer.token(&key, json!({ "sub": "ann", "realm": { "roles": ["finance"] } }));
    assert_eq!(bed.bearer(&access_token).get("/api/holds").await.status, 403);
    sign_in(&bed, &issuer, &key, json!({ "realm": { "roles": [] } }), "").await.0.page.says("none of your groups");
    assert_eq!(ann.client(&bed).get("/api/holds").await.status, 403);
}

#[tokio::test]
async fn an_answer_that_is_not_for_this_sign_in_lets_nobody_in() {
    let (bed, issuer, key) = started().await;
    for (changes, more) in [
        (json!({ "nonce": "another" }), ""),
        (json!({ "aud": "another-client" }), ""),
        (json!({ "azp": "another-client" }), ""),
        (json!({ "exp": 1 }), ""),
        (json!({}), "&state=another"),
        (json!({}), "&iss=https://other.example"),
    ] {
        let (mut browser, _) = sign_in(&bed, &issuer, &key, changes.clone(), more).await;
        assert_eq!(browser.page.status, 403, "{changes} {more}");
        assert!(browser.open("/console").await.asks_to_sign_in());
    }
    assert_eq!(sign_in(&bed, &issuer, &Key::es256("k"), json!({}), "").await.0.page.status, 403);
}

#[tokio::test]
async fn a_provider_that_does_not_say_when_gives_no_proof_but_a_pin_does() {
    let (bed, issuer, key) = started().await;
    let held = bed.bearer(&issuer.token(&key, json!({}))).pay("a", 100, 1).await;
    let (mut ann, _) = sign_in(&bed, &issuer, &key, json!({ "auth_time": null }), "").await;
    assert_eq!(ann.client(&bed).approve(held.id()).await.codes(), ["PROOF_REQUIRED"]);
    ann.set_pin("739104").await;
    let approved = ann
        .client(&bed)
        .post(&format!("/api/holds/{}/approve", held.id()), json!({ "proof": { "pin": "739104" } }))
        .await;
    assert_eq!((approved.state(), bed.bank.executions()), ("succeeded", 1));
}

#[tokio::test]
async fn a_sign_in_that_the_provider_did_not_renew_cannot_set_a_proof_of_its_own() {
    let (bed, issuer, key) = started().await;
    let (mut ann, _) =
        sign_in(&bed, &issuer, &key, json!({ "auth_time": bed.clock.now().as_second() - 600 }), "").await;
    assert_eq!(ann.set_pin("739104").await.says("Sign in again first").status, 403);
}

#[tokio::test]
async fn beside_an_outside_issuer_the_embedded_one_is_off() {
    let (bed, issuer, _) = started().await;
    let anyone = bed.bearer("");
    assert_eq!(
        anyone.get("/.well-known/oauth-protected-resource").await.body["authorization_servers"],
        json!([issuer.url])
    );
    assert_eq!(anyone.get("/.well-known/oauth-authorization-server").await.status, 404);
    assert_eq!(anyone.post("/oauth/register", json!({ "redirect_uris": ["https://a.example"] })).await.status, 404);
    assert_eq!(bed.agent("agent").read().await.status, 401);
    assert!(!bed.browser().open("/console").await.says("Sign in with").html.contains("Password"));
    bed.lango(&["token", "--subject", "a", "--scope", "payments:status"]).await.fails_with("embedded_issuer = true");
}
