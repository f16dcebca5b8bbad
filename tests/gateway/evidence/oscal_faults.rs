//! Each check can fail. These tests write the log that a faulty gateway would have, properly chained.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::evidence::audit::with_erased_history;
use crate::evidence::oscal::{Pack, in_run};
use crate::harness::Bed;

/// As the manual defines it.
pub fn digest_of(parts: &[&str]) -> String {
    let framed = parts.iter().flat_map(|part| {
        (part.len() as u64)
            .to_be_bytes()
            .into_iter()
            .chain(part.bytes())
    });
    hex::encode(digest(&SHA256, &framed.collect::<Vec<u8>>()))
}

pub fn chain_hash(previous: &str, seq: i64, body: &str, personal_digest: &str) -> String {
    digest_of(&[previous, &seq.to_string(), body, personal_digest])
}

/// A real log, to which records can be added. Its last dispatch is an approved hold, and its first is under a mandate.
struct Faulty {
    bed: Bed,
    real: Vec<Value>,
}

impl Faulty {
    async fn new() -> Self {
        let mut bed = Bed::started().await;
        in_run(&bed.mandated("agent").await, "job")
            .pay("a", 100, 1)
            .await;
        let held = bed.agent("other").pay("b", 100, 2).await;
        bed.person("ann").approve(held.id()).await;
        bed.stop().await;
        Self {
            real: bed.audit().await,
            bed,
        }
    }

    /// A copy of the first real record of a kind, or of the last, about a new call and with each change made.
    fn like(&self, kind: &str, is_last: bool, changes: &[(&str, Value)]) -> Value {
        let mut records = self
            .real
            .iter()
            .filter(|record| record["body"]["event"] == kind);
        let mut record = if is_last {
            records.next_back()
        } else {
            records.next()
        }
        .unwrap()
        .clone();
        record
            .pointer_mut("/body/call/id")
            .into_iter()
            .for_each(|id| *id = json!(uuid::Uuid::max()));
        changes
            .iter()
            .for_each(|(place, value)| *record.pointer_mut(place).unwrap() = value.clone());
        record
    }

    async fn pack_with(&self, added: &[Value]) -> Pack {
        let end = self.real.len() as i64;
        self.bed
            .store
            .sql(&format!("DELETE FROM audit WHERE seq > {end}"));
        let mut hash = self.real.last().unwrap()["hash"]
            .as_str()
            .unwrap()
            .to_owned();
        for (seq, record) in (end + 1..).zip(added) {
            let (body, personal) = (record["body"].to_string(), record["personal"].to_string());
            let personal_digest = digest_of(&[&personal]);
            hash = chain_hash(&hash, seq, &body, &personal_digest);
            let texts = [&hash, &personal_digest, &body, &personal]
                .map(|text| text.replace('\'', "''"))
                .join("', '");
            self.bed
                .store
                .plain_sql(&format!("INSERT INTO audit VALUES ({seq}, '{texts}')"));
        }
        Pack::export(&self.bed, &["--to", "2026-06-01"]).await
    }
}

