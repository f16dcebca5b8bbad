//! The embedded authorization server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::harness::{AGENT_SCOPES, Bed, Browser, Client, PERSON_SCOPES, PUBLIC_URL, Reply, Shown};

const REDIRECT: &str = "http://127.0.0.1:7777/back";
/// The pair of RFC 7636's appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

async fn register(bed: &Bed, name: &str, redirect: &str) -> Reply {
    bed.bearer("")
        .post(
            "/oauth/register",
            json!({ "client_name": name, "redirect_uris": [redirect], "scope": PERSON_SCOPES }),
        )
        .await
}

/// An authorization request, with `changes`. An empty value leaves a parameter out.
fn request(client_id: &str, changes: &[(&str, &str)]) -> String {
    let usual = [
        ("response_type", "code"),
        ("client_id", client_id),
        ("redirect_uri", REDIRECT),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
        ("scope", AGENT_SCOPES),
        ("state", "a b&c"),
        ("resource", PUBLIC_URL),
    ];
    let mut query = std::collections::BTreeMap::from(usual);
    query.extend(changes.iter().copied());
    query.retain(|_, value| !value.is_empty());
    format!(
        "/console/authorize?{}",
        serde_urlencoded::to_string(query).unwrap()
    )
}

async fn allow(person: &mut Browser, request: &str, scopes: &str) -> Shown {
    person.open(request).await;
    let ticked = scopes.split(' ').map(|scope| ("grant", scope));
    person
        .submit(&ticked.chain([("answer", "allow")]).collect::<Vec<_>>())
        .await
        .clone()
}

async fn form(bed: &Bed, path: &str, fields: &[(&str, &str)]) -> Reply {
    let client = bed.bearer("");
    client
        .send(
            client
                .http
                .post(format!("{}/oauth/{path}", client.base))
                .body(serde_urlencoded::to_string(fields).unwrap()),
        )
        .await
}

async fn exchange(bed: &Bed, client_id: &str, back: &Shown, verifier: &str) -> Reply {
    let code = back.parameter("code").unwrap_or_else(|| panic!("{back:?}"));
    let fields = [
        ("grant_type", "authorization_code"),
        ("client_id", client_id),
        ("code", &code),
        ("code_verifier", verifier),
    ];
    form(bed, "token", &fields).await
}

async fn refresh(bed: &Bed, client_id: &str, granted: &Reply) -> Reply {
    let token = granted.body["refresh_token"].as_str().unwrap();
    form(
        bed,
        "token",
        &[
            ("grant_type", "refresh_token"),
            ("client_id", client_id),
            ("refresh_token", token),
        ],
    )
    .await
}

fn bearer(bed: &Bed, granted: &Reply) -> Client {
    bed.bearer(
        granted.body["access_token"]
            .as_str()
            .unwrap_or_else(|| panic!("{granted:?}")),
    )
}

/// A gateway, its first person, and a client that registered itself.
async fn started() -> (Bed, Browser, String) {
    let bed = Bed::started().await;
    let (ann, id) = (
        bed.first_person("ann").await,
        register(&bed, "Helper", REDIRECT).await.body["client_id"].take(),
    );
    (bed, ann, id.as_str().unwrap().to_owned())
}

async fn connected(bed: &Bed, person: &mut Browser, id: &str) -> Reply {
    exchange(
        bed,
        id,
        &allow(person, &request(id, &[]), AGENT_SCOPES).await,
        VERIFIER,
    )
    .await
}

#[tokio::test]
async fn a_client_gets_exactly_what_was_ticked_and_never_a_persons_scopes() {
    let (bed, mut ann, id) = started().await;
    let metadata = bed
        .bearer("")
        .get("/.well-known/oauth-authorization-server")
        .await
        .body;
    assert_eq!(
        (
            &metadata["issuer"],
            &metadata["code_challenge_methods_supported"]
        ),
        (&json!("https://pay.example"), &json!(["S256"]))
    );
    let greedy = request(
        &id,
        &[("scope", &format!("{AGENT_SCOPES} {PERSON_SCOPES}"))],
    );
    assert!(bed.browser().open(&greedy).await.asks_to_sign_in());
    assert!(
        !ann.open(&greedy)
            .await
            .says("nobody has checked it")
            .html
            .contains("approvals:decide")
    );

    let self_granting = format!("{greedy}&grant=payments:execute");
    let back = allow(
        &mut ann,
        &self_granting,
        &format!("payments:status {PERSON_SCOPES}"),
    )
    .await;
    assert_eq!(
        [
            back.parameter("state").unwrap(),
            back.parameter("iss").unwrap()
        ],
        ["a b&c", "https://pay.example"]
    );
    let granted = exchange(&bed, &id, &back, VERIFIER).await;
    assert_eq!(
        (
            &granted.body["scope"],
            granted.headers["cache-control"].to_str().unwrap()
        ),
        (&json!("payments:status"), "no-store")
    );
    let agent = bearer(&bed, &granted);
    assert_eq!(
        [
            agent.read().await.status,
            agent.pay("a", 1, 1).await.status,
            agent.get("/api/holds").await.status
        ],
        [200, 403, 403]
    );

    ann.open(&greedy).await;
    assert_eq!(
        ann.submit(&[("answer", "deny")])
            .await
            .parameter("error")
            .unwrap(),
        "access_denied"
    );
    let mut auditor = bed
        .enrolled(&ann.client(&bed), "auditor", "compliance:read")
        .await;
    assert_eq!(
        allow(&mut auditor, &greedy, AGENT_SCOPES)
            .await
            .parameter("code"),
        None
    );
}

