//! `lango upstreams login`: the code flow, and keeping its tokens fresh, secret and in their place.

use std::collections::HashMap;
use std::process::Stdio;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use url::Url;

use crate::harness::{Bed, Client, Hosted, Reply, command, eventually, http_client};

/// Three quarters of the hour that a token lasts.
const RENEWAL_SECONDS: u64 = 2700;

async fn hosted(mut bed: Bed) -> (Bed, Hosted) {
    let hosted = Hosted::before(bed.bank.url()).await;
    bed.setup.bank_url = Some(hosted.url.clone());
    bed.start().await;
    (bed, hosted)
}

async fn logged_in(bed: Bed) -> (Bed, Hosted, Client) {
    let (bed, hosted) = hosted(bed).await;
    assert_eq!(
        log_in(&bed.person("ann"), |_| {}).await.body["renews"],
        true
    );
    bed.until_up("bank").await;
    let agent = bed.mandated("agent").await;
    (bed, hosted, agent)
}

/// Logs in through the API, with `change` made to the second request.
async fn log_in(person: &Client, change: impl FnOnce(&mut Value)) -> Reply {
    let redirect_uri = json!({ "redirect_uri": "http://127.0.0.1:1/back" });
    let started = person.post("/api/upstreams/bank/login", redirect_uri).await;
    let Some(page) = started.body["url"].as_str() else {
        return started;
    };
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let browser = browser
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let redirected = browser.get(page).send().await.unwrap();
    let back = Url::parse(redirected.headers()["location"].to_str().unwrap()).unwrap();
    let query: HashMap<_, _> = back.query_pairs().collect();
    let mut answer = json!({ "ticket": started.body["ticket"], "redirect": query });
    change(&mut answer);
    person
        .post("/api/upstreams/bank/login/finish", answer)
        .await
}