#[tokio::test]
async fn each_fault_of_a_gateway_fails_its_own_objective_and_is_cited() {
    let log = Faulty::new().await;
    let mandated = |changes: &[(&str, Value)]| log.like("dispatched", false, changes);
    let approved = |changes: &[(&str, Value)]| log.like("dispatched", true, changes);
    let (held, voted) = (log.like("held", false, &[]), log.like("voted", false, &[]));
    let event = |kind: &str, detail: Value| json!({ "body": { "at": held["body"]["at"], "event": kind, "detail": detail } });
    let unsent = |kind: &str, codes: Value| {
        let mut record = mandated(&[
            ("/body/event", json!(kind)),
            ("/body/state", json!("blocked")),
        ]);
        record["body"]["codes"] = codes;
        record
    };
    let vote = |by: &str| json!({ "by": by });
    let votes = |needed: u8, votes: Value| {
        approved(&[(
            "/body/detail",
            json!({ "approvals_needed": needed, "votes": votes }),
        )])
    };
    let mandate = mandated(&[])["body"]["detail"].clone();
    let figure = |name: &str| {
        mandated(&[(
            &format!("/personal/input/profile/limits/KES/{name}_minor"),
            json!(9999),
        )])
    };
    let own_vote = log.like("voted", false, &[("/body/actor", json!("other"))]);

    let faults = [
        (vec![held.clone(), voted.clone(), approved(&[])], ""),
        (vec![mandated(&[])], ""),
        (
            vec![mandated(&[("/body/detail", json!({ "waived": true }))])],
            "",
        ),
        (
            vec![mandated(&[("/body/detail", json!({}))])],
            "approval_enforced",
        ),
        (vec![held.clone(), approved(&[])], "approval_enforced"),
        (
            vec![
                held.clone(),
                voted.clone(),
                votes(2, json!([vote("ann"), vote("ann")])),
            ],
            "approval_enforced",
        ),
        (vec![held.clone(), votes(0, json!([]))], "approval_enforced"),
        (
            vec![held.clone(), own_vote, votes(1, json!([vote("other")]))],
            "approval_enforced duties_enforced",
        ),
        (vec![held.clone(), mandated(&[])], "approval_enforced"),
        (
            vec![unsent("closed", json!(["DENIED"])), mandated(&[])],
            "approval_enforced",
        ),
        (vec![figure("hitl_amount_threshold")], "approval_enforced"),
        (vec![mandated(&[]), mandated(&[])], "once_enforced"),
        (
            vec![event("mandate_revoked", mandate), mandated(&[])],
            "mandate_enforced",
        ),
        (
            vec![mandated(&[
                ("/body/call/agent", json!("x")),
                ("/personal/input/agent/id", json!("x")),
            ])],
            "mandate_enforced",
        ),
        (
            vec![mandated(&[(
                "/personal/input/agent/scopes",
                json!(["payments:status"]),
            )])],
            "access_enforced",
        ),
        (
            vec![mandated(&[("/body/policy_revision", Value::Null)])],
            "policy_enforced",
        ),
        (
            vec![unsent("refused", json!(["PAYEE_BLOCKED"])), mandated(&[])],
            "policy_enforced",
        ),
        (
            vec![
                unsent("refused", json!(["BUDGET_EXHAUSTED"])),
                mandated(&[]),
            ],
            "budget_enforced budget_kept",
        ),
        (
            vec![unsent("run_cut_off", json!([])), mandated(&[])],
            "budget_enforced",
        ),
        (vec![figure("per_payment")], "limit_enforced limit_kept"),
        (vec![figure("aml_daily_limit")], "aml_enforced aml_kept"),
        (
            vec![
                event("frozen", json!({ "target": { "upstream": "bank" } })),
                mandated(&[]),
            ],
            "freeze_enforced",
        ),
        (
            vec![
                event("frozen", json!({ "target": "all" })),
                event("unfrozen", json!({ "target": "all" })),
                mandated(&[]),
            ],
            "",
        ),
    ];
    for (number, (added, failing)) in faults.into_iter().enumerate() {
        let pack = log.pack_with(&added).await;
        assert_eq!(
            pack.objectives("not-satisfied").join(" "),
            failing,
            "case {number}"
        );
        assert_eq!(pack.0.contains_key("poam.json"), !failing.is_empty());
        if let Some(objective) = failing.split_whitespace().next() {
            assert_eq!(
                pack.cited(objective),
                [log.real.len() + added.len()],
                "case {number}"
            );
        }
    }
}

#[tokio::test]
async fn the_ways_in_which_people_proved_who_they_were_are_counted() {
    let log = Faulty::new().await;
    let (mut voted, mut sent) = (
        log.like("voted", false, &[]),
        log.like("dispatched", true, &[]),
    );
    voted["body"]["detail"]["proof"] = json!({ "method": "totp" });
    sent["body"]["detail"]["votes"][0]["proof"] = json!({ "method": "totp" });
    let pack = log
        .pack_with(&[log.like("held", false, &[]), voted, sent])
        .await;
    for objective in ["approval_enforced", "duties_enforced"] {
        assert!(
            pack.observation(objective)["description"]
                .as_str()
                .unwrap()
                .contains("1 by totp")
        );
    }
}

#[tokio::test]
async fn a_broken_chain_gives_a_poam_item_and_erasure_only_leaves_records_unexamined() {
    let bed = with_erased_history().await;
    let erased = Pack::export(&bed, &[]).await;
    assert!(!erased.0.contains_key("poam.json"));
    let description =
        "Records for: 2. Against: 0. Not examined, for want of their personal part: 1.";
    assert_eq!(
        erased.observation("limit_enforced")["description"],
        description
    );

    let tamperings = [
        ("UPDATE audit SET personal = NULL WHERE seq = 9", 9),
        ("DELETE FROM audit WHERE seq > 7", 8),
        ("UPDATE audit SET hash = 'x' WHERE seq = 3", 3),
        ("UPDATE audit SET personal = 'no JSON' WHERE seq = 2", 2),
    ];
    for (tampering, first_bad) in tamperings {
        bed.store.plain_sql(tampering);
        let pack = Pack::export(&bed, &[]).await;
        assert_eq!(pack.objectives("not-satisfied"), ["audit_enforced"]);
        assert_eq!(pack.cited("audit_enforced"), [first_bad]);
        assert!(
            pack.0["poam.json"].contains("Preserve the store")
                && pack.0["summary.html"].contains("did not verify")
        );
    }
}
