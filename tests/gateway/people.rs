//! Enrolling, signing in and out, and what becomes of `lango token` once there are people.

use std::process::Stdio;

use lango::clock::Clock;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Bed, PASSWORD, Receiver, command, eventually, lango};

#[tokio::test]
async fn the_first_administrator_enrols_by_a_link_that_works_once_and_ends_the_power_of_tokens() {
    let bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    let url = bed.bearer("").base;
    let add = async |name| lango(bed.dir(), &["users", "add", name, "--json"], &[("LANGO_URL", &url)]).await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let link = add("Ann").await.json()["link"].as_str().unwrap().to_owned();

    let mut ann = bed.browser();
    assert_eq!(ann.sign_in("ann", "", "").await.status, 403);
    ann.open(&link).await.says("Choose a password");
    ann.submit(&[("password", "too short"), ("again", "too short")]).await.says("12 to 256");
    ann.submit(&[("password", PASSWORD), ("again", "another one entirely")]).await.says("differ");
    assert_eq!(bed.person("mallory").get("/api/holds").await.status, 200);
    ann.submit(&[("password", PASSWORD), ("again", PASSWORD)]).await.says("Overview");

    assert_eq!(bed.browser().open(&link).await.status, 404);
    assert_eq!(bed.person("mallory").approve(held.id()).await.codes(), ["INSUFFICIENT_SCOPE"]);
    add("mallory").await.fails_with("lango login");
    assert_eq!(bed.agent("agent").read().await.status, 200);
    assert_eq!((ann.client(&bed).approve(held.id()).await.state(), bed.bank.executions()), ("succeeded", 1));
    let audit = json!(bed.audit().await).to_string();
    let link_secret = link.split('=').next_back().unwrap();
    assert!(![PASSWORD, link_secret, &ann.client(&bed).token].iter().any(|secret| audit.contains(secret)));
}

#[tokio::test]
async fn a_link_expires_and_a_sign_in_lasts_eight_hours_and_cannot_pay() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let invited = ann.client(&bed).post("/api/users", json!({ "name": "bob" })).await.body;
    assert_eq!(ann.client(&bed).pay("a", 1, 1).await.status, 403);
    bed.advance(8 * 3600 - 1).await;
    assert!(!ann.open("/console/payments").await.asks_to_sign_in());
    bed.advance(1).await;
    assert_eq!(ann.client(&bed).get("/api/holds").await.status, 401);
    assert!(ann.open("/console/payments?state=held").await.asks_to_sign_in());
    assert_eq!(ann.submit(&[("name", " Ann"), ("password", PASSWORD)]).await.at, "/console/payments?state=held");
    bed.advance(3 * 24 * 3600).await;
    assert_eq!(bed.browser().open(invited["link"].as_str().unwrap()).await.status, 404);
}

#[tokio::test]
async fn guessing_a_password_locks_out_strange_browsers_only() {
    let bed = Bed::started().await;
    let (mut ann, mut guesser) = (bed.first_person("ann").await, bed.browser());
    let nobody = guesser.sign_in("nobody", "guess", "").await.html.replace("nobody", "ann");
    for _ in 0..5 {
        assert_eq!(guesser.sign_in("ann", "guess", "").await.html, nobody);
    }
    assert_eq!(guesser.sign_in("ann", PASSWORD, "").await.html, nobody);
    let held = bed.agent("agent").pay("a", 100, 1).await;
    ann.sign_in("ann", PASSWORD, "").await.says("Overview");
    assert_eq!(ann.client(&bed).approve(held.id()).await.state(), "succeeded");
    bed.advance(15 * 60).await;
    guesser.sign_in("ann", PASSWORD, "").await.says("Overview");
}

#[tokio::test]
async fn with_an_authenticator_a_password_alone_does_not_sign_in() {
    let bed = Bed::started().await;
    let seed = bed.first_person("ann").await.set_authenticator(&bed).await;
    for code in ["", &bed.code(&seed)] {
        assert_eq!(bed.browser().sign_in("ann", PASSWORD, code).await.status, 403);
    }
    bed.advance(30).await;
    bed.browser().sign_in("ann", PASSWORD, &bed.code(&seed)).await.says("Overview");
}

