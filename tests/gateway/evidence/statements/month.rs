//! Closing a month on the command line. `tests/browser/month.test.ts` does it with 5,000 payments.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Account, bed_with, call_back, import, send, shillings};
use crate::harness::Receiver;

const DAYS: usize = 28;
const PAYMENTS_A_DAY: usize = 10;
const FEE_MINOR: i64 = 1527;

fn minor(sums: &Value) -> i64 {
    let sum = |text: &str| {
        let digits: i64 = text
            .replace(|c: char| !c.is_ascii_digit(), "")
            .parse()
            .unwrap();
        if text.contains('.') {
            digits
        } else {
            digits * 100
        }
    };
    sums[0].as_str().map_or(0, sum)
}

#[tokio::test]
async fn a_month_reconciles_to_the_cent_and_names_exactly_what_went_round_lango() {
    let receiver = Receiver::start().await;
    let bed = bed_with(Some(&receiver)).await;
    let (agent, mut account) = (bed.mandated("agent").await, Account::default());
    let (mut paid, mut lost, mut first) = (0, Vec::new(), None);
    for day in 0..DAYS {
        let numbers = day * PAYMENTS_A_DAY..(day + 1) * PAYMENTS_A_DAY;
        let sending = numbers
            .clone()
            .map(async |n| send(&bed, &agent, &n.to_string(), 100 + n as u64 % 7, n).await);
        for (n, sent) in numbers.zip(join_all(sending).await) {
            let receipt = format!("TF{n:08}");
            account.pay(&receipt, &sent);
            account.charge(FEE_MINOR);
            paid += sent.amount.cast_signed() * 100;
            if n % 20 == 7 {
                lost.push((sent.id, receipt));
            } else {
                call_back(&bed, &sent, &receipt).await;
                first.get_or_insert(sent);
            }
        }
        bed.advance(24 * 3600).await;
    }
    let (first, now) = (first.unwrap(), bed.clock.now());
    account.reverse("TFREVERSAL", now, "TF00000000", first.amount);
    let twins = [
        send(&bed, &agent, "x", 500, 900).await,
        send(&bed, &agent, "y", 500, 900).await,
    ];
    account.pay("TFTWIN0001", &twins[0]);
    account.pay("TFTWIN0002", &twins[1]);
    // The first has the amount, the payee and the minute of a real payment.
    account.pay("TFOUTSIDE1", &first);
    account.withdraw("TFOUTSIDE2", now, 500, 901);
    account.withdraw("TFOUTSIDE3", now, 75_000, 902);
    bed.write("june.csv", account.csv());
    let executions = bed.bank.executions();
    assert_eq!(executions, DAYS * PAYMENTS_A_DAY + 2);

    let ann = bed.person("ann");
    let command = ["statements", "import", "june.csv", "--upstream", "bank"];
    let printed = bed.lango_as(&ann, &command).await.ok();
    assert_eq!(printed.matches("TFOUTSIDE").count(), 3, "{printed}");
    assert!(
        printed.contains("of which 1 as failed or reversed"),
        "{printed}"
    );
    let report = bed
        .lango_as(&ann, &[&command[..], &["--json"]].concat())
        .await
        .json();
    let (id, sections) = (report["id"].as_str().unwrap(), &report["sections"]);
    let outside = report["items"]["outside"].as_array().unwrap().iter();
    let outside: Vec<_> = outside.map(|item| &item["id"]).collect();
    assert_eq!(outside, ["TFOUTSIDE1", "TFOUTSIDE2", "TFOUTSIDE3"]);
    let out = |section: &str| minor(&sections[section]["paid_out"]);
    let fees = FEE_MINOR * (DAYS * PAYMENTS_A_DAY) as i64;
    assert_eq!(
        [
            out("matched") + out("proposed"),
            out("fees"),
            out("ambiguous"),
            out("outside")
        ],
        [paid, fees, 100_000, 7_560_000]
    );
    let whole = paid + fees + 100_000 + 7_560_000;
    assert_eq!(minor(&report["total"]["paid_out"]), whole);
    let closing = report["balances"][1].as_str().unwrap().replace(',', "");
    assert_eq!(
        closing,
        format!("{} KES", shillings(super::OPENING_MINOR - whole + 10_000))
    );
    assert_eq!(sections.as_object().unwrap().len(), 5, "{sections}");
    assert_eq!(bed.state_of(&lost[0].0).await, "pending");

    let confirmed = bed
        .lango_as(&ann, &["statements", "confirm", id])
        .await
        .ok();
    assert_eq!(confirmed.trim(), format!("Settled: {}.", lost.len() + 1));
    for (call, receipt) in &lost {
        let call = bed.payment(call).await;
        assert_eq!(
            json!([
                call["state"],
                call["provider"]["receipt"],
                call["provider"]["fee"]
            ]),
            json!(["succeeded", receipt, "15.27 KES"])
        );
        let evidence = call["settlement"]["evidence"].as_str().unwrap();
        assert!(evidence.contains(report["sha256"].as_str().unwrap()));
    }
    assert_eq!(bed.state_of(&first.id).await, "reversed");
    assert_eq!(bed.state_of(&twins[0].id).await, "pending");

    // The same file, and then a longer one with one more withdrawal.
    let again = import(&bed, account.csv()).await;
    assert_eq!(
        (&again.report["id"], again.counts()["proposed"].is_null()),
        (&report["id"], true)
    );
    assert_eq!(again.confirm().await.codes(), ["WRONG_STATE"]);
    account.withdraw("TFOUTSIDE4", now, 9, 903);
    assert_eq!(import(&bed, account.csv()).await.counts()["outside"], 4);
    let listed = bed
        .lango_as(&ann, &["statements", "list", "--json"])
        .await
        .json();
    assert_eq!(listed.as_array().unwrap().len(), 2);

    let told = async || {
        bed.advance(60).await;
        let bodies = receiver.at_least(0).await.into_iter();
        let mut told: Vec<Value> = bodies
            .map(|(_, body)| serde_json::from_str(&body).unwrap())
            .collect();
        told.retain(|told| told["type"] == "statement_discrepancy");
        let sums = told
            .iter()
            .map(|told| told["data"]["outside"]["paid_out"][0].to_string());
        std::collections::BTreeSet::from_iter(sums)
    };
    crate::harness::eventually("both notifications", async || told().await.len() >= 2).await;
    assert_eq!(
        Vec::from_iter(told().await),
        ["\"75,600 KES\"", "\"9 KES\""]
    );
    assert_eq!(bed.bank.executions(), executions);
}