#[tokio::test]
async fn a_clients_calls_are_those_of_the_person_who_connected_it() {
    let (bed, mut ann, id) = started().await;
    let bob = bed
        .enrolled(&ann.client(&bed), "bob", "")
        .await
        .client(&bed);
    let held = bearer(&bed, &connected(&bed, &mut ann, &id).await)
        .pay("a", 100, 1)
        .await;
    assert_eq!(
        ann.client(&bed).approve(held.id()).await.codes(),
        ["SELF_APPROVAL"]
    );
    assert_eq!(bob.approve(held.id()).await.state(), "succeeded");
    // Registering anew gives no new keys and no new budget.
    let other = register(&bed, "Another name", REDIRECT).await.body["client_id"].take();
    let again = bearer(
        &bed,
        &connected(&bed, &mut ann, other.as_str().unwrap()).await,
    );
    assert_eq!(
        (
            again.pay("a", 100, 1).await.id(),
            again.pay("b", 901, 2).await.status.as_u16()
        ),
        (held.id(), 402)
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_request_that_is_not_valid_is_shown_and_sends_the_browser_nowhere() {
    let (bed, mut ann, id) = started().await;
    for (name, value) in [
        ("code_challenge_method", "plain"),
        ("code_challenge", ""),
        ("response_type", "token"),
        ("redirect_uri", "http://127.0.0.1:7777/elsewhere"),
        ("redirect_uri", "https://evil.example/back"),
        ("resource", "https://other.example/mcp"),
        ("client_id", "unknown"),
        ("client_id", "lango:login"),
    ] {
        let shown = ann.open(&request(&id, &[(name, value)])).await;
        assert!(
            shown.status == 400 && shown.at.starts_with("/console/authorize"),
            "{name}={value}"
        );
    }
    let other_port = allow(
        &mut ann,
        &request(&id, &[("redirect_uri", "http://127.0.0.1:9/back")]),
        AGENT_SCOPES,
    )
    .await;
    assert!(other_port.at.starts_with("http://127.0.0.1:9/back?code="));
    for uri in [
        "http://evil.example/back",
        "javascript:alert(1)",
        "https://a.example/#x",
        "http://127.0.0.1:9/console/x",
    ] {
        assert_eq!(
            register(&bed, "x", uri).await.codes(),
            ["invalid_redirect_uri"],
            "{uri}"
        );
    }
    assert_eq!(
        register(&bed, "x", "cursor://anysphere.cursor-mcp/oauth/callback")
            .await
            .status,
        201
    );
}

#[tokio::test]
async fn a_code_works_once_for_a_minute_with_its_verifier_and_client() {
    let (bed, mut ann, id) = started().await;
    let mut code = async || allow(&mut ann, &request(&id, &[]), AGENT_SCOPES).await;
    let back = code().await;
    assert_eq!(
        exchange(&bed, &id, &back, &VERIFIER.replace('d', "e"))
            .await
            .codes(),
        ["invalid_grant"]
    );
    assert_eq!(
        exchange(&bed, &id, &back, VERIFIER).await.codes(),
        ["invalid_grant"]
    );

    let back = code().await;
    assert_eq!(
        exchange(&bed, "lango:login", &back, VERIFIER).await.codes(),
        ["invalid_grant"]
    );
    let agent = bearer(&bed, &exchange(&bed, &id, &back, VERIFIER).await);
    assert_eq!(agent.read().await.status, 200);
    assert_eq!(
        (
            exchange(&bed, &id, &back, VERIFIER).await.codes(),
            agent.read().await.status.as_u16()
        ),
        (vec!["invalid_grant"], 401)
    );

    let back = code().await;
    let as_refresh = [
        ("grant_type", "refresh_token"),
        ("client_id", &id),
        ("refresh_token", &back.parameter("code").unwrap()),
    ];
    assert_eq!(
        form(&bed, "token", &as_refresh).await.codes(),
        ["invalid_grant"]
    );
    let back = code().await;
    bed.advance(60).await;
    assert_eq!(
        exchange(&bed, &id, &back, VERIFIER).await.codes(),
        ["invalid_grant"]
    );
}

#[tokio::test]
async fn refresh_tokens_rotate_and_a_reused_one_ends_the_grant() {
    let (mut bed, mut ann, id) = started().await;
    let first = connected(&bed, &mut ann, &id).await;
    bed.advance(3600).await;
    bed.start().await;
    assert_eq!(bearer(&bed, &first).read().await.status, 401);
    let second = refresh(&bed, &id, &first).await;
    assert_eq!(bearer(&bed, &second).read().await.status, 200);
    bed.advance(60).await;
    assert_eq!(refresh(&bed, &id, &first).await.codes(), ["invalid_grant"]);
    assert_eq!(
        [
            bearer(&bed, &second).read().await.status,
            refresh(&bed, &id, &second).await.status
        ],
        [401, 400]
    );
}

#[tokio::test]
async fn every_way_of_revoking_ends_the_token_and_its_holds_at_once() {
    let (bed, ann, id) = started().await;
    let admin = ann.client(&bed);
    let mut bob = bed.enrolled(&admin, "bob", "").await;
    for (n, way) in [
        "access_token",
        "refresh_token",
        "account",
        "administrator",
        "agent",
        "removal",
    ]
    .into_iter()
    .enumerate()
    {
        let granted = connected(&bed, &mut bob, &id).await;
        let held = bearer(&bed, &granted).pay(way, 10, n).await;
        let grants = bed
            .lango_as(&admin, &["clients", "grants", "--json"])
            .await
            .json();
        let grant = grants[0]["id"].as_str().unwrap();
        match way {
            "account" => {
                bob.open("/console/account").await.says("Helper");
                bob.submit(&[("action", "disconnect"), ("id", grant)])
                    .await
                    .says("connected none");
            }
            "administrator" => drop(
                bed.lango_as(&admin, &["clients", "revoke", grant])
                    .await
                    .ok(),
            ),
            "agent" => drop(
                bed.lango_as(&admin, &["agents", "revoke", "bob"])
                    .await
                    .ok(),
            ),
            "removal" => drop(bed.lango_as(&admin, &["users", "remove", "bob"]).await.ok()),
            token => drop(
                form(
                    &bed,
                    "revoke",
                    &[
                        ("client_id", &id),
                        ("token", granted.body[token].as_str().unwrap()),
                    ],
                )
                .await,
            ),
        }
        assert_eq!(
            [
                bearer(&bed, &granted).read().await.status,
                refresh(&bed, &id, &granted).await.status
            ],
            [401, 400],
            "{way}"
        );
        assert_eq!(
            (
                admin.approve(held.id()).await.state(),
                bed.bank.executions()
            ),
            ("blocked", 0),
            "{way}"
        );
    }
}

#[tokio::test]
async fn an_added_client_is_an_agent_of_its_own_for_whom_its_owner_cannot_approve() {
    let (bed, ann, self_registered) = started().await;
    let admin = ann.client(&bed);
    bed.lango_as(
        &admin,
        &["clients", "add", "bot", "--scope", "approvals:decide"],
    )
    .await
    .fails_with("for people");
    bed.lango_as(&admin, &["clients", "add", "bot", "--owner", "anne"])
        .await
        .fails_with("no person");
    bed.lango_as(&admin, &["clients", "add", "ann"])
        .await
        .fails_with("name of a person");
    let added = bed
        .lango_as(
            &admin,
            &["clients", "add", "bot", "--owner", "ann", "--json"],
        )
        .await
        .json();
    let secret = added["client_secret"].as_str().unwrap();
    let token = async |id: &str, secret: &str| {
        let (client, body) = (
            bed.bearer(""),
            "grant_type=client_credentials&scope=payments:execute+admin:budget",
        );
        client
            .send(
                client
                    .http
                    .post(format!("{}/oauth/token", client.base))
                    .basic_auth(id, Some(secret))
                    .body(body),
            )
            .await
    };
    assert_eq!(
        [
            token("bot", "wrong").await.status,
            token(&self_registered, "").await.status
        ],
        [401, 401]
    );
    let granted = token("bot", secret).await;
    assert_eq!(
        (&granted.body["scope"], &granted.body["refresh_token"]),
        (&json!("payments:execute"), &Value::Null)
    );

    let held = bearer(&bed, &granted).pay("a", 100, 1).await;
    let terms = json!({ "agent": "bot", "total": "9 KES", "per_call": "9 KES", "expires": "1d" });
    assert_eq!(
        [
            admin.approve(held.id()).await.codes(),
            admin.post("/api/mandates", terms.clone()).await.codes()
        ],
        [["SELF_APPROVAL"]; 2]
    );
    assert!(
        !bed.lango_as(&admin, &["clients", "list", "--json"])
            .await
            .ok()
            .contains(secret)
    );
    let bob = bed
        .enrolled(&admin, "bob", "admin:budget")
        .await
        .client(&bed);
    assert_eq!(bob.post("/api/mandates", terms).await.status, 200);
    bed.lango_as(&admin, &["clients", "remove", "bot"])
        .await
        .ok();
    let namesake = bed
        .lango_as(&admin, &["clients", "add", "bot", "--json"])
        .await
        .json();
    let namesake = bearer(
        &bed,
        &token("bot", namesake["client_secret"].as_str().unwrap()).await,
    );
    assert_eq!(
        namesake.pay("c", 1, 3).await.state(),
        "held",
        "it paid under the removed client's mandate"
    );
    assert_eq!(
        [
            bearer(&bed, &granted).pay("b", 1, 2).await.status,
            token("bot", secret).await.status
        ],
        [401, 401]
    );

    let bobs = bed
        .lango_as(
            &admin,
            &["clients", "add", "bobs", "--owner", "bob", "--json"],
        )
        .await
        .json();
    let bobs = bearer(
        &bed,
        &token("bobs", bobs["client_secret"].as_str().unwrap()).await,
    );
    admin.post("/api/users/bob/remove", json!({})).await;
    assert_eq!(
        [
            bobs.pay("d", 1, 4).await.status,
            namesake.pay("e", 1, 5).await.status
        ],
        [401, 200]
    );
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn an_added_client_that_people_connect_is_held_to_its_scopes_and_its_secret() {
    let (bed, mut ann, _) = started().await;
    let add = [
        "clients",
        "add",
        "desk",
        "--scope",
        "payments:status",
        "--redirect-uri",
        REDIRECT,
        "--confidential",
        "--json",
    ];
    let added = bed.lango_as(&ann.client(&bed), &add).await.json();
    let client = [
        ("client_id", "desk"),
        ("client_secret", added["client_secret"].as_str().unwrap()),
    ];
    assert_eq!(
        form(
            &bed,
            "token",
            &[client[0], client[1], ("grant_type", "client_credentials")]
        )
        .await
        .codes(),
        ["unauthorized_client"]
    );
    assert_eq!(ann.open(&request("Desk", &[])).await.status, 400);
    let back = allow(&mut ann, &request("desk", &[]), AGENT_SCOPES).await;
    assert_eq!(exchange(&bed, "desk", &back, VERIFIER).await.status, 401);
    let code = [
        ("grant_type", "authorization_code"),
        ("code", &back.parameter("code").unwrap()),
        ("code_verifier", VERIFIER),
    ];
    assert_eq!(
        form(&bed, "token", &[&client[..], &code].concat())
            .await
            .body["scope"],
        "payments:status"
    );
}

#[tokio::test]
async fn a_public_gateway_fetches_no_client_document_from_its_own_machine() {
    let (_bed, mut ann, _) = started().await;
    let (listener, fetches) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let (port, counted) = (listener.local_addr().unwrap().port(), fetches.clone());
    tokio::spawn(async move {
        while listener.accept().await.is_ok() {
            counted.fetch_add(1, Ordering::SeqCst);
        }
    });
    for origin in ["http://127.0.0.1", "https://127.0.0.1", "https://localhost"] {
        ann.open(&request(&format!("{origin}:{port}/client.json"), &[]))
            .await
            .says("not a public one");
    }
    assert_eq!(fetches.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn two_windows_that_refresh_with_one_token_both_go_on_and_keep_their_holds() {
    let (bed, mut ann, id) = started().await;
    let bob = bed
        .enrolled(&ann.client(&bed), "bob", "")
        .await
        .client(&bed);
    let shared = connected(&bed, &mut ann, &id).await;
    let held = bearer(&bed, &shared).pay("a", 100, 1).await;
    let (one, two) = tokio::join!(refresh(&bed, &id, &shared), refresh(&bed, &id, &shared));
    bed.advance(59).await;
    let mut windows = [one, two, refresh(&bed, &id, &shared).await];
    assert_eq!(
        (bob.approve(held.id()).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
    for _ in 0..2 {
        bed.advance(3600).await;
        for window in &mut windows {
            *window = refresh(&bed, &id, window).await;
            assert_eq!(bearer(&bed, window).read().await.status, 200);
        }
    }
    assert_eq!(refresh(&bed, &id, &shared).await.codes(), ["invalid_grant"]);
    for window in &windows {
        assert_eq!(bearer(&bed, window).read().await.status, 401);
    }
}

#[tokio::test]
async fn whoever_adds_a_client_cannot_approve_its_calls_or_grant_it_a_mandate() {
    let (bed, ann, _) = started().await;
    let ann = ann.client(&bed);
    let bob = bed.enrolled(&ann, "bob", "").await.client(&bed);
    for (n, (name, owner)) in [("ownerless", None), ("bobs", Some("bob"))]
        .into_iter()
        .enumerate()
    {
        let added = ann
            .post("/api/clients", json!({ "name": name, "owner": owner }))
            .await
            .body;
        let secret = added["client_secret"].as_str().unwrap();
        let fields = [
            ("grant_type", "client_credentials"),
            ("client_id", name),
            ("client_secret", secret),
        ];
        let held = bearer(&bed, &form(&bed, "token", &fields).await)
            .pay("a", 100, n)
            .await;
        let terms =
            json!({ "agent": name, "total": "900 KES", "per_call": "900 KES", "expires": "1d" });
        assert_eq!(
            [
                ann.approve(held.id()).await.codes(),
                ann.post("/api/mandates", terms).await.codes()
            ],
            [["SELF_APPROVAL"]; 2]
        );
        assert_eq!(bed.bank.executions(), n);
        assert_eq!(
            bob.approve(held.id()).await.status,
            if owner.is_some() { 403 } else { 200 }
        );
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_double_tap_on_allow_connects_the_client_even_where_the_first_tap_signs_out() {
    const BESIDE: &str = "https://pay.example:7777/back";
    let (bed, mut ann, _) = started().await;
    let answer = [("answer", "allow"), ("grant", "payments:status")];
    for redirect in [REDIRECT, BESIDE] {
        let id = register(&bed, "Helper", redirect).await.body["client_id"].take();
        let id = id.as_str().unwrap();
        ann.open(&request(id, &[("redirect_uri", redirect)])).await;
        let before = ann.clone();
        let [first, second] = ann.double_tap(&answer).await;
        // The first answer may also arrive, and take the cookie away, before the second tap.
        let late = Browser {
            cookies: ann.cookies.clone(),
            ..before.clone()
        }
        .submit(&answer)
        .await
        .clone();
        for back in [first, second, late] {
            assert_eq!(
                exchange(&bed, id, &back, VERIFIER).await.body["scope"],
                "payments:status"
            );
        }
        if redirect == BESIDE {
            assert_eq!(before.client(&bed).get("/api/holds").await.status, 401);
            let wider = [("answer", "allow"), ("grant", "payments:execute")];
            assert_eq!(before.clone().submit(&wider).await.parameter("code"), None);
            bed.advance(60).await;
            assert_eq!(before.clone().submit(&answer).await.parameter("code"), None);
        }
    }
}

#[tokio::test]
async fn a_client_may_write_loopback_by_any_of_its_names() {
    let bed = Bed::with(|bed| bed.setup.public_url = "http://127.0.0.1:8402/mcp").await;
    let id = register(&bed, "Helper", REDIRECT).await.body["client_id"].take();
    let path = "/.well-known/oauth-protected-resource/mcp";
    let authorize = async |host: &str| {
        let request = request(
            id.as_str().unwrap(),
            &[("resource", &format!("http://{host}/mcp"))],
        );
        bed.browser().open(&request).await.clone()
    };
    for host in ["localhost:8402", "[::1]:8402", "127.0.0.1:8402"] {
        let anonymous = bed.bearer("").with_header("host", host);
        assert!(
            anonymous
                .read()
                .await
                .challenge()
                .contains(&format!("\"http://{host}{path}\"")),
            "{host}"
        );
        assert_eq!(
            anonymous.get(path).await.body["resource"],
            format!("http://{host}/mcp")
        );
        assert!(authorize(host).await.asks_to_sign_in(), "{host}");
    }
    for host in ["evil.example:8402", "localhost:9"] {
        let metadata = bed.bearer("").with_header("host", host).get(path).await;
        assert_eq!(metadata.body["resource"], "http://127.0.0.1:8402/mcp");
        authorize(host).await.says("The only resource here");
    }
}
