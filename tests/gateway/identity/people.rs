//! Enrolling, signing in and out, and what becomes of `lango token` once there are people.

use std::process::Stdio;

use lango::clock::Clock;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Bed, Browser, PASSWORD, Receiver, Reply, command, eventually, lango};

#[tokio::test]
async fn the_first_administrator_enrols_by_a_link_that_works_once_and_ends_the_power_of_tokens() {
    let bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    let url = bed.bearer("").base;
    let add = async |name| {
        lango(
            bed.dir(),
            &["users", "add", name, "--json"],
            &[("LANGO_URL", &url)],
        )
        .await
    };
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let link = add("Ann").await.json()["link"].as_str().unwrap().to_owned();

    let mut ann = bed.browser();
    assert_eq!(ann.sign_in("ann", "", "").await.status, 403);
    ann.open(&link).await.says("Choose a password");
    ann.submit(&[("password", "too short"), ("again", "too short")])
        .await
        .says("12 to 256");
    ann.submit(&[("password", PASSWORD), ("again", "another one entirely")])
        .await
        .says("differ");
    assert_eq!(bed.person("mallory").get("/api/holds").await.status, 200);
    ann.submit(&[("password", PASSWORD), ("again", PASSWORD)])
        .await
        .says("Overview");

    assert_eq!(bed.browser().open(&link).await.status, 404);
    assert_eq!(
        bed.person("mallory").approve(held.id()).await.codes(),
        ["INSUFFICIENT_SCOPE"]
    );
    add("mallory").await.fails_with("lango login");
    assert_eq!(bed.agent("agent").read().await.status, 200);
    assert_eq!(
        (
            ann.client(&bed).approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
    let audit = json!(bed.audit().await).to_string();
    let link_secret = link.split('=').next_back().unwrap();
    assert!(
        ![PASSWORD, link_secret, &ann.client(&bed).token]
            .iter()
            .any(|secret| audit.contains(secret))
    );
}

#[tokio::test]
async fn a_link_expires_and_a_sign_in_lasts_eight_hours_and_cannot_pay() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let invited = ann
        .client(&bed)
        .post("/api/users", json!({ "name": "bob" }))
        .await
        .body;
    assert_eq!(ann.client(&bed).pay("a", 1, 1).await.status, 403);
    bed.advance(8 * 3600 - 1).await;
    assert!(!ann.open("/console/payments").await.asks_to_sign_in());
    bed.advance(1).await;
    assert_eq!(ann.client(&bed).get("/api/holds").await.status, 401);
    assert!(
        ann.open("/console/payments?state=held")
            .await
            .asks_to_sign_in()
    );
    assert_eq!(
        ann.submit(&[("name", " Ann"), ("password", PASSWORD)])
            .await
            .at,
        "/console/payments?state=held"
    );
    bed.advance(3 * 24 * 3600).await;
    assert_eq!(
        bed.browser()
            .open(invited["link"].as_str().unwrap())
            .await
            .status,
        404
    );
}

#[tokio::test]
async fn guessing_a_password_locks_out_strange_browsers_only() {
    let bed = Bed::started().await;
    let (mut ann, mut guesser) = (bed.first_person("ann").await, bed.browser());
    let nobody = guesser
        .sign_in("nobody", "guess", "")
        .await
        .html
        .replace("nobody", "ann");
    for _ in 0..5 {
        assert_eq!(guesser.sign_in("ann", "guess", "").await.html, nobody);
    }
    assert_eq!(guesser.sign_in("ann", PASSWORD, "").await.html, nobody);
    let held = bed.agent("agent").pay("a", 100, 1).await;
    ann.sign_in("ann", PASSWORD, "").await.says("Overview");
    assert_eq!(
        ann.client(&bed).approve(held.id()).await.state(),
        "succeeded"
    );
    bed.advance(15 * 60).await;
    guesser.sign_in("ann", PASSWORD, "").await.says("Overview");
}

#[tokio::test]
async fn with_an_authenticator_a_password_alone_does_not_sign_in() {
    let bed = Bed::started().await;
    let seed = bed.first_person("ann").await.set_authenticator(&bed).await;
    for code in ["", &bed.code(&seed)] {
        assert_eq!(
            bed.browser().sign_in("ann", PASSWORD, code).await.status,
            403
        );
    }
    bed.advance(30).await;
    bed.browser()
        .sign_in("ann", PASSWORD, &bed.code(&seed))
        .await
        .says("Overview");
}

#[tokio::test]
async fn signing_out_a_reset_and_a_removal_each_end_a_sign_in_at_once() {
    let bed = Bed::started().await;
    let admin = bed.first_person("ann").await.client(&bed);
    let mut bob = bed.enrolled(&admin, "bob", "").await;
    let stolen = bob.client(&bed);
    let token = bob
        .open("/console/account")
        .await
        .value_of("form_token")
        .unwrap()
        .to_owned();
    bob.post("/console/sign-out", &[("form_token", &token)])
        .await;
    assert_eq!(stolen.get("/api/holds").await.status, 401);

    bob.sign_in("bob", PASSWORD, "").await;
    let reset = bed
        .lango_as(
            &admin,
            &[
                "users",
                "reset",
                "Bob",
                "--scope",
                "compliance:read",
                "--json",
            ],
        )
        .await
        .json();
    assert!(bob.open("/console").await.asks_to_sign_in());
    assert_eq!(bob.sign_in("bob", PASSWORD, "").await.status, 403);
    bob.open(reset["link"].as_str().unwrap()).await;
    bob.submit(&[("password", PASSWORD), ("again", PASSWORD)])
        .await
        .says("Audit");
    assert!(
        bed.lango_as(&admin, &["users", "list"])
            .await
            .ok()
            .contains("compliance:read")
    );

    bed.lango_as(&admin, &["users", "remove", "bob"]).await.ok();
    assert!(bob.open("/console").await.asks_to_sign_in());
    bed.lango_as(&admin, &["users", "remove", "ann"])
        .await
        .fails_with("nobody with admin:budget");
    bed.lango_as(&admin, &["users", "add", "ann"])
        .await
        .fails_with("already");
    bed.lango_as(
        &admin,
        &["users", "add", "eve", "--scope", "approval:decide"],
    )
    .await
    .fails_with("did you mean");
}

#[tokio::test]
async fn a_sole_administrator_who_is_locked_out_recovers_with_the_store_itself() {
    let mut bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    bed.first_person("ann").await;
    bed.stop().await;
    let link = bed
        .lango(&["users", "recover", "ann", "--json"])
        .await
        .json()["link"]
        .as_str()
        .unwrap()
        .to_owned();
    bed.start().await;
    let mut ann = bed.browser();
    assert_eq!(ann.sign_in("ann", PASSWORD, "").await.status, 403);
    ann.open(&link).await;
    ann.submit(&[
        ("password", "a brand new password"),
        ("again", "a brand new password"),
    ])
    .await
    .says("Overview");
    assert!(
        bed.events("account_changed")
            .await
            .iter()
            .any(|it| it["body"]["detail"]["change"] == "person_reset"
                && it["body"]["actor"].is_null())
    );
}

#[tokio::test]
async fn lango_login_signs_the_command_line_in_until_logout() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let mut ann = bed.first_person("ann").await;
    let (url, state) = (bed.bearer("").base, bed.dir().join("state"));
    let env = [
        ("LANGO_URL", url.as_str()),
        ("XDG_STATE_HOME", state.to_str().unwrap()),
    ];
    lango(bed.dir(), &["holds", "list"], &env)
        .await
        .fails_with("lango login");
    bed.advance(3600).await;

    let mut login = command(bed.dir(), &["login"], &env)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut printed, mut link) = (
        BufReader::new(login.stdout.take().unwrap()).lines(),
        String::new(),
    );
    while !link.starts_with("https://") {
        link = printed
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .trim()
            .to_owned();
    }
    assert!(
        ann.open(&link).await.asks_to_sign_in(),
        "an old sign-in was taken as a fresh one"
    );
    ann.submit(&[("name", "ann"), ("password", PASSWORD)])
        .await
        .says("No agent or MCP client ever needs this");
    bed.advance(540).await;
    let back = ann.submit(&[("answer", "allow")]).await.at.clone();
    bed.bearer("").http.get(back).send().await.ok();
    assert!(login.wait().await.unwrap().success());

    let approved = lango(bed.dir(), &["holds", "approve", held.id(), "--json"], &env)
        .await
        .json();
    let vote = &approved["hold"]["votes"][0];
    assert_eq!(
        (&vote["by"], &vote["proof"]["method"], bed.bank.executions()),
        (&json!("ann"), &json!("sign_in"), 1)
    );
    let kept = std::fs::read_dir(state.join("lango"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .find(|it| it.to_str().unwrap().contains("sign-in"));
    let token = std::fs::read_to_string(kept.unwrap()).unwrap();
    // It is as old as the sign-in that made it, so it cannot make a younger one in turn.
    bed.advance(60).await;
    ann.cookies.insert("__Host-lango".to_owned(), token.clone());
    assert!(ann.open(&link).await.asks_to_sign_in());
    lango(bed.dir(), &["logout"], &env).await.ok();
    assert_eq!(bed.bearer(&token).get("/api/holds").await.status, 401);
}

#[tokio::test]
async fn a_removed_persons_votes_and_mandates_go_with_them_and_others_are_told() {
    let receiver = Receiver::start().await;
    let mut bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    let ann = bed.first_person("ann").await;
    let bob = bed
        .enrolled(&ann.client(&bed), "bob", "approvals:decide admin:budget")
        .await;
    bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", receiver.url);
    let (large, small) = (
        bed.agent("agent").pay("a", 150_000, 1).await,
        bed.agent("agent").pay("b", 100, 2).await,
    );
    bed.start().await;
    let (ann, bob) = (ann.client(&bed), bob.client(&bed));
    for (person, agent) in [(&bob, "agent"), (&ann, "bob")] {
        let terms =
            json!({ "agent": agent, "total": "900 KES", "per_call": "900 KES", "expires": "1d" });
        assert_eq!(person.post("/api/mandates", terms).await.status, 200);
    }
    bob.approve(large.id()).await;
    bed.bank.stop().await;
    assert_eq!(bob.approve(small.id()).await.state(), "queued");

    ann.post("/api/users/bob/remove", json!({})).await;
    bed.bank.resume();
    assert_eq!(
        ann.get(&format!("/api/payments/{}", small.id()))
            .await
            .state(),
        "held"
    );
    assert_eq!(
        [
            ann.approve(large.id()).await.state(),
            bed.agent("agent").pay("c", 10, 3).await.state()
        ],
        ["held"; 2]
    );
    assert_eq!(bed.agent("bob").pay("d", 10, 4).await.state(), "held");
    eventually("the message", async || {
        bed.advance(1).await;
        receiver
            .at_least(1)
            .await
            .iter()
            .any(|(_, body)| body.contains("person removed"))
    })
    .await;
    assert_eq!(bed.bank.executions(), 0);
}

async fn two_approvers() -> (Bed, Browser, Browser) {
    let bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    let ann = bed.first_person("ann").await;
    let bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    (bed, ann, bob)
}

fn request_in(reply: &Reply) -> &str {
    reply.body["request"]
        .as_str()
        .unwrap_or_else(|| panic!("{reply:?}"))
}

async fn open_link(bed: &Bed, reply: &Reply) -> u16 {
    bed.browser()
        .open(reply.body["link"].as_str().unwrap())
        .await
        .status
        .as_u16()
}

#[tokio::test]
async fn an_account_that_is_newer_than_a_hold_cannot_approve_it() {
    let bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    let ann = bed.first_person("ann").await.client(&bed);
    let invited = ann.post("/api/users", json!({ "name": "bob" })).await;
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    assert_eq!(ann.approve(held.id()).await.state(), "held");
    bed.advance(1).await;
    let mut bob = bed.enrol(&invited).await;
    let page = bob
        .open(&format!("/console/payments/{}", held.id()))
        .await
        .says("set after this call was held");
    assert_eq!(page.value_of("digest"), None);
    let bob = bob.client(&bed);
    assert_eq!(
        (bob.approve(held.id()).await.codes(), bed.bank.executions()),
        (vec!["SELF_APPROVAL"], 0)
    );

    let later = bed.agent("agent").pay("b", 150_000, 2).await;
    assert_eq!(bob.approve(later.id()).await.state(), "held");
    bed.advance(1).await;
    let reset = ann.post("/api/users/bob/reset", json!({})).await;
    bed.lango_as(&bob, &["users", "approve", request_in(&reset)])
        .await
        .ok();
    let bob = bed.enrol(&reset).await.client(&bed);
    assert_eq!(ann.approve(later.id()).await.state(), "held");
    assert_eq!(
        (bob.approve(later.id()).await.codes(), bed.bank.executions()),
        (vec!["SELF_APPROVAL"], 0)
    );

    let newest = bed.agent("agent").pay("c", 150_000, 3).await;
    ann.approve(newest.id()).await;
    assert_eq!(
        (
            bob.approve(newest.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn the_first_person_cannot_second_a_vote_that_a_token_gave() {
    let bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    bed.person("installer").approve(held.id()).await;
    bed.advance(1).await;
    let ann = bed.first_person("ann").await.client(&bed);
    assert_eq!(
        (ann.approve(held.id()).await.codes(), bed.bank.executions()),
        (vec!["SELF_APPROVAL"], 0)
    );
}

#[tokio::test]
async fn once_two_people_can_approve_adding_or_resetting_one_takes_two() {
    let (bed, ann, mut bob) = two_approvers().await;
    let admin = ann.client(&bed);
    let reset = admin.post("/api/users/bob/reset", json!({})).await;
    assert_eq!(open_link(&bed, &reset).await, 409);
    bed.lango_as(&admin, &["users", "approve", request_in(&reset)])
        .await
        .fails_with("SELF_APPROVAL");
    bed.lango_as(&bob.client(&bed), &["users", "deny", request_in(&reset)])
        .await
        .ok();
    bed.lango_as(&bob.client(&bed), &["users", "approve", request_in(&reset)])
        .await
        .fails_with("already denied");
    assert_eq!(open_link(&bed, &reset).await, 404);

    // An account that can only ask for payments, or only grant mandates, would be a second person too.
    for scope in ["payments:execute", "admin:budget"] {
        let added = admin
            .post("/api/users", json!({ "name": "cy", "scopes": [scope] }))
            .await;
        assert_eq!(open_link(&bed, &added).await, 409);
    }
    bed.enrolled(&admin, "auditor", "compliance:read").await;
    let promoted = admin
        .post(
            "/api/users/auditor/reset",
            json!({ "scopes": ["approvals:decide"] }),
        )
        .await;
    bed.lango_as(&bob.client(&bed), &["users", "deny", request_in(&promoted)])
        .await
        .ok();

    let added = admin.post("/api/users", json!({ "name": "cy" })).await;
    let open = bed
        .lango_as(&bob.client(&bed), &["users", "requests", "--json"])
        .await
        .json();
    assert_eq!(
        (open.as_array().unwrap().len(), open[0]["id"].as_str()),
        (1, Some(request_in(&added)))
    );
    bob.open("/console/account").await.says("Add <bdi>cy");
    let taps = bob
        .double_tap(&[("action", "approve_account"), ("id", request_in(&added))])
        .await;
    assert!(
        taps.iter()
            .all(|page| page.status == 200 && !page.html.contains("Add <bdi>cy"))
    );
    let cy = bed.enrol(&added).await.client(&bed);
    let held = bed.agent("agent").pay("a", 150_000, 1).await;
    assert_eq!(
        (
            admin.approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
    assert_eq!(
        (cy.approve(held.id()).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn removing_the_other_approver_does_not_let_an_administrator_add_one_alone() {
    let mut bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    let admin = bed.first_person("ann").await.client(&bed);
    bed.enrolled(&admin, "bob", "").await;
    assert_eq!(
        admin.post("/api/users/bob/remove", json!({})).await.status,
        200
    );
    let added = admin.post("/api/users", json!({ "name": "cy" })).await;
    assert_eq!(open_link(&bed, &added).await, 409);

    // Whoever can write to the store needs no second person.
    bed.stop().await;
    let link = bed
        .lango(&["users", "recover", "cy", "--json"])
        .await
        .json()["link"]
        .take();
    bed.start().await;
    assert_eq!(open_link(&bed, &added).await, 404);
    let mut cy = bed.browser();
    cy.open(link.as_str().unwrap()).await;
    cy.submit(&[("password", PASSWORD), ("again", PASSWORD)])
        .await
        .says("Overview");
    let held = bed.agent("agent").pay("a", 100, 1).await;
    assert_eq!(
        (
            cy.client(&bed).approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn a_double_tap_enrols_once_and_the_link_then_lets_nobody_else_in() {
    let bed = Bed::started().await;
    let added = bed
        .person("installer")
        .post("/api/users", json!({ "name": "ann" }))
        .await;
    let (link, mut ann) = (added.body["link"].as_str().unwrap(), bed.browser());
    let form = [("password", PASSWORD), ("again", PASSWORD)];
    ann.open(link).await;
    for page in ann.double_tap(&form).await {
        page.says("Overview");
    }
    bed.browser().post(link, &form).await.says("Overview");
    let another = [
        ("password", "another one entirely"),
        ("again", "another one entirely"),
    ];
    assert_eq!(bed.browser().post(link, &another).await.status, 404);
    bed.advance(60).await;
    assert_eq!(bed.browser().post(link, &form).await.status, 404);
    let changes = bed.events("account_changed").await;
    assert_eq!(
        changes
            .iter()
            .filter(|event| event["body"]["detail"]["change"] == "enrolled")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_double_tap_signs_in_with_one_code_which_no_other_browser_can_use_again() {
    let bed = Bed::started().await;
    let seed = bed.first_person("ann").await.set_authenticator(&bed).await;
    bed.advance(30).await;
    let (mut ann, mut other, code) = (bed.browser(), bed.browser(), bed.code(&seed));
    let form = [("name", "ann"), ("password", PASSWORD), ("totp", &code)];
    ann.open("/console").await;
    for page in ann.double_tap(&form).await {
        page.says("Overview");
    }
    other.open("/console").await;
    assert_eq!(other.submit(&form).await.status, 403);

    // The code is the proof of that sign-in, and neither a used code nor a reload counts towards a lock.
    let held = bed.agent("agent").pay("a", 100, 1).await;
    assert_eq!(
        (
            ann.client(&bed).approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
    for _ in 0..5 {
        assert_eq!(other.sign_in("ann", "mistyped", "").await.status, 403);
    }
    for _ in 0..5 {
        assert_eq!(
            bed.browser().sign_in("ann", PASSWORD, &code).await.status,
            403
        );
    }
    bed.advance(30).await;
    other
        .sign_in("ann", PASSWORD, &bed.code(&seed))
        .await
        .says("Overview");
}

#[tokio::test]
async fn a_sign_in_that_is_bound_to_its_browser_changes_nothing_with_the_cookie_alone() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let (held, key) = (
        bed.agent("agent").pay("a", 100, 1).await,
        ("origin_key", "kept in local storage"),
    );
    ann.post(
        "/console/sign-in",
        &[("name", "ann"), ("password", PASSWORD), key],
    )
    .await;
    let digest = ann
        .open(&format!("/console/payments/{}", held.id()))
        .await
        .value_of("digest")
        .unwrap()
        .to_owned();
    let [action, digest] = [("action", "approve"), ("digest", &digest)];
    for guess in ["", "another key"] {
        assert_eq!(
            ann.clone()
                .submit(&[action, digest, ("origin_key", guess)])
                .await
                .status,
            403
        );
    }
    assert_eq!(
        (
            ann.client(&bed).approve(held.id()).await.status.as_u16(),
            bed.bank.executions()
        ),
        (401, 0)
    );
    assert_eq!(
        (
            ann.submit(&[action, digest, key]).await.status.as_u16(),
            bed.bank.executions()
        ),
        (200, 1)
    );
}
