//! Who may read and confirm a statement, and what erasure leaves of it.

use serde_json::json;

use super::{Account, bed_with, import, send, upload};
use crate::harness::Bed;

#[tokio::test]
async fn confirming_takes_fresh_proof_and_someone_other_than_the_requester() {
    let bed = bed_with(None).await;
    let mut account = Account::default();
    let sent = send(&bed, &bed.mandated("agent").await, "a", 100, 1).await;
    account.pay("TF1", &sent);
    let imported = import(&bed, account.csv()).await;
    bed.advance(3600).await;
    assert_eq!(imported.confirm().await.codes(), ["PROOF_REQUIRED"]);
    let path = format!("{}/confirm", imported.path);
    let own = bed.person("agent").post(&path, json!({})).await;
    assert_eq!(own.body["refused"][0]["reason"]["code"], "SELF_APPROVAL");
    let call = bed.payment(&sent.id).await;
    assert_eq!(
        (&call["state"], &call["provider"]["receipt"]),
        (&json!("pending"), &json!(null))
    );
    let by_another = bed.person("bob").post(&path, json!({})).await;
    assert_eq!(by_another.body["settled"], json!([sent.id]));
}

#[tokio::test]
async fn a_rows_own_words_are_for_administrators_only_and_are_erased() {
    let (bed, mut account) = (Bed::started().await, Account::default());
    account.withdraw("TF1", bed.clock.now(), 100, 1);
    let imported = import(&bed, account.csv()).await;
    let path = format!("{}/items?section=outside", imported.path);
    let seen_by = async |scope: &str| {
        bed.holder_of("viewer", scope)
            .get(&path)
            .await
            .body
            .to_string()
    };
    assert!(seen_by("admin:budget").await.contains("WANJIKU"));
    let audited = seen_by("compliance:read").await;
    assert!(audited.contains("TF1") && !audited.contains("WANJIKU"));
    assert!(!json!(bed.audit().await).to_string().contains("WANJIKU"));

    bed.advance(40 * 24 * 3600).await;
    for (before, is_kept) in [("2026-06-15", true), ("2026-07-01", false)] {
        let erased = bed
            .person("ann")
            .post("/api/audit/erase", json!({ "before": before }))
            .await;
        assert_eq!(erased.status, 200);
        let seen = seen_by("admin:budget").await;
        assert_eq!(
            (seen.contains("TF1"), seen.contains("WANJIKU")),
            (true, is_kept)
        );
    }
}

#[tokio::test]
async fn an_administrator_who_is_outside_a_team_sees_no_statement() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = "[groups]\nleads = [\"ann\", \"bob\"]\n[teams.hr]\nagents = [\"agent\"]\napprovers = \"leads\"".to_owned();
    })
    .await;
    let mut account = Account::default();
    account.withdraw("TF1", bed.clock.now(), 100, 1);
    let imported = import(&bed, account.csv()).await;
    let outsider = bed.holder_of("cy", "admin:budget");
    let items = format!("{}/items?section=outside", imported.path);
    for reply in [
        upload(&outsider, account.csv()).await,
        outsider.get("/api/statements").await,
        outsider.get(&imported.path).await,
        outsider.get(&items).await,
        outsider
            .post(&format!("{}/confirm", imported.path), json!({}))
            .await,
    ] {
        assert_eq!(reply.codes(), ["NOT_AN_APPROVER"]);
    }
}

#[tokio::test]
async fn the_console_takes_a_file_only_with_its_forms_token_and_shows_its_words_as_text() {
    let (bed, mut account) = (Bed::started().await, Account::default());
    "<b>ACME</b>".clone_into(&mut account.withdraw("TF1", bed.clock.now(), 100, 1).party);
    let mut ann = bed.first_person("ann").await;
    let token = ann
        .open("/console/statements")
        .await
        .value_of("form_token")
        .unwrap()
        .to_owned();
    let post = async |token: &str| {
        let part = |name: &str, value: &str| {
            format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
        };
        let parts = [
            part("form_token", token),
            part("upstream", "bank"),
            part("file; filename=june.csv", &account.csv()),
        ];
        let request = (ann.http.post(format!("{}/console/statements", ann.base)))
            .header(
                "cookie",
                format!("__Host-lango={}", ann.cookies["__Host-lango"]),
            )
            .header("content-type", "multipart/form-data; boundary=b");
        request
            .body(parts.concat() + "--b--\r\n")
            .send()
            .await
            .unwrap()
    };
    assert!(post("another").await.status().is_client_error());
    let report = post(&token).await.headers()["location"]
        .to_str()
        .unwrap()
        .to_owned();
    crate::harness::eventually("the report", async || {
        ann.open(&report).await.html.contains("TF1")
    })
    .await;
    ann.page
        .says("&lt;b&gt;ACME&lt;/b&gt;")
        .says("Never through Lango: 1.");
    assert_eq!(bed.events("statement_imported").await.len(), 1);
}

#[tokio::test]
async fn an_auditor_outside_a_team_cannot_give_its_calls_their_receipts() {
    let bed = Bed::with(|bed| {
        bed.setup.tables = "[groups]\nleads = [\"ann\", \"bob\"]\n[teams.hr]\nagents = [\"agent\"]\napprovers = \"leads\"".to_owned();
    })
    .await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    let mut account = Account::default();
    account.withdraw("TF1", bed.clock.now(), 100, 1);
    let imported = import(&bed, account.csv()).await;
    let receipt = async || {
        bed.person("ann")
            .get(&format!("/api/payments/{}", held.id()))
            .await
            .body["provider"]["receipt"]
            .take()
    };

    let outsider = bed.holder_of("cy", "admin:budget compliance:read");
    let done = outsider
        .post(&format!("{}/confirm", imported.path), json!({}))
        .await;
    assert_eq!(
        done.body["refused"][0]["reason"]["code"], "NOT_AN_APPROVER",
        "{done:?}"
    );
    assert_eq!(receipt().await, json!(null));
    imported.confirm().await;
    assert_eq!(receipt().await, "TF1");
}
