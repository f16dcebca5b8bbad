//! The console's pages and forms. `tests/browser` drives them in a real browser too.

mod forms;
mod statements;

use serde_json::json;

use crate::harness::{Bed, Browser, Client, PASSWORD, eventually, phone};

const PAGES: [&str; 10] = [
    "",
    "/approvals",
    "/payments",
    "/reconciliation",
    "/upstreams",
    "/mandates",
    "/freeze",
    "/policy",
    "/audit",
    "/account",
];

async fn started() -> (Bed, Browser) {
    let bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    bed.grant(json!({ "agent": "paying" })).await;
    let ann = bed.first_person("ann").await;
    (bed, ann)
}

/// Once someone has enrolled, only their sign-in can ask the API.
async fn state_of(bed: &Bed, person: &Browser, id: &str) -> String {
    person
        .client(bed)
        .get(&format!("/api/payments/{id}"))
        .await
        .state()
        .to_owned()
}

async fn spent(bed: &Bed, person: &Browser) -> String {
    let balances = person.client(bed).get("/api/budgets").await.body;
    let daily = balances
        .as_array()
        .unwrap()
        .iter()
        .find(|balance| balance["budget"] == "daily")
        .unwrap();
    daily["spent"].as_str().unwrap().to_owned()
}

async fn approve(person: &mut Browser, id: &str, more: &[(&str, &str)]) {
    let digest = person
        .open(&format!("/console/payments/{id}"))
        .await
        .value_of("digest")
        .unwrap()
        .to_owned();
    person
        .submit(&[&[("action", "approve"), ("digest", &digest)], more].concat())
        .await;
}

#[tokio::test]
async fn every_page_needs_a_sign_in_and_has_a_strict_policy() {
    let (bed, mut ann) = started().await;
    let mut owner = bed
        .enrolled(&ann.client(&bed), "owner", "payments:status")
        .await;
    for page in PAGES.map(|page| format!("/console{page}")) {
        assert!(bed.browser().open(&page).await.asks_to_sign_in(), "{page}");
        let shown = owner.open(&page).await;
        assert!(
            shown.status == 403 || shown.at == "/console/account",
            "{page}"
        );
        let shown = ann.open(&page).await;
        let policy = shown.headers["content-security-policy"].to_str().unwrap();
        assert!(
            shown.status == 200 && shown.headers["cache-control"] == "no-store",
            "{page}"
        );
        assert!(
            policy.starts_with("default-src 'none'")
                && policy.contains("frame-ancestors 'none'")
                && !policy.contains("unsafe")
        );
    }
}

#[tokio::test]
async fn the_cookie_is_for_this_host_only_and_leads_nowhere_else() {
    let (bed, _) = started().await;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    for next in [
        "https://evil.example/console/",
        "//evil.example/console/",
        "/console/%0d%0aX:%201",
    ] {
        let request = client.post(format!(
            "{}/console/sign-in?next={next}",
            bed.bearer("").base
        ));
        let response = request
            .body(format!("name=ann&password={PASSWORD}"))
            .send()
            .await
            .unwrap();
        let cookie = response.headers()["set-cookie"].to_str().unwrap();
        assert!(
            cookie.starts_with("__Host-lango=")
                && cookie.ends_with("; HttpOnly; SameSite=Lax; Secure; Path=/"),
            "{cookie}"
        );
        assert_eq!(response.headers()["location"], "/console");
    }
}

#[tokio::test]
async fn another_sites_form_does_nothing() {
    let (bed, mut ann) = started().await;
    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "admin:budget").await;
    let token_of = async |person: &mut Browser| {
        person
            .open("/console/freeze")
            .await
            .value_of("form_token")
            .unwrap()
            .to_owned()
    };
    let (own, bobs) = (token_of(&mut ann).await, token_of(&mut bob).await);
    let with_cookie = bed.bearer("").with_header(
        "cookie",
        &format!("__Host-lango={}", ann.client(&bed).token),
    );
    for (token, client) in [
        ("", with_cookie.clone()),
        (&bobs, with_cookie.clone()),
        (
            &own,
            with_cookie.with_header("origin", "https://evil.example"),
        ),
        (&own, with_cookie.with_header("sec-fetch-site", "same-site")),
    ] {
        let request = client
            .http
            .post(format!("{}/console/freeze", client.base))
            .body(format!("action=freeze&form_token={token}"));
        assert_eq!(client.send(request).await.status, 403);
    }
    assert_eq!(with_cookie.post("/api/freeze", json!({})).await.status, 401);
    ann.open("/console/freeze?action=freeze")
        .await
        .says("Nothing is frozen");
}

