//! Searches, exports and totals have each row of a batch once, whether or not it has been released.

use serde_json::json;

use super::{bed_with, run_until, send_first_rows, upload};
use crate::evidence::books::{column, export, sum};
use crate::harness::phone;

#[tokio::test]
async fn the_books_agree_with_the_budget_before_during_and_after_a_batch() {
    let bed = bed_with(|_| {}).await;
    let (ann, bob) = (bed.person("ann"), bed.person("bob"));
    let rows = (1..=6).map(|n| format!("{},{n}.00,E-10{n}\n", phone(n)));
    let sheet = format!("payee,amount,reference\n{}", rows.collect::<String>());
    let held = upload(&ann, "june", sheet).await;
    let id = held.id();
    bob.post(&format!("/api/batches/{id}/strike"), json!({ "rows": [7] }))
        .await;

    let check = async |states: &str| {
        for filter in [
            &[][..],
            &["--direction", "out"],
            &["--search", id],
            &["--search", "TEST-KEY-JUNE"],
        ] {
            let rows = export(&bed, &bob, filter).await;
            assert_eq!(column(&rows, "batch"), [id; 5], "{filter:?}");
            let mut rows = rows;
            rows.sort_by_key(|row| row["row_reference"].clone());
            assert_eq!(column(&rows, "state").join(" "), states);
            assert_eq!(
                [sum(&rows, "counted_out"), bed.spent("daily").await],
                ["15 KES"; 2]
            );
        }
        let totals = bob.get("/api/totals/payee").await.body;
        assert_eq!(
            (&totals["all"][0]["counted"], &totals["all"][0]["payments"]),
            (&json!("15 KES"), &json!(5))
        );
        for text in ["e-104", "0712000004"] {
            assert_eq!(
                column(&export(&bed, &bob, &["--search", text]).await, "amount"),
                ["4"]
            );
            let found = bob.get(&format!("/api/search?search={text}")).await.body;
            assert!(found["results"].to_string().contains(id), "{found}");
        }
    };
    check("held held held held held").await;
    bob.approve(id).await;
    send_first_rows(&bed).await;
    check("succeeded succeeded queued queued queued").await;
    run_until(&bed, id, "completed").await;
    check("succeeded succeeded succeeded succeeded succeeded").await;

    let auditor = bed.holder_of("al", "compliance:read");
    assert_eq!(
        auditor.get("/api/search?search=E-104").await.body["results"],
        json!([])
    );
}

#[tokio::test]
async fn a_batch_of_several_pages_is_exported_whole_beside_other_calls() {
    let bed = bed_with(|_| {}).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    for key in ["a", "b"] {
        agent.pay(key, 1, 999).await;
        let rows = (1..=300).map(|n| format!("{},1\n", phone(n)));
        upload(
            &ann,
            key,
            format!("payee,amount\n{}", rows.collect::<String>()),
        )
        .await;
    }
    let rows = export(&bed, &ann, &[]).await;
    assert_eq!(
        (rows.len(), sum(&rows, "counted_out").as_str()),
        (602, "602 KES")
    );
}
