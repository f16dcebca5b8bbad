//! Signing in through an outside provider, whose tokens may name one person in several ways.

use serde_json::{Value, json};

use crate::harness::issuer::{Issuer, Key};
use crate::harness::{Bed, Browser, Client, PERSON_SCOPES, Shown};

const SIGN_IN: &str = "[issuers.sign_in]\nclient_id = \"console\"\nclient_secret = \"provider-secret\"\n\
    groups_claim = \"realm.roles\"\ngroups = { finance = [\"approvals:decide\"], audit = [\"compliance:read\"], \
    treasury = [\"admin:budget\"] }";

async fn started() -> (Bed, Issuer, Key) {
    let key = Key::es256("k");
    let issuer = Issuer::start(&key).await;
    let bed = Bed::with(|bed| {
        (bed.setup.tables, bed.setup.daily_limit) = (issuer.table(SIGN_IN), "900,000 KES")
    });
    (bed.await, issuer, key)
}

/// Goes to the provider, which answers with an ID token that has `changes`, and comes back with `more` in the query.
pub async fn sign_in(
    bed: &Bed,
    issuer: &Issuer,
    key: &Key,
    changes: Value,
    more: &str,
) -> (Browser, Shown) {
    let mut browser = bed.browser();
    let there = browser
        .open(&format!(
            "/console/sign-in/provider?issuer={}&next=/console/approvals",
            issuer.url
        ))
        .await
        .clone();
    let mut claims = json!({
        "sub": "ann", "aud": "console", "nonce": there.parameter("nonce"), "auth_time": bed.clock.now().as_second(),
        "realm": { "roles": ["staff", "finance"] },
    });
    claims
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    issuer.published().id_token = issuer.token(key, claims);
    let state = if more.contains("state=") {
        String::new()
    } else {
        format!("&state={}", there.parameter("state").unwrap())
    };
    browser
        .open(&format!(
            "{}?code=c{state}{more}",
            there.parameter("redirect_uri").unwrap()
        ))
        .await;
    (browser, there)
}

#[tokio::test]
async fn groups_give_scopes_and_the_sign_in_is_proof() {
    let (bed, issuer, key) = started().await;
    let held = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 100, 1)
        .await;
    let (mut ann, there) = sign_in(&bed, &issuer, &key, json!({}), "").await;
    assert_eq!(
        (
            ann.page.at.as_str(),
            there.parameter("code_challenge_method").unwrap().as_str()
        ),
        ("/console/approvals", "S256")
    );
    assert!(issuer.published().token_request.contains("code_verifier="));
    assert_eq!(ann.open("/console/audit").await.status, 403);
    let vote = ann.client(&bed).approve(held.id()).await.body["hold"]["votes"][0].take();
    assert_eq!(
        (&vote["by"], &vote["proof"]["method"]),
        (&json!(format!("{}#ann", issuer.url)), &json!("sign_in"))
    );
    assert_eq!(bed.bank.executions(), 1);

    // Groups in an access token give nothing, since any MCP client of hers would carry them too.
    let access_token = issuer.token(
        &key,
        json!({ "sub": "ann", "realm": { "roles": ["finance"] } }),
    );
    assert_eq!(
        bed.bearer(&access_token).get("/api/holds").await.status,
        403
    );
    sign_in(&bed, &issuer, &key, json!({ "realm": { "roles": [] } }), "")
        .await
        .0
        .page
        .says("none of your groups");
    assert_eq!(ann.client(&bed).get("/api/holds").await.status, 403);
}

#[tokio::test]
async fn a_client_secret_in_a_file_is_reloaded_though_the_issuer_itself_needs_a_restart() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let key = Key::es256("k");
    let issuer = Issuer::start(&key).await;
    let mut bed = Bed::with(|bed| {
        bed.write_key("secret", "first");
        bed.setup.tables = issuer.table(&SIGN_IN.replace("provider-secret", "${file:secret}"));
    })
    .await;
    bed.write_key("secret", "second");
    assert_eq!(bed.reload().await, "loaded");
    sign_in(&bed, &issuer, &key, json!({}), "").await;
    let sent = issuer.published().token_headers["authorization"].clone();
    assert_eq!(
        sent,
        format!("Basic {}", BASE64_STANDARD.encode("console:second"))
    );

    bed.setup.tables = bed.setup.tables.replace("finance", "everyone");
    assert_eq!(bed.reload().await, "needs_restart");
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
    assert_eq!(
        sign_in(&bed, &issuer, &Key::es256("k"), json!({}), "")
            .await
            .0
            .page
            .status,
        403
    );
}

