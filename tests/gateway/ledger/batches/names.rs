//! Who a batch's rows pay, and who signs for them.

use serde_json::json;

use super::{ask, bed_with, paid, rows, run_until, states};
use crate::harness::{Bed, MANIFEST, structured};

fn add_look_up(bed: &mut Bed) {
    let schema = json!({ "type": "object", "properties": { "number": { "type": "string" } } });
    let tool = json!({ "name": "whose", "inputSchema": schema });
    bed.bank.books().tools.push(tool);
    let manifest = MANIFEST.replace("[tools.pay]\n", "[tools.pay]\nlango_pay = true\n");
    let entry = "effect = 'read'\nlooks_up = { payee = { phone = 'number' }, name = ['name'] }";
    bed.write("bank.toml", format!("{manifest}\n[tools.whose]\n{entry}"));
}

#[tokio::test]
async fn a_row_goes_to_another_name_than_the_sheets_only_if_approvers_were_told() {
    let bed = bed_with(add_look_up).await;
    let registers = |name: &str| {
        bed.bank
            .script("whose", structured(json!({ "name": name })))
    };
    registers("PERSON 1");
    let held = ask(&bed.agent("agent"), "a", &[(10, 1), (20, 2)]).await;
    assert!(held.codes().contains(&"PAYEE_NAME_MISMATCH"), "{held:?}");
    let shown = rows(&bed.person("ann"), held.id()).await;
    let differs = [0, 1].map(|row| shown["rows"][row]["payee_name"]["differs"].clone());
    assert_eq!(differs, [false, true]);
    let audited = rows(&bed.holder_of("eve", "compliance:read"), held.id()).await;
    assert!(audited["rows"].is_array() && !audited.to_string().contains("PERSON"));
    bed.person("ann").approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(states(&bed, held.id()).await, "succeeded succeeded");

    let held = ask(&bed.agent("agent"), "b", &[(11, 1)]).await;
    registers("GRACE ACHIENG");
    bed.advance(600).await;
    bed.person("ann").approve(held.id()).await;
    run_until(&bed, held.id(), "completed").await;
    assert_eq!(
        (states(&bed, held.id()).await, paid(&bed).len()),
        ("blocked".to_owned(), 2)
    );
}

#[tokio::test]
async fn a_passkey_signs_a_batch_with_its_struck_rows_and_the_vote_verifies() {
    let bed = bed_with(|_| {}).await;
    let mut ann = bed.first_person("ann").await;
    let mut passkey = ann.set_passkey().await;
    let held = ask(&bed.agent("agent"), "a", &[(10, 1), (20, 2)]).await;
    let page = ann.open(&format!("/console/payments/{}", held.id())).await;
    let whole = page
        .says("data-passkey")
        .value_of("digest")
        .unwrap()
        .to_owned();
    let page = ann.submit(&[("action", "strike"), ("row", "2")]).await;
    let less = page.value_of("digest").unwrap().to_owned();
    for (signed, status) in [(&whole, 409), (&less, 200)] {
        let assertion = ann.assertion(&mut passkey, &[signed]).await;
        let form = [
            ("action", "approve"),
            ("digest", &less),
            ("passkey", &assertion),
        ];
        assert_eq!(ann.submit(&form).await.status, status);
    }
    crate::harness::eventually("the row", async || {
        bed.advance(1).await;
        bed.bank.executions() == 1
    })
    .await;
    let verified = bed.lango(&["audit", "verify", "--json"]).await.json();
    assert_eq!(verified["signed_votes"], 1);
}