/// Runs a command, and opens the page that it prints. Returns that page and the command's output.
async fn through_browser(bed: &Bed, arguments: &[&str]) -> (Url, String) {
    let ann = bed.person("ann");
    let mut command = command(
        bed.dir(),
        arguments,
        &[("LANGO_TOKEN", &ann.token), ("LANGO_URL", &ann.base)],
    );
    let mut running = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(running.stderr.take().unwrap()).lines();
    let page = loop {
        let line = lines.next_line().await.unwrap().expect("a page to open");
        if line.starts_with("  http") {
            break Url::parse(line.trim()).unwrap();
        }
    };
    http_client().get(page.clone()).send().await.unwrap();
    let output = running.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{:?}", lines.next_line().await);
    (page, String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn a_url_alone_is_enough_to_log_in_and_the_login_outlasts_a_restart() {
    let (mut bed, hosted) = hosted(Bed::new()).await;
    let problem = bed.problem_of("bank").await.unwrap();
    assert!(
        problem.ends_with("run `lango upstreams login bank`"),
        "{problem}"
    );

    let (page, output) = through_browser(&bed, &["upstreams", "login", "bank"]).await;
    assert!(output.starts_with("Logged in to bank."), "{output}");
    let asked: HashMap<_, _> = page.query_pairs().collect();
    assert_eq!(
        ["scope", "code_challenge_method", "resource"].map(|name| &*asked[name]),
        ["pay offline_access", "S256", &hosted.url]
    );
    assert_eq!(
        hosted.issued().registrations[0]["redirect_uris"],
        json!([asked["redirect_uri"]])
    );
    bed.until_up("bank").await;
    assert_eq!(
        bed.mandated("agent").await.pay("a", 10, 1).await.state(),
        "succeeded"
    );

    bed.start().await;
    let echoed = bed.agent("agent").pay_noting("b", 20, 2, "echo").await;
    assert!(
        echoed.body.to_string().contains("Bearer [secret]"),
        "{echoed:?}"
    );
    assert_eq!((bed.bank.executions(), hosted.issued().serial), (2, 1));
    let [event] = &bed.events("upstream_changed").await[..] else {
        panic!("one login is one record");
    };
    assert_eq!(
        event["body"]["detail"],
        json!({ "upstream": "bank", "logged_in": true })
    );
    bed.stop().await;
    for file in std::fs::read_dir(bed.dir().join("data")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("MARKER"));
    }
}

#[tokio::test]
async fn a_manifest_can_be_drafted_behind_a_login() {
    let (bed, hosted) = hosted(Bed::new()).await;
    let (_, output) =
        through_browser(&bed, &["upstreams", "add", "shop", &hosted.url, "--login"]).await;
    assert!(
        output.contains("Wrote upstreams/shop.toml") && !output.contains("MARKER"),
        "{output}"
    );
}

#[tokio::test]
async fn a_configured_client_is_used_without_registering() {
    let mut bed = Bed::new();
    bed.setup.bank += &format!("\noauth = {{ {}, scope = \"narrow\" }}", Hosted::OWN_CLIENT);
    let (bed, hosted) = hosted(bed).await;
    let (page, _) = through_browser(
        &bed,
        &[
            "upstreams",
            "login",
            "bank",
            "--redirect-uri",
            "http://localhost:0/own",
        ],
    )
    .await;
    assert!(page.as_str().contains("%2Fown&scope=narrow&"), "{page}");
    bed.advance(RENEWAL_SECONDS).await;
    bed.until_up("bank").await;
    assert_eq!(bed.agent("agent").read().await.state(), "succeeded");
    let issued = hosted.issued();
    assert_eq!((issued.registrations.len(), issued.refreshes), (0, 1));
}

#[tokio::test]
async fn each_rotated_refresh_token_is_used_once_and_kept_across_restarts() {
    let (mut bed, hosted, _) = logged_in(Bed::new()).await;
    for round in 1..=3 {
        bed.advance(RENEWAL_SECONDS).await;
        let agent = bed.agent("agent");
        let payments = (0..4)
            .map(|n| round * 4 + n)
            .map(async |n| agent.pay(&n.to_string(), 1, n).await);
        assert!(
            join_all(payments)
                .await
                .iter()
                .all(|paid| paid.state() == "succeeded")
        );
        assert_eq!(hosted.issued().refreshes, round);
        bed.start().await;
    }
    assert_eq!(
        (bed.bank.executions(), hosted.issued().is_revoked),
        (12, false)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_nodes_share_one_login_and_never_both_refresh_it() {
    let (bed, hosted) = hosted(Bed::on_postgres()).await;
    let node = bed.node().start(&bed.clock).await;
    let ann = bed.person("ann");
    log_in(&ann.at(&node), |_| {}).await;
    for person in [ann.clone(), ann.at(&node)] {
        eventually("the login", async || {
            person.get("/api/upstreams").await.body[0]["problem"].is_null()
        })
        .await;
    }
    let agent = bed.mandated("agent").await;
    let agents = [agent.clone(), agent.at(&node)];
    for round in 1..=3 {
        let delay = hosted.delay_tokens().await;
        bed.advance(RENEWAL_SECONDS).await;
        let payments =
            (round * 4..round * 4 + 4).map(async |n| agents[n % 2].pay(&n.to_string(), 1, n).await);
        let (paid, ()) = tokio::join!(join_all(payments), async {
            // Both nodes now want a token, while the old refresh token is spent and the new one is on its way.
            let admitted = format!("{} KES", round * 4);
            eventually("the admissions", async || {
                bed.spent("daily").await == admitted
            })
            .await;
            eventually("the refresh", async || hosted.issued().refreshes >= round).await;
            drop(delay);
        });
        assert!(
            paid.iter().all(|paid| paid.state() == "succeeded"),
            "{paid:?}"
        );
        assert_eq!(hosted.issued().refreshes, round);
    }
    assert_eq!(
        (bed.bank.executions(), hosted.issued().is_revoked),
        (12, false)
    );
}

#[tokio::test]
async fn a_payment_that_is_answered_401_is_not_resent_and_the_next_has_a_new_token() {
    let (bed, hosted, agent) = logged_in(Bed::new()).await;
    // The bank pays, and then answers 401.
    assert_eq!(agent.pay_noting("a", 10, 1, "401").await.state(), "unknown");
    assert_eq!(agent.pay("b", 20, 2).await.state(), "succeeded");
    assert_eq!((bed.bank.executions(), hosted.issued().refreshes), (2, 1));

    hosted.issued().refuses_access_token = true;
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!(
        agent.pay_noting("c", 30, 3, "drop").await.state(),
        "unknown"
    );
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!((bed.bank.executions(), hosted.issued().refreshes), (3, 2));
}

#[tokio::test]
async fn a_token_serves_while_its_issuer_is_down_and_nothing_is_sent_once_it_has_expired() {
    let (bed, hosted, agent) = logged_in(Bed::new()).await;
    hosted.issued().is_down = true;
    bed.advance(RENEWAL_SECONDS).await;
    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
    bed.advance(900).await;
    assert_eq!(agent.pay("b", 20, 2).await.state(), "failed");

    hosted.issued().is_down = false;
    bed.advance(10).await;
    assert_eq!(agent.pay("c", 30, 3).await.state(), "succeeded");
    assert_eq!(
        (bed.bank.executions(), bed.spent("daily").await.as_str()),
        (2, "40 KES")
    );
}

#[tokio::test]
async fn a_login_that_the_issuer_ends_says_so_and_a_new_one_needs_new_approvals() {
    let (bed, hosted, agent) = logged_in(Bed::new()).await;
    hosted.issued().is_revoked = true;
    bed.advance(3600).await;
    assert_eq!(agent.pay("a", 10, 1).await.state(), "failed");
    eventually("the advice", async || {
        let problem = bed.problem_of("bank").await.unwrap_or_default();
        problem.contains("its login has ended; run `lango upstreams login bank`")
    })
    .await;

    let ann = bed.person("ann");
    let held = bed.agent("other").pay("b", 20, 2).await;
    assert_eq!(ann.approve(held.id()).await.state(), "queued");
    log_in(&ann, |_| {}).await;
    bed.until_up("bank").await;
    bed.advance(60).await;
    assert_eq!(
        (
            bed.state_of(held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
    assert_eq!(ann.approve(held.id()).await.state(), "succeeded");
    assert_eq!((bed.bank.executions(), hosted.issued().refreshes), (1, 1));
}

#[tokio::test]
async fn a_login_follows_a_rename_but_not_a_new_url_and_ends_at_logout() {
    let (mut bed, hosted, _) = logged_in(Bed::new()).await;
    bed.setup.bank_url = None;
    bed.start().await;
    assert!(
        !bed.bank
            .books()
            .headers
            .last()
            .unwrap()
            .contains_key("authorization")
    );

    bed.setup.bank_url = Some(hosted.url.clone());
    bed.setup.upstream = "renamed";
    bed.setup.bank += "\nprefix = \"bank\"\nrenamed_from = \"bank\"";
    bed.start().await;
    bed.advance(RENEWAL_SECONDS).await;
    assert_eq!(
        bed.agent("agent").pay("a", 10, 1).await.state(),
        "succeeded"
    );

    bed.lango_as(&bed.person("ann"), &["upstreams", "logout", "renamed"])
        .await
        .ok();
    assert_eq!(bed.agent("agent").pay("b", 20, 2).await.state(), "failed");
    assert_eq!((bed.bank.executions(), hosted.issued().refreshes), (1, 1));
}

#[tokio::test]
async fn an_answer_or_metadata_that_does_not_fit_logs_nobody_in() {
    let (bed, hosted) = hosted(Bed::new()).await;
    let ann = bed.person("ann");
    let assert_refused = |reply: Reply, cause: &str| {
        assert!(
            reply.status == 400 && reply.body.to_string().contains(cause),
            "{cause}: {reply:?}"
        );
    };
    for (pointer, value, cause) in [
        ("/redirect/state", json!("another"), "for another login"),
        (
            "/redirect/iss",
            json!("https://id.example"),
            "not from its issuer",
        ),
        ("/redirect/iss", json!(null), "not from its issuer"),
        ("/redirect/code", json!(null), "its issuer answered"),
        ("/ticket", json!("made up"), "the ticket"),
    ] {
        assert_refused(
            log_in(&ann, |answer| *answer.pointer_mut(pointer).unwrap() = value).await,
            cause,
        );
    }
    let too_late = |_: &mut Value| bed.clock.advance(std::time::Duration::from_secs(600));
    assert_refused(log_in(&ann, too_late).await, "has expired");

    let ann = bed.person("ann");
    for (member, value, cause) in [
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        (
            "issuer",
            json!("https://id.example"),
            "names another issuer",
        ),
        (
            "token_endpoint",
            json!("ftp://127.0.0.1/token"),
            "no token_endpoint on https",
        ),
        (
            "registration_endpoint",
            json!(null),
            "set `oauth.client_id`",
        ),
    ] {
        let before = std::mem::replace(&mut hosted.issued().issuer_metadata[member], value);
        assert_refused(log_in(&ann, |_| {}).await, cause);
        hosted.issued().issuer_metadata[member] = before;
    }
    hosted.issued().resource_metadata["resource"] = format!("{}-of-another", hosted.url).into();
    assert_refused(log_in(&ann, |_| {}).await, "for another server");
    let elsewhere = json!({ "redirect_uri": "https://elsewhere.example/back" });
    assert_refused(
        ann.post("/api/upstreams/bank/login", elsewhere).await,
        "on loopback",
    );
    assert_eq!(hosted.issued().serial, 0);
}
