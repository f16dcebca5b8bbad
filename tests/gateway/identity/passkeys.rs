//! A passkey signs a person in, and signs each of their votes so that the log alone can show it.

use aws_lc_rs::digest::{Context, SHA256};
use serde_json::{Value, json};

use crate::harness::{Authenticator, Bed, Browser, PASSWORD, Reply};

/// Ann, who has a passkey, and a call that waits for her.
async fn with_hold() -> (Bed, Browser, Authenticator, Hold) {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    let passkey = ann.set_passkey().await;
    let hold = Hold::new(&bed, &ann, 1).await;
    (bed, ann, passkey, hold)
}

struct Hold {
    id: String,
    digest: String,
}

impl Hold {
    async fn new(bed: &Bed, viewer: &Browser, payee: usize) -> Self {
        let held = bed.agent("agent").pay(&payee.to_string(), 100, payee).await;
        let path = format!("/api/holds/{}", held.id());
        let shown = viewer.client(bed).get(&path).await;
        Self {
            id: held.id().to_owned(),
            digest: shown.body["digest"].as_str().unwrap().to_owned(),
        }
    }

    async fn approve(&self, bed: &Bed, by: &Browser, assertion: &str) -> Reply {
        let path = format!("/api/holds/{}/approve", self.id);
        let approval = json!({ "proof": { "passkey": assertion } });
        by.client(bed).post(&path, approval).await
    }

    async fn sign(&self, bed: &Bed, by: &Browser, passkey: &mut Authenticator) -> Reply {
        let assertion = by.assertion(passkey, &[&self.digest]).await;
        self.approve(bed, by, &assertion).await
    }
}