#[tokio::test]
async fn a_provider_that_does_not_say_when_gives_no_proof_but_a_pin_does() {
    let (bed, issuer, key) = started().await;
    let held = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 100, 1)
        .await;
    let (mut ann, _) = sign_in(&bed, &issuer, &key, json!({ "auth_time": null }), "").await;
    assert_eq!(
        ann.client(&bed).approve(held.id()).await.codes(),
        ["PROOF_REQUIRED"]
    );
    ann.set_pin("739104").await;
    let approved = ann
        .client(&bed)
        .post(
            &format!("/api/holds/{}/approve", held.id()),
            json!({ "proof": { "pin": "739104" } }),
        )
        .await;
    assert_eq!((approved.state(), bed.bank.executions()), ("succeeded", 1));
}

#[tokio::test]
async fn a_sign_in_that_the_provider_did_not_renew_cannot_set_a_proof_of_its_own() {
    let (bed, issuer, key) = started().await;
    let (mut ann, _) = sign_in(
        &bed,
        &issuer,
        &key,
        json!({ "auth_time": bed.clock.now().as_second() - 600 }),
        "",
    )
    .await;
    assert_eq!(
        ann.set_pin("739104")
            .await
            .says("Sign in again first")
            .status,
        403
    );
}

#[tokio::test]
async fn beside_an_outside_issuer_the_embedded_one_is_off() {
    let (bed, issuer, _) = started().await;
    let anyone = bed.bearer("");
    assert_eq!(
        anyone
            .get("/.well-known/oauth-protected-resource")
            .await
            .body["authorization_servers"],
        json!([issuer.url])
    );
    assert_eq!(
        anyone
            .get("/.well-known/oauth-authorization-server")
            .await
            .status,
        404
    );
    assert_eq!(
        anyone
            .post(
                "/oauth/register",
                json!({ "redirect_uris": ["https://a.example"] })
            )
            .await
            .status,
        404
    );
    assert_eq!(bed.agent("agent").read().await.status, 401);
    assert!(
        !bed.browser()
            .open("/console")
            .await
            .says("Sign in with")
            .html
            .contains("Password")
    );
    bed.lango(&["token", "--subject", "a", "--scope", "payments:status"])
        .await
        .fails_with("embedded_issuer = true");
}

/// The claims that name `name` in an access token, and in an ID token, for each way that issuers have.
fn spellings(name: &str) -> [(Value, Value); 3] {
    [
        // The login in one, and the user id in the other.
        (
            json!({ "sub": format!("{name}@duka.example"), "uid": format!("00u{name}") }),
            json!({ "sub": format!("00u{name}") }),
        ),
        // A subject for each application.
        (
            json!({ "sub": format!("api-{name}"), "oid": format!("object-{name}"), "tid": "tenant" }),
            json!({ "sub": format!("console-{name}"), "oid": format!("object-{name}"), "tid": "tenant" }),
        ),
        (
            json!({ "sub": format!("1-{name}"), "email": format!("{name}@Shop.example") }),
            json!({ "sub": format!("2-{name}"), "email": format!("{name}@shop.example") }),
        ),
    ]
}

async fn at_console(bed: &Bed, issuer: &Issuer, key: &Key, mut claims: Value) -> Browser {
    claims["realm"] = json!({ "roles": ["finance", "treasury"] });
    sign_in(bed, issuer, key, claims, "").await.0
}

fn with_access_token(bed: &Bed, issuer: &Issuer, key: &Key, mut claims: Value) -> Client {
    (claims["scope"], claims["auth_time"]) =
        (json!(PERSON_SCOPES), json!(bed.clock.now().as_second()));
    bed.bearer(&issuer.token(key, claims))
}

fn mandate_for(issuer: &Issuer, subject: &str) -> Value {
    json!({ "agent": format!("{}#{subject}", issuer.url), "total": "900 KES", "per_call": "900 KES", "expires": "1d" })
}

#[tokio::test]
async fn a_person_with_two_subjects_cannot_approve_settle_or_mandate_their_own_call() {
    for ((access, id), (_, bobs)) in spellings("ann").into_iter().zip(spellings("bob")) {
        let (bed, issuer, key) = started().await;
        let ann = at_console(&bed, &issuer, &key, id).await.client(&bed);
        let terms = mandate_for(&issuer, access["sub"].as_str().unwrap());
        // Granted before any token has shown that the agent is hers.
        assert_eq!(ann.post("/api/mandates", terms.clone()).await.status, 200);
        let held = bed
            .bearer(&issuer.token(&key, access.clone()))
            .pay_noting("a", 100, 1, "odd")
            .await;
        assert_eq!(held.state(), "held", "{access}");
        assert_eq!(
            ann.post("/api/mandates", terms).await.codes(),
            ["SELF_APPROVAL"]
        );
        assert_eq!(
            (ann.approve(held.id()).await.codes(), bed.bank.executions()),
            (vec!["SELF_APPROVAL"], 0)
        );

        let for_her = bed
            .bearer(&issuer.token(&key, json!({ "on_behalf_of": access["sub"] })))
            .pay("b", 200, 2)
            .await;
        assert_eq!(ann.approve(for_her.id()).await.codes(), ["SELF_APPROVAL"]);

        let bob = at_console(&bed, &issuer, &key, bobs).await.client(&bed);
        assert_eq!(
            (bob.approve(held.id()).await.state(), bed.bank.executions()),
            ("unknown", 1)
        );
        assert_eq!(
            ann.settle(held.id(), "failed").await.codes(),
            ["SELF_APPROVAL"]
        );
    }
}

