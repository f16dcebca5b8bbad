//! The token shapes of well-known providers, under the very lines that the manual gives for them.

use serde_json::{Value, json};

use super::oidc::sign_in;
use crate::harness::issuer::{Issuer, Key};
use crate::harness::{AGENT_SCOPES, Bed, Browser, Client, Shown};

const MANUAL: &str = include_str!("../../../docs/guides/identity-providers.md");
const ANN: &str = "Ann Mwangi (ann@duka.example)";

struct Provider {
    bed: Bed,
    issuer: Issuer,
    key: Key,
}

/// The manual's table for a provider. Only the issuer's address and the secret are replaced.
fn documented(heading: &str, issuer: &Issuer) -> String {
    let (_, section) = MANUAL.split_once(&format!("## {heading}\n")).unwrap();
    let table = section
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("toml\n")
        .unwrap();
    let address = table
        .lines()
        .find(|line| line.starts_with("issuer = "))
        .unwrap();
    table
        .replace(address, &format!("issuer = \"{}\"", issuer.url))
        .replace("${LANGO_OIDC_SECRET}", "secret")
}

fn merged(mut claims: Value, changes: Value) -> Value {
    claims
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    claims
}

impl Provider {
    async fn documented(heading: &str) -> Self {
        Self::with(|issuer| documented(heading, issuer)).await
    }

    async fn with(tables: impl FnOnce(&Issuer) -> String) -> Self {
        let key = Key::rs256("k");
        let issuer = Issuer::start(&key).await;
        let bed = Bed::with(|bed| {
            bed.write(
                "cluster-keys.json",
                json!({ "keys": issuer.published().keys }).to_string(),
            );
            bed.setup.tables = tables(&issuer);
        });
        Self {
            bed: bed.await,
            issuer,
            key,
        }
    }

    /// The bearer of a token with these claims, and with no `aud` or `scope` but theirs.
    fn bearer(&self, claims: Value) -> Client {
        let claims = merged(json!({ "aud": null, "scope": null }), claims);
        self.bed.bearer(&self.issuer.token(&self.key, claims))
    }

    async fn sign_in(&self, claims: Value) -> (Browser, Shown) {
        let usual = json!({ "aud": "CONSOLE_CLIENT_ID", "scope": null, "realm": null });
        sign_in(
            &self.bed,
            &self.issuer,
            &self.key,
            merged(usual, claims),
            "",
        )
        .await
    }

    /// A program and Ann's own client each ask to pay. Ann can approve only the first, and is shown
    /// by name.
    async fn assert_works(&self, program: Value, anns_client: Value, anns_id_token: Value) {
        let (mut browser, _) = self.sign_in(anns_id_token).await;
        browser.page.says(ANN);
        let ann = browser.client(&self.bed);
        let own = self.bearer(anns_client).pay("a", 10, 1).await;
        assert_eq!(ann.approve(own.id()).await.codes(), ["SELF_APPROVAL"]);
        let held = self.bearer(program).pay("b", 20, 2).await;
        let approved = ann.approve(held.id()).await;
        assert_eq!(
            (approved.state(), self.bed.bank.executions()),
            ("succeeded", 1)
        );

        let voter = approved.body["hold"]["votes"][0]["by"].as_str().unwrap();
        assert_eq!(approved.body["names"][voter], ANN);
        let page = browser
            .open(&format!("/console/payments/{}", held.id()))
            .await;
        assert!(
            page.html.matches(ANN).count() >= 3,
            "the account, the vote and the timeline: {}",
            page.html
        );
        let shown = self
            .bed
            .lango_as(&ann, &["payments", "show", held.id()])
            .await
            .ok();
        assert!(shown.contains(ANN), "{shown}");
    }

    /// The scopes that a client without a token is told to ask for.
    async fn assert_advertises(&self, prefix: &str) {
        let wanted: Vec<String> = AGENT_SCOPES
            .split(' ')
            .map(|name| format!("{prefix}{name}"))
            .collect();
        let anonymous = self.bed.bearer("");
        let metadata = anonymous
            .get("/.well-known/oauth-protected-resource/mcp")
            .await;
        assert_eq!(metadata.body["scopes_supported"], json!(wanted));
        let challenged = anonymous.read().await;
        assert!(
            challenged
                .challenge()
                .ends_with(&format!("scope=\"{}\"", wanted.join(" ")))
        );
    }
}

