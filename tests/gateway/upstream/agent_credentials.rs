//! An upstream that gives each role its own token, with a buyer and a merchant behind one gateway.

use serde_json::{Value, json};

use crate::harness::{Bed, eventually, prose, structured};
use crate::ledger::escrow::{
    answer_with_hold, hold, mandate_lists, opened_with, step, until_spent,
};

const SHARED: &str = "Bearer SHARED-TOKEN";
const BUYER: &str = "Bearer BUYER-TOKEN";
const MERCHANT: &str = "Bearer MERCHANT-TOKEN";

async fn with_roles() -> Bed {
    let credentials = format!(
        "headers = {{ authorization = '{SHARED}' }}\n\
         agents.Agent.headers = {{ Authorization = '{BUYER}' }}\n\
         agents.shop.headers = {{ Authorization = '{MERCHANT}' }}"
    );
    opened_with(&credentials).await.0
}

#[tokio::test]
async fn calls_and_the_polls_about_them_go_with_their_agents_own_token() {
    let bed = with_roles().await;
    let open = json!({ "ok": false, "code": "OPERATION_UNKNOWN", "operationId": "op2" });
    bed.bank.script("release", structured(open));
    let done = json!({ "ok": true, "operation": { "state": "succeeded" } });
    bed.bank.script("get_operation", structured(done));
    mandate_lists(&bed, &[hold("h1", 0, 10, 0)]);
    let release = step(&bed, "shop", "release", json!({ "holdId": "h1" })).await;
    assert_eq!(
        bed.person("ann").approve(release.id()).await.state(),
        "unknown"
    );
    bed.advance(5).await;
    bed.until_state(release.id(), "succeeded").await;
    bed.advance(0).await;
    until_spent(&bed, "10 USDC").await;

    bed.bank.script(
        "list_mandates",
        prose(&[SHARED, BUYER, MERCHANT].join(" "), false),
    );
    let echoed = bed.agent("other").call("list_mandates", json!({})).await;
    assert!(
        echoed.state() == "succeeded" && !echoed.text().contains("TOKEN"),
        "{echoed:?}"
    );
    assert_eq!(
        Value::from(bed.bank.books().callers.clone()),
        json!([
            ["hold", BUYER],
            ["release", MERCHANT],
            ["get_operation", MERCHANT],
            ["get_mandate", BUYER],
            ["list_mandates", SHARED],
        ])
    );
}

#[tokio::test]
async fn an_approval_is_asked_anew_if_its_agent_loses_its_own_credentials() {
    let mut bed = with_roles().await;
    bed.bank
        .script("release", structured(answer_with_hold(0, 0, 0)));
    let release = step(&bed, "shop", "release", json!({ "holdId": "h1" })).await;
    bed.setup.bank = bed
        .setup
        .bank
        .replace("agents.shop.", "agents.former-shop.");
    bed.start().await;
    let again = bed.person("ann").approve(release.id()).await;
    assert_eq!(
        (again.state(), again.codes()[0]),
        ("held", "ENDPOINT_CHANGED")
    );
    assert!(bed.bank.calls_of("release").is_empty());
}

#[tokio::test]
async fn an_agent_whose_own_connection_fails_never_uses_the_shared_one() {
    let mut bed = Bed::new();
    bed.write_script(
        "roles",
        "[ \"$ROLE\" = shared ] || exit 3\nexec \"$LANGO\" sandbox",
    );
    bed.setup.tables = "[upstreams.roles]\nmanifest = 'sandbox'\ncommand = ['./roles']\n\
                        env = { ROLE = 'shared' }\nagents.shop.env = { ROLE = 'merchant' }"
        .to_owned();
    bed.start().await;
    let balance = async |agent| bed.agent(agent).call("roles_balance", json!({})).await;
    assert_eq!(balance("agent").await.state(), "succeeded");
    assert_eq!(balance("shop").await.codes(), ["UPSTREAM_UNAVAILABLE"]);
    eventually("the fault in the upstream's health", async || {
        let report = bed.person("ann").get("/api/upstreams").await;
        report
            .body
            .to_string()
            .contains("with the credentials of shop")
    })
    .await;
}

#[tokio::test]
async fn credentials_that_could_not_apply_are_refused() {
    let mut bed = Bed::new();
    let base = bed.setup.bank.clone();
    let oauth =
        "oauth = { token_url = 'http://127.0.0.1:1/token', client_id = 'a', client_secret = 'b' }";
    for (tables, cause) in [
        ("agents.shop = {}", "give it `headers` or `env`"),
        ("agents.'ops-*'.headers = { A = 'b' }", "not as a pattern"),
        (
            "agents.shop.env = { A = 'b' }",
            "agent shop: give either `command`",
        ),
        (
            "agents.shop.headers = { A = '${UNSET}' }",
            "UNSET is not set",
        ),
        (
            "agents.shop.headers = { A = 'b' }\nagents.Shop.headers = { A = 'c' }",
            "listed twice",
        ),
        (
            &format!("{oauth}\nagents.shop.headers = {{ A = 'b' }}"),
            "does not share",
        ),
    ] {
        bed.setup.bank = format!("{base}\n{tables}");
        bed.write_config();
        bed.lango(&["check"]).await.fails_with(cause);
    }
}