#[tokio::test]
async fn the_finding_falls_in_the_month_of_the_money_and_not_only_that_of_the_import() {
    let bed = bed_with(None).await;
    let mut account = Account::default();
    account.pay(
        "TF1",
        &send(&bed, &bed.mandated("agent").await, "a", 100, 1).await,
    );
    let verdict = async |from: &str, to: &str| {
        let command = [
            "oscal", "export", "--json", "--out", "pack", "--from", from, "--to", to,
        ];
        bed.lango(&command).await.json()["findings"]["lango-statement_kept"].clone()
    };
    let on_the_tenth = bed.clock.now() + jiff::SignedDuration::from_hours(9 * 24);
    bed.advance(35 * 24 * 3600).await;
    import(&bed, account.csv()).await;
    assert_eq!(verdict("2026-06-01", "2026-06-30").await, "satisfied");

    account.withdraw("TF2", on_the_tenth, 5, 2);
    let imported = import(&bed, account.csv()).await;
    assert_eq!(verdict("2026-06-01", "2026-06-30").await, "not-satisfied");
    assert_eq!(verdict("2026-06-01", "2026-06-09").await, "satisfied");
    assert_eq!(verdict("2026-05-01", "2026-05-31").await, Value::Null);
    let recorded = bed.events("statement_imported").await;
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, account.csv().as_bytes());
    assert_eq!(recorded[1]["body"]["detail"]["sha256"], hex::encode(digest));
    assert_eq!(imported.report["sha256"], hex::encode(digest));
}

#[tokio::test]
async fn importing_a_file_again_replaces_its_finding() {
    let (bed, mut account) = (bed_with(None).await, Account::default());
    let sent = send(&bed, &bed.mandated("agent").await, "a", 100, 1).await;
    bed.advance(3600).await;
    account.withdraw("TF1", bed.clock.now(), 100, 1);
    let verdict_after_import = async || {
        import(&bed, account.csv()).await;
        let command = ["oscal", "export", "--json", "--out", "pack"];
        bed.lango(&command).await.json()["findings"]["lango-statement_kept"].take()
    };
    assert_eq!(verdict_after_import().await, "not-satisfied");
    let settlement = json!({ "as": "succeeded", "note": "It was late.", "evidence": "TF1" });
    let path = format!("/api/payments/{}/settle", sent.id);
    assert_eq!(
        bed.person("ann").post(&path, settlement).await.state(),
        "succeeded"
    );
    assert_eq!(verdict_after_import().await, "satisfied");
}