#[tokio::test]
async fn signing_out_a_reset_and_a_removal_each_end_a_sign_in_at_once() {
    let bed = Bed::started().await;
    let admin = bed.first_person("ann").await.client(&bed);
    let mut bob = bed.enrolled(&admin, "bob", "").await;
    let stolen = bob.client(&bed);
    let token = bob.open("/console/account").await.value_of("form_token").unwrap().to_owned();
    bob.post("/console/sign-out", &[("form_token", &token)]).await;
    assert_eq!(stolen.get("/api/holds").await.status, 401);

    bob.sign_in("bob", PASSWORD, "").await;
    let reset = bed.lango_as(&admin, &["users", "reset", "Bob", "--scope", "compliance:read", "--json"]).await.json();
    assert!(bob.open("/console").await.asks_to_sign_in());
    assert_eq!(bob.sign_in("bob", PASSWORD, "").await.status, 403);
    bob.open(reset["link"].as_str().unwrap()).await;
    bob.submit(&[("password", PASSWORD), ("again", PASSWORD)]).await.says("Audit");
    assert!(bed.lango_as(&admin, &["users", "list"]).await.ok().contains("compliance:read"));

    bed.lango_as(&admin, &["users", "remove", "bob"]).await.ok();
    assert!(bob.open("/console").await.asks_to_sign_in());
    bed.lango_as(&admin, &["users", "remove", "ann"]).await.fails_with("nobody with admin:budget");
    bed.lango_as(&admin, &["users", "add", "ann"]).await.fails_with("already");
    bed.lango_as(&admin, &["users", "add", "eve", "--scope", "approval:decide"]).await.fails_with("did you mean");
}

#[tokio::test]
async fn a_sole_administrator_who_is_locked_out_recovers_with_the_store_itself() {
    let mut bed = Bed::with(|bed| bed.clock = Clock::default()).await;
    bed.first_person("ann").await;
    bed.stop().await;
    let link = bed.lango(&["users", "recover", "ann", "--json"]).await.json()["link"].as_str().unwrap().to_owned();
    bed.start().await;
    let mut ann = bed.browser();
    assert_eq!(ann.sign_in("ann", PASSWORD, "").await.status, 403);
    ann.open(&link).await;
    ann.submit(&[("password", "a brand new password"), ("again", "a brand new password")]).await.says("Overview");
    assert!(
        bed.events("account_changed")
            .await
            .iter()
            .any(|it| it["body"]["detail"]["change"] == "person_reset" && it["body"]["actor"].is_null())
    );
}

#[tokio::test]
async fn lango_login_signs_the_command_line_in_until_logout() {
    let bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let mut ann = bed.first_person("ann").await;
    let (url, state) = (bed.bearer("").base, bed.dir().join("state"));
    let env = [("LANGO_URL", url.as_str()), ("XDG_STATE_HOME", state.to_str().unwrap())];
    lango(bed.dir(), &["holds", "list"], &env).await.fails_with("lango login");
    bed.advance(3600).await;

    let mut login = command(bed.dir(), &["login"], &env).stdout(Stdio::piped()).spawn().unwrap();
    let (mut printed, mut link) = (BufReader::new(login.stdout.take().unwrap()).lines(), String::new());
    while !link.starts_with("https://") {
        link = printed.next_line().await.unwrap().unwrap().trim().to_owned();
    }
    assert!(ann.open(&link).await.asks_to_sign_in(), "an old sign-in was taken as a fresh one");
    ann.submit(&[("name", "ann"), ("password", PASSWORD)]).await.says("No agent or MCP client ever needs this");
    bed.advance(540).await;
    let back = ann.submit(&[("answer", "allow")]).await.at.clone();
    bed.bearer("").http.get(back).send().await.ok();
    assert!(login.wait().await.unwrap().success());

    let approved = lango(bed.dir(), &["holds", "approve", held.id(), "--json"], &env).await.json();
    let vote = &approved["hold"]["votes"][0];
    assert_eq!((&vote["by"], &vote["proof"]["method"], bed.bank.executions()), (&json!("ann"), &json!("sign_in"), 1));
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
    let bob = bed.enrolled(&ann.client(&bed), "bob", "approvals:decide admin:budget").await;
    bed.setup.tables = format!("[notify.team]\nslack = \"{}\"", receiver.url);
    let (large, small) = (bed.agent("agent").pay("a", 150_000, 1).await, bed.agent("agent").pay("b", 100, 2).await);
    bed.start().await;
    let (ann, bob) = (ann.client(&bed), bob.client(&bed));
    for (person, agent) in [(&bob, "agent"), (&ann, "bob")] {
        let terms = json!({ "agent": agent, "total": "900 KES", "per_call": "900 KES", "expires": "1d" });
        assert_eq!(person.post("/api/mandates", terms).await.status, 200);
    }
    bob.approve(large.id()).await;
    bed.bank.stop().await;
    assert_eq!(bob.approve(small.id()).await.state(), "queued");

    ann.post("/api/users/bob/remove", json!({})).await;
    bed.bank.resume();
    assert_eq!(ann.get(&format!("/api/payments/{}", small.id())).await.state(), "held");
    assert_eq!([ann.approve(large.id()).await.state(), bed.agent("agent").pay("c", 10, 3).await.state()], ["held"; 2]);
    assert_eq!(bed.agent("bob").pay("d", 10, 4).await.state(), "held");
    eventually("the message", async || {
        bed.advance(1).await;
        receiver.at_least(1).await.iter().any(|(_, body)| body.contains("person removed"))
    })
    .await;
    assert_eq!(bed.bank.executions(), 0);
}