#[tokio::test]
async fn a_link_fills_in_no_form_and_adds_nothing_to_one() {
    let (bed, mut ann) = started().await;
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    let ticked = format!("{}?point=0&point=1&point=2&point=3&point=4", held.id());
    assert!(
        !ann.open(&format!("/console/payments/{ticked}"))
            .await
            .html
            .contains(" checked>")
    );
    approve(&mut ann, &ticked, &[]).await;
    ann.page.says("Confirm each point");
    assert_eq!(
        ann.open("/console/mandates?agent=thief")
            .await
            .value_of("agent"),
        Some("")
    );

    ann.open("/console/freeze?agent=nobody").await;
    ann.submit(&[("action", "freeze")]).await;
    assert_eq!(
        (
            bed.agent("paying").pay("b", 10, 2).await.codes(),
            bed.bank.executions()
        ),
        (vec!["FROZEN"], 0)
    );
}

#[tokio::test]
async fn a_large_payment_takes_two_people_and_their_checklists() {
    let (bed, mut ann) = started().await;
    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    bed.agent("paying").pay("before", 2_500, 1).await;
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    ann.open("/console/approvals")
        .await
        .says("150,000 KES")
        .says(&phone(1))
        .says("ENHANCED_REVIEW")
        .says("0 of 2")
        .says("24 h left");
    ann.open(&format!("/console/payments/{}", held.id()))
        .await
        .says("2,500 KES")
        .says("<strong>750,000 KES</strong> would be left");

    let points = ["0", "1", "2", "3", "4"].map(|point| ("point", point));
    approve(&mut ann, held.id(), &points[..4]).await;
    assert_eq!(
        ann.page
            .says("Confirm each point")
            .html
            .matches(" checked>")
            .count(),
        4
    );
    approve(&mut ann, held.id(), &points).await;
    ann.page.says("It now needs another person");
    bed.advance(15 * 60).await;
    approve(&mut bob, held.id(), &points).await;
    assert_eq!(
        (
            bob.page.says("Sign in again").status.as_u16(),
            bed.bank.executions()
        ),
        (403, 1)
    );
    bob.sign_in("bob", PASSWORD, "").await;
    approve(&mut bob, held.id(), &points).await;
    bob.page
        .says("Approved by <bdi>ann")
        .says("Approved by <bdi>bob")
        .says("Outcome: succeeded");
    assert_eq!(
        (
            bed.bank.executions(),
            &bed.events("voted").await[1]["body"]["detail"]["checklist"]
        ),
        (2, &json!(true))
    );
}

