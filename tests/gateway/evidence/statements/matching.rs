//! What a row is matched to, what is proposed, and what confirming does.

use jiff::SignedDuration;
use serde_json::json;

use super::{Account, bed_with, call_back, import, send};
use crate::harness::{Bed, MANIFEST};

#[tokio::test]
async fn a_payment_that_is_absent_stays_counted_and_another_amount_is_not_settled() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let absent = send(&bed, &agent, "a", 100, 1).await;
    let differing = send(&bed, &agent, "b", 200, 2).await;
    call_back(&bed, &differing, "TF2").await;
    account.pay("tf2", &differing).minor -= 1;
    let found = send(&bed, &agent, "c", 300, 3).await;
    account.pay("TF3", &found);
    // A failed row that names no call says nothing of one that it resembles.
    account.pay("TF1", &absent).status = "Failed";
    bed.advance(0).await;

    let imported = import(&bed, account.csv()).await;
    assert_eq!(
        imported.counts(),
        json!({ "missing": 1, "differing": 1, "proposed": 1, "not_completed": 1 })
    );
    assert_eq!(imported.each("missing", "call").await, [json!(absent.id)]);
    assert_eq!(
        imported.each("differing", "note").await,
        ["The call was for 200 KES out."]
    );
    assert_eq!(
        imported.confirm().await.body,
        json!({ "settled": [found.id], "refused": [] })
    );
    assert_eq!(bed.state_of(&absent.id).await, "pending");
    assert_eq!(
        (bed.spent("daily").await.as_str(), bed.bank.executions()),
        ("600 KES", 3)
    );
}

#[tokio::test]
async fn a_row_without_a_known_receipt_must_fit_in_amount_time_and_number() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let parties = [
        ("254712000001 - A", "proposed"),
        ("2547****002 - B", "proposed"),
        ("0712***003 - C", "proposed"),
        ("0712 000 004", "proposed"),
        ("254722***005 - E", "outside"),
        ("254712***999 - F", "outside"),
        ("9f86d081884c7d65 - G", "ambiguous"),
    ];
    for (n, (party, section)) in (1..).zip(parties) {
        let sent = send(&bed, &agent, &n.to_string(), 100 + n as u64, n).await;
        party.clone_into(&mut account.pay(&format!("{section}{n}"), &sent).party);
    }
    account
        .pay("outside-late", &send(&bed, &agent, "late", 50, 50).await)
        .at += SignedDuration::from_mins(11);
    account
        .pay("outside-early", &send(&bed, &agent, "early", 51, 51).await)
        .at -= SignedDuration::from_mins(3);
    account
        .pay("outside-in", &send(&bed, &agent, "in", 52, 52).await)
        .minor *= -1;

    let imported = import(&bed, account.csv()).await;
    assert_eq!(
        imported.counts(),
        json!({ "proposed": 4, "outside": 5, "ambiguous": 1, "missing": 5 })
    );
    for section in ["proposed", "outside", "ambiguous"] {
        let ids = imported.each(section, "id").await;
        assert!(
            ids.iter()
                .all(|id| id.as_str().unwrap().starts_with(section)),
            "{ids:?}"
        );
    }
}

#[tokio::test]
async fn equal_payments_are_never_guessed_between_and_a_surplus_row_is_outside() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let twins = [
        send(&bed, &agent, "a", 100, 1).await,
        send(&bed, &agent, "b", 100, 1).await,
    ];
    account.pay("TF1", &twins[0]);
    assert_eq!(
        import(&bed, account.csv()).await.counts(),
        json!({ "ambiguous": 1 })
    );
    account.pay("TF2", &twins[0]);
    let mut with_a_third = account.clone();
    with_a_third.pay("TF3", &twins[0]);
    assert_eq!(
        import(&bed, with_a_third.csv()).await.counts(),
        json!({ "ambiguous": 2, "outside": 1 })
    );

    let settling = json!({ "as": "succeeded", "note": "Asked the provider", "evidence": "TF2" });
    bed.person("ann")
        .post(&format!("/api/payments/{}/settle", twins[0].id), settling)
        .await;
    let imported = import(&bed, account.csv()).await;
    assert_eq!(imported.each("matched", "id").await, ["TF2"]);
    assert_eq!(
        imported.each("proposed", "call").await,
        [json!(twins[1].id)]
    );
}

#[tokio::test]
async fn a_second_row_under_one_receipt_and_a_fee_of_no_payment_are_outside() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let sent = send(&bed, &agent, "a", 100, 1).await;
    call_back(&bed, &sent, "TF1").await;
    bed.advance(0).await;
    account.pay("TF1", &sent);
    account.pay("TF1", &sent);
    "Business Payment Charge".clone_into(&mut account.withdraw("TF9", sent.at, 90_000, 9).details);
    assert_eq!(
        import(&bed, account.csv()).await.counts(),
        json!({ "matched": 1, "outside": 2 })
    );
}

