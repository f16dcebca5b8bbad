//! An approval takes fresh proof from the person, whichever way it comes.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::issuer::{Issuer, Key};
use crate::harness::{Bed, Client, PASSWORD, PERSON_SCOPES, Reply};

const PIN: &str = "73910482";

async fn taking(methods: &str) -> Bed {
    Bed::with(|bed| bed.setup.tables = format!("[approval]\nproof = [{methods}]")).await
}

async fn approve_with(person: &Client, id: &str, proof: Value) -> Reply {
    person
        .post(
            &format!("/api/holds/{id}/approve"),
            json!({ "proof": proof }),
        )
        .await
}

#[tokio::test]
async fn a_token_counts_as_a_sign_in_when_it_was_issued_and_is_recorded_as_a_token() {
    let bed = Bed::started().await;
    let (agent, stale) = (bed.mandated("paying").await, bed.person("ann"));
    let (held, lost) = (
        bed.agent("agent").pay("a", 100, 1).await,
        agent.pay_noting("b", 100, 2, "drop").await,
    );
    bed.advance(15 * 60).await;
    let terms = json!({ "agent": "agent", "total": "9 KES", "per_call": "9 KES", "expires": "1d" });
    for refused in [
        stale.approve(held.id()).await,
        stale.post("/api/mandates", terms).await,
        stale.settle(lost.id(), "failed").await,
    ] {
        assert_eq!(
            (refused.status.as_u16(), refused.codes()),
            (403, vec!["PROOF_REQUIRED"])
        );
    }
    assert_eq!(
        (
            bed.bank.executions(),
            stale.settle(lost.id(), "succeeded").await.state()
        ),
        (1, "succeeded")
    );

    let (fresh, issued_at) = (bed.person("ann"), bed.clock.now());
    bed.advance(15 * 60 - 1).await;
    let approved = fresh.approve(held.id()).await.body;
    let recorded = &bed.events("voted").await[0]["body"];
    assert_eq!(
        recorded["detail"]["proof"],
        json!({ "method": "token", "at": issued_at })
    );
    assert_eq!(
        (&recorded["actor"], &recorded["detail"]["digest"]),
        (&json!("ann"), &approved["digest"])
    );
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn an_authenticators_code_proves_one_sign_in_even_when_two_send_it_at_once() {
    let bed = taking("\"totp\", \"sign_in\"").await;
    let mut browser = bed.first_person("ann").await;
    let mut elsewhere = bed.browser();
    elsewhere.sign_in("ann", PASSWORD, "").await;
    let (seed, ann) = (browser.set_authenticator(&bed).await, browser.client(&bed));
    let sign_ins = [ann.clone(), elsewhere.client(&bed)];
    let held = [
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("agent").pay("b", 100, 2).await,
    ];
    let old = bed.code(&seed);
    bed.advance(3600).await;
    assert_eq!(ann.approve(held[0].id()).await.codes(), ["PROOF_REQUIRED"]);
    assert_eq!(
        approve_with(&ann, held[0].id(), json!({ "totp": old }))
            .await
            .codes(),
        ["PROOF_INVALID"]
    );

    let replies = join_all([0, 1].map(|n| {
        approve_with(
            &sign_ins[n],
            held[n].id(),
            json!({ "totp": bed.code(&seed) }),
        )
    }))
    .await;
    assert_eq!(bed.bank.executions(), 1);
    let refused = replies
        .iter()
        .position(|reply| reply.codes() == ["PROOF_INVALID"])
        .unwrap();
    bed.advance(30).await;
    let approved = bed
        .lango_as(
            &ann,
            &[
                "holds",
                "approve",
                held[refused].id(),
                "--totp",
                &bed.code(&seed),
            ],
        )
        .await
        .ok();
    assert!(approved.contains("ann by authenticator code") && bed.bank.executions() == 2);
    assert!(!json!(bed.audit().await).to_string().contains(&seed));
}

#[tokio::test]
async fn guesses_at_a_pin_are_limited_however_many_come_at_once_and_the_lock_grows() {
    let mut bed = Bed::started().await;
    let mut browser = bed.first_person("ann").await;
    browser.set_pin("1234").await.says("6 to 12 digits.");
    browser.set_pin(PIN).await.says("Your PIN is set up");
    bed.setup.tables = "[approval]\nproof = [\"pin\"]".to_owned();
    bed.start().await;
    let (ann, held) = (
        browser.client(&bed),
        bed.agent("agent").pay("a", 100, 1).await,
    );
    let with_pin = async |pin: &str| approve_with(&ann, held.id(), json!({ "pin": pin })).await;
    assert_eq!(
        ann.approve(held.id()).await.codes(),
        ["PROOF_REQUIRED"],
        "a sign-in is not accepted here"
    );

    let guesses = join_all((10..30).map(async |n| with_pin(&format!("0000{n}")).await)).await;
    assert_eq!(
        guesses
            .iter()
            .filter(|reply| reply.codes() == ["PROOF_INVALID"])
            .count(),
        5
    );
    assert_eq!(with_pin(PIN).await.status, 429);
    bed.advance(15 * 60).await;
    assert_eq!(with_pin("000001").await.codes(), ["PROOF_INVALID"]);
    bed.advance(30 * 60 - 1).await;
    assert_eq!(
        (with_pin(PIN).await.codes(), bed.bank.executions()),
        (vec!["TOO_MANY_ATTEMPTS"], 0)
    );
    bed.advance(1).await;
    let mistyped = approve_with(
        &ann,
        held.id(),
        json!({ "pin": PIN.parse::<u64>().unwrap() }),
    )
    .await;
    let approved = with_pin(PIN).await;
    assert_eq!(
        (
            &approved.body["hold"]["votes"][0]["proof"]["method"],
            bed.bank.executions()
        ),
        (&json!("pin"), 1)
    );
    assert!(!format!("{mistyped:?} {}", json!(bed.audit().await)).contains(PIN));
}

#[tokio::test]
async fn a_stolen_sign_in_cannot_set_a_proof_of_its_own() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    ann.set_authenticator(&bed).await;
    assert_eq!(ann.set_pin(PIN).await.status, 409);
    bed.advance(10 * 60).await;
    bob.set_pin(PIN).await.says("Sign in again first");
    let held = bed.agent("agent").pay("a", 100, 1).await;
    for person in [ann, bob] {
        assert_eq!(
            approve_with(&person.client(&bed), held.id(), json!({ "pin": PIN }))
                .await
                .codes(),
            ["PROOF_REQUIRED"]
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_token_is_no_proof_where_sign_ins_are_not_accepted() {
    let bed = taking("\"totp\"").await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    assert_eq!(
        (
            bed.person("ann").approve(held.id()).await.codes(),
            bed.bank.executions()
        ),
        (vec!["PROOF_REQUIRED"], 0)
    );
    // The first administrator can still be added, or nobody could ever have an authenticator.
    assert_eq!(bed.first_person("ann").await.page.at, "/console/account");
}

#[tokio::test]
async fn an_approval_of_another_digest_counts_for_nothing() {
    let bed = Bed::started().await;
    let (seen, other) = (
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("agent").pay("b", 100, 2).await,
    );
    let digest = bed.payment(seen.id()).await["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    bed.lango_as(
        &bed.person("ann"),
        &["holds", "approve", other.id(), "--digest", &digest],
    )
    .await
    .fails_with("CALL_CHANGED");
    assert_eq!(bed.bank.executions(), 0);
    bed.lango_as(
        &bed.person("ann"),
        &["holds", "approve", seen.id(), "--digest", &digest],
    )
    .await
    .ok();
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_outside_token_is_proof_only_by_its_auth_time() {
    let key = Key::es256("k");
    let issuer = Issuer::start(&key).await;
    let bed = Bed::with(|bed| bed.setup.tables = issuer.table("")).await;
    let (held, now) = (
        bed.bearer(&issuer.token(&key, json!({})))
            .pay("a", 100, 1)
            .await,
        bed.clock.now().as_second(),
    );
    for (auth_time, status) in [
        (None, 403),
        (Some(now - 900), 403),
        (Some(now + 3600), 403),
        (Some(now - 899), 200),
    ] {
        let token = issuer.token(
            &key,
            json!({ "sub": "ann", "scope": PERSON_SCOPES, "iat": now, "auth_time": auth_time }),
        );
        assert_eq!(
            (
                bed.bank.executions(),
                bed.bearer(&token).approve(held.id()).await.status.as_u16()
            ),
            (0, status)
        );
    }
}

#[tokio::test]
async fn the_person_for_whom_an_agent_acts_is_its_requester() {
    let key = Key::es256("k");
    let issuer = Issuer::start(&key).await;
    let bed = Bed::with(|bed| {
        bed.setup.tables = issuer
            .table("on_behalf_of_claim = \"owner\"\nwithout_owner = [\"bot\", \"ann\", \"bob\"]")
    })
    .await;
    let person = |name: &str| {
        bed.bearer(
            &issuer
                .token(&key, json!({ "sub": name, "scope": PERSON_SCOPES, "auth_time": bed.clock.now().as_second() })),
        )
    };
    let terms = json!({ "agent": format!("{}#bot", issuer.url), "total": "900 KES", "per_call": "900 KES", "expires": "1d" });
    assert_eq!(person("ann").post("/api/mandates", terms).await.status, 200);
    for (n, claims) in [
        json!({ "owner": "ann" }),
        json!({ "act": { "sub": "ann" } }),
        json!({ "sub": "ann" }),
    ]
    .into_iter()
    .enumerate()
    {
        let held = bed
            .bearer(&issuer.token(&key, claims))
            .pay_noting(&n.to_string(), 10, n, "odd")
            .await;
        assert_eq!(held.state(), "held", "her own mandate covered it");
        assert_eq!(
            (
                person("ann").approve(held.id()).await.codes(),
                bed.bank.executions()
            ),
            (vec!["SELF_APPROVAL"], n)
        );
        for acting in [
            json!({ "owner": "ann" }),
            json!({ "act": { "sub": "helper" } }),
            json!({ "scp": ["payments:status"] }),
        ] {
            let mut claims = json!({ "sub": "bob", "scope": PERSON_SCOPES, "auth_time": bed.clock.now().as_second() });
            claims
                .as_object_mut()
                .unwrap()
                .extend(acting.as_object().unwrap().clone());
            assert_eq!(
                bed.bearer(&issuer.token(&key, claims))
                    .approve(held.id())
                    .await
                    .codes(),
                ["INSUFFICIENT_SCOPE"]
            );
        }
        assert_eq!(person("bob").approve(held.id()).await.state(), "unknown");
        assert_eq!(
            person("ann").settle(held.id(), "failed").await.codes(),
            ["SELF_APPROVAL"]
        );
    }
}

#[tokio::test]
async fn a_token_can_name_the_person_for_whom_its_agent_acts() {
    let bed = Bed::started().await;
    let token = bed
        .lango(&[
            "token",
            "--subject",
            "bot",
            "--scope",
            "payments:execute",
            "--on-behalf-of",
            "Ann",
        ])
        .await
        .ok();
    let held = bed.bearer(token.trim()).pay("a", 10, 1).await;
    for name in ["ann", "Ann"] {
        assert_eq!(
            bed.person(name).approve(held.id()).await.codes(),
            ["SELF_APPROVAL"]
        );
    }
    assert_eq!(
        (
            bed.person("bob").approve(held.id()).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 1)
    );
}

#[tokio::test]
async fn someone_who_has_a_pin_is_asked_for_it_and_it_covers_ten_minutes_of_that_sign_in() {
    let bed = Bed::started().await;
    let (mut ann, mut elsewhere) = (bed.first_person("ann").await, bed.browser());
    ann.open("/console/account").await;
    for page in ann
        .double_tap(&[("action", "pin"), ("pin", PIN), ("again", PIN)])
        .await
    {
        assert_eq!(page.says("Your PIN is set up").status, 200);
    }
    elsewhere.sign_in("ann", PASSWORD, "").await;
    let agent = bed.agent("agent");
    let held = [
        agent.pay("a", 10, 1).await,
        agent.pay("b", 10, 2).await,
        agent.pay("c", 10, 3).await,
    ];
    let page = |n: usize| format!("/console/payments/{}", held[n].id());

    let digest = ann
        .open(&page(0))
        .await
        .says("name=\"pin\"")
        .value_of("digest")
        .unwrap()
        .to_owned();
    let refused = ann
        .submit(&[("action", "approve"), ("digest", &digest)])
        .await
        .says("your PIN");
    assert!(
        refused.status == 403
            && !refused.html.contains("--pin")
            && !refused.html.contains("lango login")
    );
    bed.lango_as(&ann.client(&bed), &["holds", "approve", held[0].id()])
        .await
        .fails_with("--pin");
    assert_eq!(bed.bank.executions(), 0);

    let proven_at = bed.clock.now();
    ann.submit(&[("action", "approve"), ("digest", &digest), ("pin", PIN)])
        .await;
    bed.advance(599).await;
    assert_eq!(
        elsewhere.client(&bed).approve(held[1].id()).await.codes(),
        ["PROOF_REQUIRED"]
    );
    assert!(
        !ann.open(&page(1))
            .await
            .says("is your proof")
            .html
            .contains("name=\"pin\"")
    );
    let covered = ann.client(&bed).approve(held[1].id()).await;
    assert_eq!(
        covered.body["hold"]["votes"][0]["proof"],
        json!({ "method": "pin", "at": proven_at })
    );
    bed.advance(1).await;
    assert_eq!(
        (
            ann.client(&bed).approve(held[2].id()).await.codes(),
            bed.bank.executions()
        ),
        (vec!["PROOF_REQUIRED"], 2)
    );
}

#[tokio::test]
async fn sending_a_wrong_pin_or_a_used_code_again_is_no_further_attempt() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    ann.set_pin(PIN).await;
    let seed = bob.set_authenticator(&bed).await;
    let (ann, bob, used) = (ann.client(&bed), bob.client(&bed), bed.code(&seed));
    let held = [
        bed.agent("agent").pay("a", 100, 1).await,
        bed.agent("agent").pay("b", 100, 2).await,
    ];
    for (person, proof) in [
        (&ann, json!({ "pin": "000000" })),
        (&bob, json!({ "totp": used })),
        (&bob, json!({ "totp": "1" })),
    ] {
        for _ in 0..6 {
            assert_eq!(
                approve_with(person, held[0].id(), proof.clone())
                    .await
                    .codes(),
                ["PROOF_INVALID"]
            );
            bed.advance(30).await;
        }
    }
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(
        approve_with(&ann, held[0].id(), json!({ "pin": PIN }))
            .await
            .state(),
        "succeeded"
    );
    let code = json!({ "totp": bed.code(&seed) });
    assert_eq!(
        approve_with(&bob, held[1].id(), code.clone()).await.state(),
        "succeeded"
    );
    let next = bed.agent("agent").pay("c", 100, 3).await;
    assert_eq!(
        (
            approve_with(&bob, next.id(), code).await.state(),
            bed.bank.executions()
        ),
        ("succeeded", 3)
    );
}

#[tokio::test]
async fn a_vote_whose_method_of_proof_is_no_longer_accepted_is_withdrawn() {
    let mut bed = Bed::started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.stop().await;
    let mut ann = bed.first_person("ann").await;
    assert_eq!(ann.client(&bed).approve(held.id()).await.state(), "queued");
    ann.set_pin(PIN).await;
    bed.stop().await;
    bed.bank.resume();
    bed.setup.tables = "[approval]\nproof = [\"pin\"]".to_owned();
    bed.start().await;
    bed.advance(60).await;
    assert_eq!(bed.bank.executions(), 0);
    let approved = approve_with(&ann.client(&bed), held.id(), json!({ "pin": PIN })).await;
    assert_eq!((approved.state(), bed.bank.executions()), ("succeeded", 1));
}