#[tokio::test]
async fn a_person_with_two_subjects_has_one_vote_and_one_pin() {
    for ((access, id), (bobs, _)) in spellings("ann").into_iter().zip(spellings("bob")) {
        let (bed, issuer, key) = started().await;
        let agent = bed.bearer(&issuer.token(&key, json!({})));
        let (first, second) = (
            agent.pay("a", 150_000, 1).await,
            agent.pay("b", 150_000, 2).await,
        );
        let mut browser = at_console(&bed, &issuer, &key, id.clone()).await;
        let (by_cookie, by_token) = (
            browser.client(&bed),
            with_access_token(&bed, &issuer, &key, access),
        );
        for (held, [one, other]) in [
            (&first, [&by_cookie, &by_token]),
            (&second, [&by_token, &by_cookie]),
        ] {
            assert_eq!(one.approve(held.id()).await.state(), "held");
            assert_eq!(
                (
                    other.approve(held.id()).await.codes(),
                    bed.bank.executions()
                ),
                (vec!["ALREADY_VOTED"], 0)
            );
        }
        let bob = with_access_token(&bed, &issuer, &key, bobs);
        assert_eq!(
            (bob.approve(first.id()).await.state(), bed.bank.executions()),
            ("succeeded", 1)
        );

        browser.set_pin("739104").await;
        let small = agent.pay("c", 10, 3).await;
        assert_eq!(
            by_token.approve(small.id()).await.codes(),
            ["PROOF_REQUIRED"]
        );
        let with_pin = json!({ "proof": { "pin": "739104" } });
        assert_eq!(
            by_token
                .post(&format!("/api/holds/{}/approve", small.id()), with_pin)
                .await
                .state(),
            "succeeded"
        );

        // Removing her by one subject takes back the vote that she gave under the other.
        let name = format!("{}#{}", issuer.url, id["sub"].as_str().unwrap());
        bed.lango_as(&bob, &["users", "remove", &name]).await.ok();
        assert_eq!(
            (
                bob.approve(second.id()).await.state(),
                bed.bank.executions()
            ),
            ("held", 2)
        );
    }
}

#[tokio::test]
async fn a_vote_and_a_mandate_from_before_aliases_were_kept_are_still_their_persons() {
    for (access, id) in spellings("ann") {
        let (mut bed, issuer, key) = started().await;
        let held = bed
            .bearer(&issuer.token(&key, json!({})))
            .pay("a", 150_000, 1)
            .await;
        let ann = at_console(&bed, &issuer, &key, id.clone())
            .await
            .client(&bed);
        assert_eq!(ann.approve(held.id()).await.state(), "held");
        let terms = mandate_for(&issuer, access["sub"].as_str().unwrap());
        assert_eq!(ann.post("/api/mandates", terms).await.status, 200);
        bed.stop().await;
        bed.store
            .sql("DELETE FROM documents WHERE kind = 'aliases'");
        bed.start().await;

        at_console(&bed, &issuer, &key, id).await;
        assert_eq!(
            bed.bearer(&issuer.token(&key, access.clone()))
                .pay("b", 100, 2)
                .await
                .state(),
            "held"
        );
        assert_eq!(
            with_access_token(&bed, &issuer, &key, access)
                .approve(held.id())
                .await
                .codes(),
            ["ALREADY_VOTED"]
        );
        let bob = with_access_token(&bed, &issuer, &key, json!({ "sub": "bob" }));
        assert_eq!(
            (bob.approve(held.id()).await.state(), bed.bank.executions()),
            ("succeeded", 1)
        );
    }
}

#[tokio::test]
async fn a_group_that_loses_its_scope_loses_it_in_sign_ins_that_are_open() {
    let (mut bed, issuer, key) = started().await;
    let held = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 100, 1)
        .await;
    let (ann, _) = sign_in(&bed, &issuer, &key, json!({}), "").await;
    for (table, status) in [
        (SIGN_IN.replace("finance", "payables"), 403),
        (String::new(), 401),
    ] {
        bed.setup.tables = issuer.table(&table);
        bed.start().await;
        assert_eq!(
            (
                ann.client(&bed).approve(held.id()).await.status.as_u16(),
                bed.bank.executions()
            ),
            (status, 0)
        );
    }
}