#[tokio::test]
async fn money_that_was_given_back_is_charged_again_if_the_statement_shows_that_it_left() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let given_up = send(&bed, &agent, "a", 100, 1).await;
    bed.person("ann").settle(&given_up.id, "failed").await;
    account.pay("TF1", &given_up);
    let changed = send(&bed, &agent, "b", 20, 2).await;
    account.pay("TF2", &changed);
    let imported = import(&bed, account.csv()).await;
    bed.person("bob").settle(&changed.id, "failed").await;

    let done = imported.confirm().await.body;
    assert_eq!(
        (&done["settled"], &done["refused"][0]["id"]),
        (&json!([given_up.id]), &json!(changed.id))
    );
    assert_eq!(bed.spent("daily").await, "100 KES");
    assert_eq!(imported.confirm().await.body["settled"], json!([]));
    import(&bed, account.csv()).await;
    assert_eq!(imported.confirm().await.codes(), ["CALL_CHANGED"]);
    assert_eq!(bed.bank.executions(), 2);
}

#[tokio::test]
async fn a_reversal_finds_a_payment_of_an_earlier_month_and_a_partial_one_differs() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let (whole, part) = (
        send(&bed, &agent, "a", 100, 1).await,
        send(&bed, &agent, "b", 200, 2).await,
    );
    call_back(&bed, &whole, "TF1").await;
    call_back(&bed, &part, "TF2").await;
    bed.advance(40 * 24 * 3600).await;
    account.reverse("TG1", bed.clock.now(), "TF1", 100);
    account.reverse("TG2", bed.clock.now(), "TF2", 150);
    account.reverse("TG3", bed.clock.now(), "TF3", 300);
    let july = account.csv().replace("-06-2026", "-07-2026");
    let imported = import(&bed, july).await;
    assert_eq!(
        imported.counts(),
        json!({ "proposed": 1, "differing": 1, "outside": 1 })
    );
    imported.confirm().await;
    let reversed = bed.payment(&whole.id).await;
    assert_eq!(
        (&reversed["state"], &reversed["provider"]["receipt"]),
        (&json!("reversed"), &json!("TF1"))
    );
    assert_eq!(bed.state_of(&part.id).await, "succeeded");
}

#[tokio::test]
async fn a_row_that_was_removed_shows_as_a_gap_wherever_it_was() {
    let (bed, mut account) = (Bed::started().await, Account::default());
    for n in 1..=3 {
        account.withdraw(
            &format!("TF{n}"),
            bed.clock.now() + SignedDuration::from_hours(n),
            100 * n.unsigned_abs(),
            1,
        );
    }
    for n in 1..=3 {
        let csv = account.csv();
        let kept: Vec<_> = csv
            .lines()
            .filter(|line| !line.starts_with(&format!("TF{n}")))
            .collect();
        let imported = import(&bed, kept.join("\n")).await;
        assert_eq!(
            imported.each("gaps", "amount").await,
            [format!("{n}00 KES").as_str()]
        );
    }
}

#[tokio::test]
async fn paystacks_export_is_matched_by_reference_with_its_fees_and_failures() {
    let with_reference =
        MANIFEST.replace("\"collect\"\n", "\"collect\"\nreference = \"reference\"\n");
    let bed = Bed::with(|bed| {
        bed.write("bank.toml", with_reference);
        let mut books = bed.bank.books();
        let collect = books
            .tools
            .iter_mut()
            .find(|tool| tool["name"] == "collect");
        collect.unwrap()["inputSchema"]["properties"]["note"] = json!({ "type": "string" });
    })
    .await;
    bed.grant(json!({ "tools": ["bank_collect", "bank_pay"] }))
        .await;
    let agent = bed.agent("agent");
    let mut ids = Vec::new();
    for n in 1..=6 {
        let arguments = json!({ "amount": 100, "to": crate::harness::phone(n), "note": "pending", "idempotency_key": format!("collection-{n}") });
        ids.push(agent.call("bank_collect", arguments).await.id().to_owned());
    }
    // The export lists no payouts, so this one is not missing from it.
    agent.pay("out", 5, 9).await;
    let row = |reference: &str, paid: &str, fee: &str, status: &str| {
        format!(
            "{reference},\"Jun 1st, 2026 12:00:05\u{202f}PM\",a@example.com,{paid},{fee},KES,{status},100\n"
        )
    };
    let file = [
        "Reference,Transaction Date,Customer (email),Amount Paid,Total Fees,Currency,Status,Requested Amount\n".to_owned(),
        row("R1", "100", "1.5", "success"),
        row("R2", "101.53", "1.53", "success"),
        row("R3", "99", "1.49", "success"),
        row("R4", "100", "", "failed"),
        row("R5", "100", "", "abandoned"),
        row("R6", "100", "0", "reversed"),
        row("web-1", "100", "1.5", "success").replace("KES", "USD"),
    ];
    let imported = import(&bed, file.concat()).await;
    assert_eq!(
        imported.counts(),
        json!({ "proposed": 3, "matched": 1, "differing": 1, "not_completed": 1, "missing": 1, "outside": 2, "fees": 4 })
    );
    assert_eq!(
        imported.report["sections"]["fees"]["paid_out"],
        json!(["4.52 KES", "1.50 USD"])
    );
    // Nobody asked Lango to give R6 back.
    assert_eq!(imported.each("outside", "id").await, ["R6", "web-1"]);
    imported.confirm().await;
    let mut states = Vec::new();
    for id in &ids {
        states.push(bed.state_of(id).await);
    }
    assert_eq!(
        states,
        [
            "succeeded",
            "succeeded",
            "pending",
            "failed",
            "pending",
            "pending"
        ]
    );
}