#[tokio::test]
async fn a_form_needs_the_same_scope_as_the_api() {
    let (bed, ann) = started().await;
    let mut auditor = bed
        .enrolled(&ann.client(&bed), "auditor", "compliance:read")
        .await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let token = auditor
        .open("/console/account")
        .await
        .value_of("form_token")
        .unwrap()
        .to_owned();
    let call = format!("payments/{}", held.id());
    for (page, action) in [
        (&*call, "approve"),
        (&call, "deny"),
        (&call, "settle"),
        ("freeze", "freeze"),
        ("mandates", "revoke"),
        ("upstreams", "accept"),
    ] {
        let shown = auditor
            .post(
                &format!("/console/{page}"),
                &[("form_token", &token), ("action", action), ("as", "failed")],
            )
            .await;
        assert_eq!(shown.says("This needs the scope").status, 403, "{action}");
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn forms_deny_settle_grant_freeze_and_accept_and_keep_what_was_typed() {
    let (mut bed, mut ann) = started().await;
    let (held, lost) = (
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("paying").pay_noting("b", 200, 2, "odd").await,
    );
    ann.open(&format!("/console/payments/{}", held.id())).await;
    ann.submit(&[("action", "deny"), ("note", "Not our supplier")])
        .await
        .says("Ended as denied");
    ann.open("/console/reconciliation").await.says(lost.id());
    ann.open(&format!("/console/payments/{}", lost.id())).await;
    ann.submit(&[
        ("action", "settle"),
        ("as", "failed"),
        ("note", "Not on the statement"),
    ])
    .await
    .says("Settled as failed");

    let terms = |per_call| {
        [
            ("action", "create"),
            ("agent", "agent"),
            ("total", "900 KES"),
            ("per_call", per_call),
            ("expires", "1d"),
        ]
    };
    ann.open("/console/mandates").await;
    assert_eq!(
        ann.submit(&terms("lots"))
            .await
            .says("not an amount")
            .value_of("total"),
        Some("900 KES")
    );
    ann.submit(&terms("50 KES")).await.says("50 KES");
    assert_eq!(
        bed.agent("agent").pay("c", 50, 3).await.state(),
        "succeeded"
    );

    ann.open("/console/freeze").await;
    ann.submit(&[("action", "freeze"), ("agent", " ")])
        .await
        .says("Nothing is frozen");
    ann.submit(&[("action", "freeze"), ("agent", "agent")])
        .await
        .says("Frozen: <bdi>agent agent");
    assert_eq!(bed.agent("agent").pay("d", 50, 4).await.codes(), ["FROZEN"]);
    ann.submit(&[("action", "unfreeze"), ("agent", "agent")])
        .await
        .says("Nothing is frozen");

    bed.bank.books().tools[0]["description"] = "<b>Now in dollars</b>".into();
    bed.start().await;
    let mut ann = Browser {
        cookies: ann.cookies,
        ..bed.browser()
    };
    let digest = ann
        .open("/console/upstreams")
        .await
        .says("&lt;b&gt;Now in dollars")
        .value_of("digest")
        .unwrap()
        .to_owned();
    assert!(
        !ann.submit(&[("upstream", "bank"), ("digest", &digest)])
            .await
            .html
            .contains("dollars")
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn what_an_agent_wrote_stays_text_on_every_page() {
    let (bed, mut ann) = started().await;
    let held = bed
        .agent("<i>\"agent")
        .pay_noting("a", 100, 1, "<script>alert(1)</script>\u{202e}evil")
        .await;
    bed.agent("agent").call("<img src=x>", json!({})).await;
    for page in PAGES.map(str::to_owned).into_iter().chain([
        format!("/payments/{}", held.id()),
        "/payments?agent=%22%3E%3Ci%3E".to_owned(),
    ]) {
        let html = &ann.open(&format!("/console{page}")).await.html;
        assert!(
            !["<i>", "<script>", "<img src=x", "\u{202e}"]
                .iter()
                .any(|markup| html.contains(markup)),
            "{page}"
        );
    }
    ann.open(&format!("/console/payments/{}", held.id()))
        .await
        .says("&lt;script&gt;alert(1)&lt;/script&gt;\\u{202e}evil");
}

#[tokio::test]
async fn payments_are_found_by_any_name_that_they_have_and_paged() {
    let (bed, mut ann) = started().await;
    let mut ids = Vec::new();
    for n in 0..32 {
        ids.push(
            bed.agent(if n == 0 { "agent" } else { "paying" })
                .pay(&n.to_string(), 10, n)
                .await
                .id()
                .to_owned(),
        );
    }
    let mut found = async |query: &str| {
        let html = &ann.open(&format!("/console/payments?{query}")).await.html;
        (0..32)
            .filter(|n| html.contains(&format!("/payments/{}", ids[*n])))
            .collect::<Vec<_>>()
    };
    for query in [
        "search=0712+000+007",
        "search=test-key-7",
        "search=R7",
        &format!("search={}&state=succeeded&agent=paying", ids[7]),
    ] {
        assert_eq!(found(query).await, [7], "{query}");
    }
    assert_eq!(
        [
            found("state=held&search=&until=").await,
            found("agent=agent").await
        ],
        [[0], [0]]
    );
    for query in [
        "search=R7&state=failed",
        "agent=agent&state=succeeded",
        "until=2001-01-01",
        "search=%27+OR+1=1",
    ] {
        assert_eq!(found(query).await, [0; 0], "{query}");
    }
    assert_eq!(
        (
            found("").await.len(),
            found(&format!("before={}", ids[2])).await
        ),
        (30, vec![0, 1])
    );
}

#[tokio::test]
async fn the_audit_page_verifies_the_log_and_gives_its_oscal_pack() {
    let (bed, mut ann) = started().await;
    bed.agent("paying")
        .with_header("lango-run", "r1")
        .pay("a", 100, 1)
        .await;
    ann.open("/console/audit").await.says("dispatched");
    ann.submit(&[("action", "verify")])
        .await
        .says("The log is intact");
    assert_eq!(
        ann.submit(&[("action", "oscal"), ("run", "r2")])
            .await
            .value_of("run"),
        Some("r2")
    );
    let pack = ann.submit(&[("action", "oscal"), ("run", "r1")]).await;
    assert_eq!(
        pack.says("assessment-results.json")
            .says("summary.html")
            .headers["content-type"],
        "application/zip"
    );

    bed.store
        .plain_sql("UPDATE audit SET body = replace(body, '100 KES', '1 KES')");
    ann.open("/console/audit").await;
    ann.submit(&[("action", "verify")])
        .await
        .says("cannot be trusted")
        .says("was altered");
}

#[tokio::test]
async fn a_rejected_edit_of_the_policy_shows_beside_the_rules_in_force() {
    let rule = "package lango.rules.mine\n\nblock contains {\"code\": \"MINE\", \"message\": \"No.\"} if {\n\
        \tinput.payment.payee == \"+254712000009\"\n\tinput.payment.amount_minor > 20000000\n}\n";
    let bed = Bed::with(|bed| drop(bed.write("policies/mine.rego", rule))).await;
    let mut ann = bed.first_person("ann").await;
    ann.open("/console/policy")
        .await
        .says("lango.rules.mine")
        .says("&quot;•••009&quot;")
        .says("&gt; 20000000");
    bed.write("policies/mine.rego", rule.replace("payee", "paye"));
    eventually("the rejection", async || {
        bed.advance(1).await;
        ann.open("/console").await.html.contains("mine.rego:4")
    })
    .await;
    ann.open("/console/policy")
        .await
        .says("was rejected")
        .says("input.payment.payee");
    ann.open("/console/audit")
        .await
        .says("mine.rego:4 did not load; revision ")
        .says(" stayed in force");
}

#[tokio::test]
async fn a_form_that_is_sent_twice_grants_one_mandate() {
    let (bed, mut ann) = started().await;
    for expected in [2, 3] {
        let seen = ann
            .open("/console/mandates")
            .await
            .value_of("newest_seen")
            .unwrap()
            .to_owned();
        let terms = [
            ("agent", "a"),
            ("total", "9 KES"),
            ("per_call", "9 KES"),
            ("expires", "1d"),
        ];
        for _ in 0..2 {
            assert_eq!(
                ann.submit(&[&terms[..], &[("newest_seen", &seen)]].concat())
                    .await
                    .status,
                200
            );
            bed.advance(1).await;
        }
        assert_eq!(
            ann.client(&bed)
                .get("/api/mandates")
                .await
                .body
                .as_array()
                .unwrap()
                .len(),
            expected
        );
    }
    ann.open("/console/audit").await.says("a, 9 KES");
}

#[tokio::test]
async fn an_auditor_is_not_shown_why_an_upstream_is_down() {
    let mut bed = Bed::started().await;
    bed.bank.stop().await;
    bed.start().await;
    let problem =
        async |person: Client| person.get("/api/upstreams").await.body[0]["problem"].clone();
    assert_eq!(
        problem(bed.holder_of("eve", "compliance:read")).await,
        "It failed."
    );
    assert!(
        problem(bed.person("ann"))
            .await
            .as_str()
            .is_some_and(|cause| cause != "It failed.")
    );
}
