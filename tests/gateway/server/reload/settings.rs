//! Each kind of setting binds as soon as it is reloaded.

use serde_json::json;

use super::{overall, reloads};
use crate::harness::{Bed, Client, Receiver, Upstream};

#[tokio::test]
async fn a_lowered_or_new_budget_counts_what_was_spent_and_held_before() {
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    agent.pay("paid", 400, 1).await;
    let held = bed.agent("other").pay("held", 200, 2).await;
    let first = bed.config_health().await["revision"].take();

    bed.setup.daily_limit = "450 KES";
    assert_eq!(bed.reload().await, "loaded");
    assert_eq!(agent.pay("over", 51, 3).await.status, 402);

    (bed.setup.daily_limit, bed.setup.tables) = ("1,000 KES", overall("650 KES"));
    assert_eq!(bed.reload().await, "loaded");
    assert_eq!(agent.pay("over", 51, 3).await.status, 402);
    assert_eq!(agent.pay("fits", 50, 3).await.state(), "succeeded");
    let approved = bed.person("ann").approve(held.id()).await;
    assert_eq!((approved.state(), bed.bank.executions()), ("succeeded", 3));

    // Nothing has changed, so nothing is recorded.
    assert_eq!(bed.reload().await, "loaded");
    let [lowered, added] = &reloads(&bed).await[..] else {
        panic!("not two records");
    };
    assert_eq!(lowered["previous_revision"], first);
    assert_eq!(lowered["changed"], json!(["budgets"]));
    assert!(
        added["budgets"]
            .as_array()
            .unwrap()
            .contains(&json!(["overall", "650 KES"]))
    );
    assert_eq!(
        added["config_revision"],
        bed.config_health().await["revision"]
    );
}

#[tokio::test]
async fn someone_who_leaves_a_group_loses_its_calls_and_their_vote() {
    let team = |people: &str| {
        format!("[groups]\nleads = [{people}]\n[teams.hr]\nagents = ['bot']\napprovers = 'leads'")
    };
    let mut bed = Bed::with(|bed| {
        bed.setup.tables = team("'ann', 'bob'");
        bed.setup.daily_limit = "900,000 KES";
    })
    .await;
    let lead = |name| bed.holder_of(name, "approvals:decide");
    let (ann, bob, cy) = (lead("ann"), lead("bob"), lead("cy"));
    let held = bed.agent("bot").pay("large", 100_000, 1).await;
    assert_eq!(ann.approve(held.id()).await.state(), "held");

    bed.setup.tables = team("'bob', 'cy'");
    assert_eq!(bed.reload().await, "loaded");
    assert_eq!(ann.get("/api/holds").await.body, json!([]));
    let second = bob.approve(held.id()).await;
    assert_eq!((second.state(), bed.bank.executions()), ("held", 0));
    assert_eq!(cy.approve(held.id()).await.state(), "succeeded");
}

#[tokio::test]
async fn an_approval_does_not_follow_its_upstream_to_another_address() {
    let (mut bed, other_bank) = (Bed::started().await, Upstream::start());
    let held = bed.agent("agent").pay("held", 600, 1).await;
    bed.setup.bank_url = Some(other_bank.url());
    assert_eq!(bed.reload().await, "loaded");
    let again = bed.person("ann").approve(held.id()).await;
    assert_eq!(
        (again.state(), again.codes()[0]),
        ("held", "ENDPOINT_CHANGED")
    );
    assert_eq!((bed.bank.executions(), other_bank.executions()), (0, 0));
}

#[tokio::test]
async fn channels_callbacks_and_credentials_change_and_no_secret_is_recorded() {
    let (mut bed, receiver) = (Bed::started().await, Receiver::start().await);
    let provider = bed.bearer("");
    let calls_back = async |secret: &str| {
        let path = format!("/callbacks/daraja/{secret}");
        provider.post(&path, json!({})).await.status == 200
    };
    for version in ["first", "second"] {
        bed.setup.bank = format!(
            "manifest = 'bank.toml'\nheaders = {{ Authorization = 'Bearer MARKER-{version}' }}"
        );
        bed.setup.tables = format!(
            "[notify.ops]\nslack = '{}?MARKER'\n\
             [callbacks.daraja]\nformat = 'daraja'\nupstream = 'bank'\nsecret = 'MARKER-in-path-{version}'",
            receiver.url
        );
        assert_eq!(bed.reload().await, "loaded");
        assert!(calls_back(&format!("MARKER-in-path-{version}")).await);
    }
    assert!(!calls_back("MARKER-in-path-first").await);
    bed.agent("agent").read().await;
    assert_eq!(
        bed.bank.books().callers,
        [json!(["balance", "Bearer MARKER-second"])]
    );
    let held = bed.agent("agent").pay("held", 10, 1).await;
    assert!(receiver.at_least(1).await[0].1.contains(held.id()));

    let changed = &reloads(&bed).await[1]["changed"];
    assert_eq!(*changed, json!(["callbacks.daraja", "upstreams.bank"]));
    let nodes = bed.person("ann").get("/api/nodes").await.body;
    assert!(
        !json!([bed.audit().await, nodes])
            .to_string()
            .contains("MARKER")
    );
}

#[tokio::test]
async fn a_renewed_certificate_is_served_to_new_connections() {
    let new_identity = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (first, second) = (new_identity(), new_identity());
    let bed = Bed::with(|bed| {
        bed.write("cert.pem", first.cert.pem());
        bed.write("key.pem", first.signing_key.serialize_pem());
        bed.setup.tables = "[tls]\ncertificate = 'cert.pem'\nkey = 'key.pem'".to_owned();
    })
    .await;
    let health_trusting = async |certificate: &rcgen::Certificate| {
        let root = reqwest::Certificate::from_der(certificate.der()).unwrap();
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([root]);
        let client = Client {
            http: builder.build().unwrap(),
            ..bed.bearer("")
        };
        client.get("/readyz").await.body["config"]["file"].take()
    };
    bed.write("cert.pem", second.cert.pem());
    bed.gateway.as_ref().unwrap().reload().await;
    assert_eq!(health_trusting(&first.cert).await, "rejected");
    bed.write("key.pem", second.signing_key.serialize_pem());
    bed.gateway.as_ref().unwrap().reload().await;
    assert_eq!(health_trusting(&second.cert).await, "loaded");
}