#[tokio::test]
async fn entra_id() {
    let entra = Provider::documented("Microsoft Entra ID").await;
    let ann = json!({ "oid": "0b6e-ann", "tid": "TENANT_ID", "name": "Ann Mwangi", "preferred_username": "ann@duka.example", "ver": "2.0" });
    let program = json!({ "sub": "77aa", "oid": "77aa", "tid": "TENANT_ID", "aud": "API_CLIENT_ID", "azp": "bot", "roles": ["payments:execute"] });
    let client = json!({ "sub": "pairwise-for-the-api", "aud": "API_CLIENT_ID", "azp": "desktop", "scp": "payments:status payments:execute" });
    let id_token = json!({ "sub": "pairwise-for-the-console", "roles": ["Approver"] });
    entra
        .assert_works(
            program.clone(),
            merged(ann.clone(), client),
            merged(ann.clone(), id_token.clone()),
        )
        .await;
    entra.assert_advertises("https://pay.example/mcp/").await;
    let refused = entra.bearer(program).read().await;
    assert!(
        refused
            .challenge()
            .contains("https://pay.example/mcp/payments:status")
    );

    // Her client has another subject than her sign-in, and its own token names her.
    let (mut browser, _) = entra.sign_in(merged(ann, id_token)).await;
    let holds = browser.client(&entra.bed).get("/api/holds").await.body;
    assert_eq!(holds[0]["names"][holds[0]["agent"].as_str().unwrap()], ANN);
    assert!(
        browser
            .open("/console/approvals?show=all")
            .await
            .html
            .matches(ANN)
            .count()
            >= 2
    );
}

#[tokio::test]
async fn okta() {
    let okta = Provider::documented("Okta").await;
    let program = json!({ "sub": "0oa-bot", "cid": "0oa-bot", "aud": "api://default", "scp": ["payments:execute"] });
    let client = json!({ "sub": "ann@duka.example", "uid": "00u-ann", "cid": "0oa-desktop", "aud": "api://default", "scp": ["openid", "payments:execute"] });
    let id_token = json!({ "sub": "00u-ann", "name": "Ann Mwangi", "preferred_username": "ann@duka.example", "groups": ["Everyone", "Finance"] });
    okta.assert_works(program, client, id_token).await;
    okta.assert_advertises("").await;
}

#[tokio::test]
async fn cognito() {
    let cognito = Provider::documented("Amazon Cognito").await;
    let now = cognito.bed.clock.now().as_second();
    let program = json!({ "sub": "AGENT_CLIENT_ID", "client_id": "AGENT_CLIENT_ID", "token_use": "access", "auth_time": now, "scope": "lango/payments:execute" });
    let client = json!({ "sub": "5d1c", "username": "5d1c", "client_id": "DESKTOP_CLIENT_ID", "token_use": "access", "scope": "openid lango/payments:execute" });
    let id_token = json!({ "sub": "5d1c", "cognito:username": "5d1c", "name": "Ann Mwangi", "email": "ann@duka.example", "token_use": "id", "cognito:groups": ["finance"] });
    cognito
        .assert_works(program.clone(), client, id_token)
        .await;
    cognito.assert_advertises("lango/").await;

    for (changes, status) in [
        (json!({ "client_id": "ANOTHER_CLIENT_ID" }), 401),
        (
            json!({ "client_id": null, "aud": "AGENT_CLIENT_ID", "token_use": "id" }),
            401,
        ),
        (json!({ "scope": "another-server/payments:execute" }), 403),
    ] {
        let refused = cognito
            .bearer(merged(program.clone(), changes.clone()))
            .pay("c", 30, 3)
            .await;
        assert_eq!(refused.status, status, "{changes}");
    }
}

#[tokio::test]
async fn keycloak() {
    let keycloak = Provider::documented("Keycloak").await;
    let audience = json!(["https://pay.example/mcp", "account"]);
    let program = json!({
        "sub": "9f3e", "azp": "bot", "aud": audience, "preferred_username": "service-account-bot", "scope": "profile email",
        "realm_access": { "roles": ["offline_access", "default-roles-duka", "payments:execute"] },
    });
    let ann = json!({ "sub": "c41a", "name": "Ann Mwangi", "preferred_username": "ann@duka.example", "realm_access": { "roles": ["finance"] } });
    let client = json!({ "azp": "desktop", "aud": audience, "scope": "profile payments:execute" });
    keycloak
        .assert_works(program, merged(ann.clone(), client), ann)
        .await;
}

