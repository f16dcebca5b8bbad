//! An outside issuer's groups, as its tokens state them.

use serde_json::{Value, json};

use super::ids;
use crate::harness::Bed;
use crate::harness::issuer::{Issuer, Key};

#[tokio::test]
async fn a_vote_stops_counting_when_a_newer_token_lacks_the_group() {
    let key = Key::es256("one");
    let issuer = Issuer::start(&key).await;
    let bed = Bed::with(|bed| {
        bed.setup.tables = issuer
            .table("groups_claim = \"realm.roles\"\ngroups = { \"HR Leads\" = \"hr-leads\" }")
            + "[groups]\nhr-leads = []\n[teams.hr]\nagents = [\"bot\"]\napprovers = \"hr-leads\"";
    })
    .await;
    let person = |name: &str, roles: Value| {
        let now = bed.clock.now().as_second();
        let claims = json!({
            "sub": name, "scope": "approvals:decide admin:budget", "iat": now, "auth_time": now, "realm": { "roles": roles },
        });
        bed.bearer(&issuer.token(&key, claims))
    };
    let held = bed
        .bearer(&issuer.token(&key, json!({})))
        .pay("a", 100, 1)
        .await;
    let (ann, mia) = (
        person("ann", json!(["HR Leads"])),
        person("mia", json!(["hr-leads"])),
    );
    assert!(ids(&mia, "/api/holds").await.is_empty());
    assert_eq!(mia.approve(held.id()).await.codes(), ["NOT_AN_APPROVER"]);
    ann.post("/api/freeze", json!({})).await;
    assert_eq!(ann.approve(held.id()).await.state(), "queued");

    bed.advance(60).await;
    assert!(
        ids(&person("ann", json!([])), "/api/payments")
            .await
            .is_empty()
    );
    // Her earlier token is still valid, and does not bring the group back.
    assert!(ids(&ann, "/api/payments").await.is_empty());
    let bob = person("bob", json!("HR Leads"));
    bob.post("/api/unfreeze", json!({})).await;
    bed.advance(1).await;
    crate::harness::eventually("the hold", async || {
        !ids(&bob, "/api/holds").await.is_empty()
    })
    .await;
    let again = bob.get(&format!("/api/holds/{}", held.id())).await;
    assert!(again.codes().contains(&"NOT_AN_APPROVER"), "{again:?}");
    assert_eq!(bed.bank.executions(), 0);
    assert_eq!(bob.approve(held.id()).await.state(), "succeeded");
    assert_eq!(bed.bank.executions(), 1);
}