#[tokio::test]
async fn a_passkey_approves_the_call_that_it_signed_once_and_no_other() {
    let (bed, mut ann, mut passkey, first) = with_hold().await;
    let second = Hold::new(&bed, &ann, 2).await;
    assert_eq!(
        ann.client(&bed).approve(&first.id).await.codes(),
        ["PROOF_REQUIRED"]
    );

    let for_first = ann.assertion(&mut passkey, &[&first.digest]).await;
    let relabelled = for_first.replace(&first.digest, &second.digest);
    assert_eq!(
        second.approve(&bed, &ann, &relabelled).await.codes(),
        ["PROOF_INVALID"]
    );
    assert_eq!(
        second.approve(&bed, &ann, &for_first).await.codes(),
        ["CALL_CHANGED"]
    );
    assert_eq!(
        first.approve(&bed, &ann, &for_first).await.codes(),
        ["PROOF_INVALID"]
    );
    // The session has fresh proof by now, which is enough for a mandate but signs nothing.
    assert_eq!(
        ann.client(&bed).approve(&first.id).await.codes(),
        ["PROOF_REQUIRED"]
    );
    let terms = json!({ "agent": "other", "total": "9 KES", "per_call": "9 KES", "expires": "1d" });
    assert_eq!(
        ann.client(&bed).post("/api/mandates", terms).await.status,
        200
    );
    let late = ann.assertion(&mut passkey, &[&first.digest]).await;
    bed.advance(5 * 60).await;
    assert_eq!(
        first.approve(&bed, &ann, &late).await.codes(),
        ["PROOF_INVALID"]
    );
    assert_eq!(bed.bank.executions(), 0);

    let page = ann.open(&format!("/console/payments/{}", first.id)).await;
    let seen = page
        .says("data-passkey")
        .value_of("own_record_seen")
        .unwrap()
        .to_owned();
    let assertion = ann.assertion(&mut passkey, &[&first.digest]).await;
    let form = [
        ("action", "approve"),
        ("own_record_seen", &seen),
        ("digest", &first.digest),
        ("passkey", &assertion),
    ];
    for _ in 0..2 {
        assert_eq!(ann.submit(&form).await.says("by passkey").status, 200);
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_answer_counts_only_from_the_persons_own_key_at_this_site_with_its_user_verified() {
    let (bed, ann, mut passkey, hold) = with_hold().await;
    let mut bob = bed
        .enrolled(
            &signed_in_by(&bed, &mut passkey).await.client(&bed),
            "bob",
            "",
        )
        .await;
    let mut bobs = bob.set_passkey().await;
    let refusal = |reply: Reply| {
        assert_eq!(reply.codes(), ["PROOF_INVALID"]);
        reply.body["error_description"].to_string()
    };
    assert!(refusal(hold.sign(&bed, &ann, &mut bobs).await).contains("not set up"));
    let mut same_id = Authenticator::new();
    same_id.id = passkey.id;
    assert!(refusal(hold.sign(&bed, &ann, &mut same_id).await).contains("not valid"));
    passkey.origin = "https://pay.example.test";
    assert!(refusal(hold.sign(&bed, &ann, &mut passkey).await).contains("another site"));
    (passkey.origin, passkey.verifies_user) = ("https://pay.example", false);
    assert!(refusal(hold.sign(&bed, &ann, &mut passkey).await).contains("fingerprint"));
    assert!(refusal(hold.approve(&bed, &ann, "{").await).contains("cannot be read"));

    (passkey.verifies_user, passkey.counter) = (true, Some(7));
    signed_in_by(&bed, &mut passkey).await;
    passkey.counter = Some(7);
    assert!(refusal(hold.sign(&bed, &ann, &mut passkey).await).contains("copied"));
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(
        hold.sign(&bed, &ann, &mut passkey).await.state(),
        "succeeded"
    );
}

async fn signed_in_by(bed: &Bed, passkey: &mut Authenticator) -> Browser {
    let mut browser = bed.browser();
    assert_eq!(browser.sign_in_with(passkey).await.at, "/console");
    browser
}

#[tokio::test]
async fn a_passkey_signs_in_once_in_the_browser_that_asked_until_a_reset() {
    let (mut bed, _, mut passkey, _) = with_hold().await;
    let (mut own, mut other) = (bed.browser(), bed.browser());
    own.open("/console/sign-in").await;
    other.open("/console/sign-in").await;
    let answer = passkey.sign(&own.challenge("sign_in", &[]).await);
    let (form, mut again) = ([("with", "passkey"), ("passkey", &answer)], own.clone());
    assert!(other.submit(&form).await.asks_to_sign_in());
    assert_eq!(own.submit(&form).await.says("ann").at, "/console");
    assert!(again.submit(&form).await.asks_to_sign_in());
    assert!(
        other
            .sign_in_with(&mut Authenticator::new())
            .await
            .asks_to_sign_in()
    );

    let reset = own
        .client(&bed)
        .post("/api/users/ann/reset", json!({}))
        .await;
    let mut ann = bed.enrol(&reset).await;
    other.sign_in_with(&mut passkey).await.says("not set up");

    let mut passkey = ann.set_passkey().await;
    other.open("/console/sign-in").await;
    let answer = passkey.sign(&other.challenge("sign_in", &[]).await);
    bed.setup.tables = "[approval]\nproof = [\"pin\"]".to_owned();
    bed.start().await;
    other.base = bed.browser().base;
    let page = other
        .submit(&[("with", "passkey"), ("passkey", &answer)])
        .await;
    assert!(
        !page
            .says("does not take passkeys")
            .html
            .contains("Use a passkey")
    );
}

#[tokio::test]
async fn a_session_alone_cannot_add_a_passkey_beside_a_factor_or_long_after_signing_in() {
    let bed = Bed::started().await;
    let mut ann = bed.first_person("ann").await;
    ann.open("/console/account").await;
    bed.advance(9 * 60).await;
    let made = Authenticator::new().create(&ann.challenge("enrol", &[]).await);
    bed.advance(60).await;
    let form = [("action", "add_passkey"), ("new_passkey", &made)];
    ann.submit(&form).await.says("Sign in again first");

    ann.sign_in("ann", PASSWORD, "").await;
    ann.set_pin("73910482").await.says("is set up");
    ann.submit(&form)
        .await
        .says("ask an administrator for a reset");
    assert!(ann.challenge("enrol", &[]).await["error"].is_string());
    let people = ann.client(&bed).get("/api/users").await.body;
    assert_eq!(people[0]["factors"], json!(["pin"]));
}

#[tokio::test]
async fn only_a_passkey_adds_or_removes_another_and_no_key_serves_two_people() {
    let (bed, _, mut first, hold) = with_hold().await;
    let (mut ann, mut second) = (signed_in_by(&bed, &mut first).await, Authenticator::new());
    ann.set_pin("73910482")
        .await
        .says("ask an administrator for a reset");
    ann.add_passkey(&mut second, None)
        .await
        .says("takes one of your passkeys");
    let made = second.create(&ann.challenge("enrol", &[]).await);
    let for_a_call = ann.assertion(&mut first, &[&hold.digest]).await;
    let form = [
        ("action", "add_passkey"),
        ("new_passkey", &made),
        ("passkey", &for_a_call),
    ];
    ann.submit(&form).await.says("not what your passkey signed");
    assert_eq!(
        ann.add_passkey(&mut second, Some(&mut first)).await.status,
        200
    );

    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    second.id[0] ^= 1;
    bob.add_passkey(&mut second, None)
        .await
        .says("someone else");
    second.id[0] ^= 1;

    let keys = bed.lango(&["audit", "verify", "--json"]).await.json()["passkeys"].take();
    let [old, new] = [0, 1].map(|index| keys[index]["fingerprint"].as_str().unwrap());
    assert_eq!(
        (&keys[1]["vouched_by"], &keys[2]),
        (&json!(old), &Value::Null)
    );
    ann.client(&bed).post("/api/freeze", json!({})).await;
    assert_eq!(hold.sign(&bed, &ann, &mut first).await.state(), "queued");
    let mut elsewhere = signed_in_by(&bed, &mut first).await;
    for (fingerprint, answer) in [(old, "Your passkey is set up"), (new, "for a reset")] {
        let assertion = ann
            .assertion(&mut second, &[&format!("remove passkey {fingerprint}")])
            .await;
        let form = [
            ("action", "remove_passkey"),
            ("id", fingerprint),
            ("passkey", &assertion),
        ];
        assert!(!ann.submit(&form).await.says(answer).html.contains(old));
    }
    assert!(elsewhere.open("/console").await.asks_to_sign_in());
    assert_eq!(
        hold.sign(&bed, &ann, &mut first).await.codes(),
        ["PROOF_INVALID"]
    );
    // Her vote went with the key that made it, so she can vote again.
    assert_eq!(hold.sign(&bed, &ann, &mut second).await.state(), "queued");
    bed.lango(&["audit", "verify"]).await.ok();
}

#[tokio::test]
async fn a_passkey_does_not_let_a_newer_account_approve_an_older_hold() {
    let (bed, _, mut passkey, hold) = with_hold().await;
    let ann = signed_in_by(&bed, &mut passkey).await;
    bed.advance(1).await;
    let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
    let mut bobs = bob.set_passkey().await;
    assert_eq!(
        hold.sign(&bed, &bob, &mut bobs).await.codes(),
        ["SELF_APPROVAL"]
    );
    assert_eq!(bed.bank.executions(), 0);
}

fn digest(parts: &[&str]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    hex::encode(context.finish())
}

/// The export that a dishonest gateway could write: any records, in a chain that holds.
fn chained(mut records: Vec<Value>) -> String {
    let mut hash = String::new();
    let lines = records.iter_mut().zip(1..).map(|(record, seq)| {
        let personal = digest(&[&record["personal"].to_string()]);
        hash = digest(&[&hash, &seq.to_string(), &record["body"].to_string(), &personal]);
        let (body, kept) = (record["body"].take(), record["personal"].take());
        json!({ "seq": seq, "body": body, "personal": kept, "personal_digest": personal, "hash": hash })
            .to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn verifying_an_export_checks_each_signed_vote_and_finds_what_a_gateway_made_up() {
    let (bed, mut ann, mut passkey, hold) = with_hold().await;
    ann.add_passkey(&mut Authenticator::new(), Some(&mut passkey))
        .await;
    assert_eq!(
        hold.sign(&bed, &ann, &mut passkey).await.state(),
        "succeeded"
    );
    let key = bed.lango(&["audit", "key"]).await.ok();
    let verify = async |export: String| {
        bed.write("export.jsonl", export);
        let words = [
            "audit",
            "verify",
            "export.jsonl",
            "--public-key",
            key.trim(),
        ];
        bed.lango(&words).await
    };
    let honest = verify(bed.lango(&["audit", "export"]).await.ok())
        .await
        .ok();
    assert!(honest.contains("Of 1 votes, 1 were signed"), "{honest}");

    let records = bed.audit().await;
    let last = |word: &str| {
        let found = records.iter().rposition(|record| {
            record["body"]["event"] == word || record["body"]["detail"]["change"] == word
        });
        found.unwrap()
    };
    let (added, used, voted) = (last("passkey_added"), last("passkey_used"), last("voted"));
    let edited = |index: usize, pointer: &str, value: Value| {
        let mut records = records.clone();
        *records[index].pointer_mut(pointer).unwrap() = value;
        records
    };
    let without = |index: usize| [&records[..index], &records[index + 1..]].concat();
    let repeating = |from: usize| [&records[..], &records[from..=voted]].concat();
    let other = json!(digest(&["another call"]));
    // With nothing changed, only the missing checkpoint is found.
    verify(chained(records.clone()))
        .await
        .fails_with("without its checkpoint");
    for (forged, cause) in [
        (without(used), "no passkey of the voter signed"),
        (repeating(voted), "no passkey of the voter signed"),
        (
            edited(voted, "/body/actor", json!("bob")),
            "no passkey of the voter signed",
        ),
        (
            edited(voted, "/body/detail/round", json!(1)),
            "no passkey of the voter signed",
        ),
        (repeating(used), "repeats an earlier signature"),
        (
            edited(used, "/body/detail/approves/0", other),
            "is for something else",
        ),
        (
            edited(used, "/body/actor", json!("bob")),
            "was not that person's",
        ),
        (
            edited(voted, "/body/call/amount", json!("900 KES")),
            "another call, amount or payee",
        ),
        (
            edited(voted, "/personal/payee", json!("+254700000001")),
            "another call, amount or payee",
        ),
        (
            without(added - 1),
            "none of the person's passkeys signed for",
        ),
    ] {
        verify(chained(forged)).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_signed_vote_still_verifies_after_its_call_is_erased() {
    let (bed, ann, mut passkey, hold) = with_hold().await;
    hold.sign(&bed, &ann, &mut passkey).await;
    bed.advance(100 * 24 * 3600).await;
    let ann = signed_in_by(&bed, &mut passkey).await.client(&bed);
    let erased = ann
        .post("/api/audit/erase", json!({ "before": "2026-07-01" }))
        .await;
    assert_eq!(erased.body["calls"], 1);
    assert!(!json!(bed.audit().await).to_string().contains("712000001"));
    let verified = bed.lango(&["audit", "verify", "--json"]).await.json();
    assert_eq!(verified["signed_votes"], 1);
}

#[tokio::test]
async fn passkeys_alone_are_refused_where_no_browser_could_use_one() {
    let mut bed = Bed::new();
    bed.setup.tables = "[approval]\nproof = [\"passkey\"]".to_owned();
    let path = bed.write_config();
    assert!(lango::server::config::Config::read(&path).is_ok());
    bed.setup.public_url = "https://192.0.2.7/mcp";
    let error = lango::server::config::Config::read(&bed.write_config()).err();
    assert!(error.unwrap().to_string().contains("a domain name"));
}