#[tokio::test]
async fn kubernetes() {
    let cluster = Provider::documented("Kubernetes").await;
    let account = |name: &str, audience: &str| {
        cluster.bearer(json!({
            "sub": format!("system:serviceaccount:payroll:{name}"), "aud": [audience],
            "kubernetes.io": { "namespace": "payroll", "serviceaccount": { "name": name, "uid": "1" } },
        }))
    };
    let bot = account("pay-bot", "https://pay.example/mcp");
    assert_eq!(
        [bot.read().await.state(), bot.pay("a", 10, 1).await.state()],
        ["succeeded", "held"]
    );
    let for_the_cluster = account("pay-bot", "https://kubernetes.default.svc");
    assert_eq!(for_the_cluster.read().await.status, 401);
    let other = account("default", "https://pay.example/mcp").read().await;
    assert!(
        other.status == 403
            && other
                .body
                .to_string()
                .contains("not among its issuer's `subjects`"),
        "{other:?}"
    );

    cluster.bed.write("cluster-keys.json", r#"{ "keys": [] }"#);
    cluster.bed.advance(300).await;
    assert_eq!(bot.read().await.status, 401);
    assert_eq!(
        (cluster.issuer.published().fetches, cluster.bed.bank.reads()),
        (0, 1)
    );
}

#[tokio::test]
async fn a_token_that_gives_no_scope_is_told_why() {
    let plain = Provider::with(|issuer| issuer.table("audience = \"lango\"")).await;
    for (claims, why) in [
        (
            json!({ "roles": ["payments:execute"] }),
            r#"table has scope_claim = "roles"."#,
        ),
        (
            json!({ "realm_access": { "roles": ["payments:status"] } }),
            r#"scope_claim = "realm_access.roles"."#,
        ),
        (
            json!({ "scope": "openid lango/payments:execute" }),
            r#"table has scope_prefix = "lango/"."#,
        ),
        (
            json!({ "scp": ["openid", "profile"] }),
            r#"it has only "openid profile"; ask its issuer for payments:status"#,
        ),
        (json!({}), "nothing in `scope` or `scp`"),
    ] {
        let bearer = plain.bearer(merged(json!({ "aud": "lango" }), claims));
        let (listed, paid) = (
            bearer.rpc("tools/list", json!({})).await,
            bearer.pay("a", 10, 1).await,
        );
        let holds = bearer.get("/api/holds").await;
        for message in [
            &listed.body["error"]["message"],
            &paid.body["error"]["message"],
            &holds.body["error_description"],
        ] {
            assert!(
                message.as_str().is_some_and(|text| text.contains(why)),
                "{why}: {listed:?} {paid:?} {holds:?}"
            );
        }
    }
    let without_audience = plain.bearer(json!({ "scope": AGENT_SCOPES })).read().await;
    assert!(without_audience.challenge().contains("audience_claim"));
    assert_eq!(plain.bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_sign_in_that_gives_no_scope_is_told_why() {
    let okta = Provider::documented("Okta").await;
    for (claims, why) in [
        (
            json!({ "groups": ["Everyone", "finance"] }),
            "[Everyone,finance]",
        ),
        (
            json!({ "_claim_names": { "groups": "src1" } }),
            "only a link in place of `groups`",
        ),
        (json!({ "roles": ["Finance"] }), "no claim `groups`"),
    ] {
        okta.sign_in(claims).await.0.page.says(why);
    }
}

#[tokio::test]
async fn a_name_is_text_and_goes_with_its_person() {
    let okta = Provider::documented("Okta").await;
    let (bob, _) = okta
        .sign_in(json!({ "sub": "00u-bob", "name": "<b>Ann</b>\u{202e}", "groups": ["Finance"] }))
        .await;
    assert!(
        bob.page
            .html
            .contains(r"&lt;b&gt;Ann&lt;/b&gt;\u{202e} (00u-bob)"),
        "{}",
        bob.page.html
    );
    let held = okta
        .bearer(json!({ "aud": "api://default", "scp": ["payments:execute"] }))
        .pay("a", 10, 1)
        .await;
    bob.client(&okta.bed).approve(held.id()).await;

    let (cy, _) = okta
        .sign_in(json!({ "sub": "00u-cy", "email": "cy@duka.example", "groups": ["Treasury"] }))
        .await;
    let cy = cy.client(&okta.bed);
    let frozen = okta.bed.lango_as(&cy, &["freeze"]).await.ok();
    assert!(frozen.contains("cy@duka.example"), "{frozen}");
    let names = async || cy.get(&format!("/api/payments/{}", held.id())).await.body["names"].take();
    assert!(names().await.is_object());
    okta.bed
        .lango_as(
            &cy,
            &["users", "remove", &format!("{}#00u-bob", okta.issuer.url)],
        )
        .await
        .ok();
    assert!(names().await.is_null());
}

#[tokio::test]
async fn a_misspelt_on_behalf_of_claim_refuses_tokens_that_could_pay() {
    let more = "audience = \"lango\"\non_behalf_of_claim = \"onwer\"\nwithout_owner = [\"nightly\", \"desktop\"]";
    let provider = Provider::with(|issuer| issuer.table(more)).await;
    let agent = |changes| {
        provider.bearer(merged(
            json!({ "aud": "lango", "scope": AGENT_SCOPES, "owner": "ann" }),
            changes,
        ))
    };
    for changes in [
        json!({}),
        json!({ "onwer": " " }),
        json!({ "act": { "sub": "relay" } }),
    ] {
        let refused = agent(changes).pay("a", 10, 1).await;
        assert!(
            refused.status == 401 && refused.challenge().contains("on_behalf_of_claim"),
            "{refused:?}"
        );
    }
    for (n, changes) in [
        json!({ "onwer": "ann" }),
        json!({ "sub": "nightly" }),
        json!({ "azp": "desktop" }),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            agent(changes).pay(&n.to_string(), 10, n).await.state(),
            "held"
        );
    }
    assert_eq!(
        agent(json!({ "scope": "payments:status" }))
            .read()
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(provider.bed.bank.executions(), 0);
}
