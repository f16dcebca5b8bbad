//! The console's pages for people and agents, and a change of password.

use regex::Regex;
use serde_json::json;

use crate::harness::{Bed, PASSWORD, Shown};

const NEW: &str = "a much better password";

fn shown_once(page: &Shown, id: &str) -> String {
    let pattern = Regex::new(&format!(r#"id="{id}">([^<]*)<"#)).unwrap();
    pattern.captures(&page.html).unwrap()[1].to_owned()
}

#[tokio::test]
async fn a_change_of_password_takes_the_old_one_and_the_factor_and_ends_other_sign_ins() {
    let bed = Bed::started().await;
    let (mut ann, mut elsewhere) = (bed.first_person("ann").await, bed.browser());
    elsewhere.sign_in("ann", PASSWORD, "").await;
    ann.set_pin("73910482").await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.advance(60).await;
    for (old, new, again, pin, answer) in [
        ("not the password", NEW, NEW, "73910482", "not that one"),
        (PASSWORD, "short", "short", "73910482", "12 to 256"),
        (PASSWORD, NEW, PASSWORD, "73910482", "differ"),
        (PASSWORD, NEW, NEW, "", "your PIN"),
        (PASSWORD, NEW, NEW, "73910482", "Your password is changed"),
    ] {
        assert!(!elsewhere.open("/console").await.asks_to_sign_in());
        let form = [
            ("action", "password"),
            ("old", old),
            ("password", new),
            ("again", again),
            ("pin", pin),
        ];
        ann.submit(&form).await.says(answer);
    }
    assert!(elsewhere.open("/console").await.asks_to_sign_in());
    assert!(
        elsewhere
            .sign_in("ann", PASSWORD, "")
            .await
            .asks_to_sign_in()
    );
    assert!(!elsewhere.sign_in("ann", NEW, "").await.asks_to_sign_in());
    assert_eq!(
        ann.client(&bed).approve(held.id()).await.state(),
        "succeeded"
    );
    let log = json!(bed.events("account_changed").await).to_string();
    assert!(log.contains("password_changed") && !log.contains(NEW));
}

#[tokio::test]
async fn a_session_cannot_guess_at_its_password_for_long() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    ann.open("/console/account").await;
    let form = |old| {
        [
            ("action", "password"),
            ("old", old),
            ("password", NEW),
            ("again", NEW),
        ]
    };
    for _ in 0..5 {
        ann.submit(&form("not the password"))
            .await
            .says("not that one");
    }
    ann.submit(&form(PASSWORD))
        .await
        .says("Too many wrong attempts");
}

#[tokio::test]
async fn the_people_page_adds_resets_and_removes_under_the_rules_of_the_api() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    ann.open("/console/people").await;
    let adding = |name| {
        [
            ("action", "add_person"),
            ("name", name),
            ("has_scopes", "yes"),
            ("scope", "approvals:decide"),
        ]
    };
    ann.submit(&adding("bob")[..3])
        .await
        .says("Tick at least one");
    let link = shown_once(ann.submit(&adding("bob")).await, "link");
    ann.open("/console/people").await.says("link not used");
    let mut bob = bed.browser();
    bob.open(&link).await;
    bob.submit(&[("password", PASSWORD), ("again", PASSWORD)])
        .await;
    assert_eq!(bob.open("/console/people").await.status, 403);
    bob.open("/console/account").await;
    let token = bob.page.value_of("form_token").unwrap().to_owned();
    let removal = [
        ("action", "remove_person"),
        ("name", "ann"),
        ("form_token", &token),
    ];
    assert_eq!(bob.post("/console/people", &removal).await.status, 403);

    // Two people can approve now, so an addition or a reset waits for the second.
    let link = shown_once(
        ann.submit(&adding("cy"))
            .await
            .says("until another approver"),
        "link",
    );
    bed.browser().open(&link).await.says("once a second person");
    ann.open("/console/people?name=bob").await;
    ann.submit(&[("action", "reset_person"), ("name", "bob")])
        .await
        .says("until another approver");
    assert!(!bob.open("/console").await.asks_to_sign_in());
    ann.open("/console/people").await.says("asked to reset");
    ann.submit(&[("action", "remove_person"), ("name", "ann")])
        .await
        .says("would leave nobody");
    ann.submit(&[("action", "remove_person"), ("name", "bob")])
        .await;
    assert!(bob.open("/console").await.asks_to_sign_in());
}

#[tokio::test]
async fn the_agents_page_revokes_tokens_and_shows_a_new_clients_secret_once() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let (agent, other) = (bed.agent("<payroll>"), bed.agent("invoices"));
    agent.read().await;
    other.read().await;
    let found = ann.open("/console/agents?search=PAY").await;
    assert!(!found.says("&lt;payroll&gt;").html.contains("invoices"));
    let revoked = ann
        .submit(&[("action", "revoke_agent"), ("id", "<payroll>")])
        .await;
    revoked.says("are revoked");
    assert_eq!(agent.read().await.status, 401);
    assert_eq!(other.read().await.status, 200);

    let adding = [
        ("action", "add_client"),
        ("name", "bot"),
        ("scope", "payments:status"),
    ];
    let secret = shown_once(ann.submit(&adding).await, "secret");
    let anonymous = bed.bearer("");
    let request = anonymous
        .http
        .post(format!("{}/oauth/token", anonymous.base));
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    let request = request
        .basic_auth("bot", Some(&secret))
        .body("grant_type=client_credentials");
    let bot = bed.bearer(
        anonymous.send(request).await.body["access_token"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(bot.read().await.status, 200);
    assert!(!ann.open("/console/agents").await.html.contains(&secret));
    ann.submit(&[("action", "remove_client"), ("id", "bot")])
        .await;
    assert_eq!(bot.read().await.status, 401);

    let mut eve = bed
        .enrolled(&ann.client(&bed), "eve", "compliance:read")
        .await;
    assert!(
        !eve.open("/console/agents")
            .await
            .says("invoices")
            .html
            .contains("Revoke its")
    );
}