#[tokio::test]
async fn a_layout_of_ones_own_reads_a_bank_statement_with_dates_and_signed_amounts() {
    let layout = "currency = \"KES\"\ntime_formats = [\"%d %b %Y\"]\n\
        [columns]\nreceipt = \"Ref\"\ntime = \"Date\"\namount = \"Amount\"\nparty = \"Account\"\n\
        [[rows]]\nkind = \"expected\"\nmatches = { Narrative = '^Top-up' }\n";
    let bed = Bed::with(|bed| {
        bed.write("equity.toml", layout);
        bed.setup.bank += "\nstatement_layouts = [\"equity.toml\"]";
    })
    .await;
    send(&bed, &bed.mandated("agent").await, "a", 100, 1).await;
    let file = "Date;Ref;Narrative;Account;Amount\n1 Jun 2026;B1;Transfer;0712000001;(100.00)\n1 Jun 2026;B2;Top-up;;5,000\n";
    assert_eq!(
        import(&bed, file).await.counts(),
        json!({ "proposed": 1, "expected": 1 })
    );

    for (old, new, cause) in [
        ("receipt = ", "reciept = ", "receipt"),
        ("time = \"Date\"\n", "", "`columns` needs `time`"),
        ("Narrative = '^Top-up'", "", "would take every row"),
        (
            "[columns]",
            "[title]\nclosing_balance = \"Closing\"\n[columns]",
            "the column `balance`",
        ),
    ] {
        bed.write("equity.toml", layout.replace(old, new));
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn a_row_is_outside_if_the_calls_of_its_time_are_too_few_though_later_ones_are_spare() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let first = send(&bed, &agent, "a", 100, 1).await;
    bed.advance(8 * 60).await;
    send(&bed, &agent, "b", 100, 1).await;
    bed.advance(60).await;
    let last = send(&bed, &agent, "c", 100, 1).await;
    account.pay("TF1", &first);
    account.pay("TF2", &first).at += SignedDuration::from_mins(1);
    account.pay("TF3", &last);
    let imported = import(&bed, account.csv()).await;
    assert_eq!(imported.counts(), json!({ "ambiguous": 2, "outside": 1 }));
    assert_eq!(imported.each("outside", "id").await, ["TF2"]);
}

#[tokio::test]
async fn a_call_that_a_person_failed_and_its_retry_are_not_guessed_between() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let given_up = send(&bed, &agent, "a", 100, 1).await;
    bed.person("ann").settle(&given_up.id, "failed").await;
    let retry = send(&bed, &agent, "b", 100, 1).await;
    for (count, receipt) in [(1, "TF1"), (2, "TF2")] {
        account.pay(receipt, &retry);
        let imported = import(&bed, account.csv()).await;
        assert_eq!(imported.counts(), json!({ "ambiguous": count }));
    }
}

#[tokio::test]
async fn confirming_again_does_not_undo_a_persons_correction() {
    let bed = bed_with(None).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let (undone, changed) = (
        send(&bed, &agent, "a", 100, 1).await,
        send(&bed, &agent, "b", 20, 2).await,
    );
    call_back(&bed, &undone, "TF1").await;
    bed.advance(0).await;
    account.pay("TF1", &undone);
    account.pay("TF2", &changed);
    account.reverse(
        "TF3",
        bed.clock.now() + SignedDuration::from_hours(1),
        "TF1",
        100,
    );
    let imported = import(&bed, account.csv()).await;
    bed.person("bob").settle(&changed.id, "failed").await;
    assert_eq!(imported.confirm().await.body["settled"], json!([undone.id]));

    bed.advance(1).await;
    bed.person("bob").settle(&undone.id, "succeeded").await;
    assert_eq!(imported.confirm().await.body["settled"], json!([]));
    assert_eq!(bed.spent("daily").await, "100 KES");
}

#[tokio::test]
async fn a_simulated_payment_does_not_explain_a_real_withdrawal() {
    let mut bed =
        Bed::with(|bed| _ = bed.write("bank.toml", format!("simulated = true\n{MANIFEST}"))).await;
    let mut account = Account::default();
    account.pay("TF1", &send(&bed, &bed.agent("agent"), "a", 100, 1).await);
    assert_eq!(
        import(&bed, account.csv()).await.counts(),
        json!({ "proposed": 1 })
    );
    bed.write("bank.toml", MANIFEST);
    bed.start().await;
    assert_eq!(
        import(&bed, account.csv()).await.counts(),
        json!({ "outside": 1 })
    );
}
