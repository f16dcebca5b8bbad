//! The export has one row for each payment, and it and the totals agree with the ledger.

use std::collections::BTreeMap;

use calamine::{Data, Reader, Xlsx, open_workbook};
use lango::clock::Clock;
use serde_json::{Value, json};

use crate::harness::{Bed, Client, phone};
use crate::ledger::callbacks::{add_routes, call_back};
use crate::ledger::provider_details::paid_out;

type Row = BTreeMap<String, String>;

pub async fn export(bed: &Bed, person: &Client, filters: &[&str]) -> Vec<Row> {
    let printed = bed
        .lango_as(person, &[&["payments", "export"], filters].concat())
        .await
        .ok();
    let mut sheet = csv::Reader::from_reader(printed.as_bytes());
    sheet.deserialize().map(Result::unwrap).collect()
}

pub fn sum(rows: &[Row], column: &str) -> String {
    let cells = rows
        .iter()
        .map(|row| &row[column])
        .filter(|cell| !cell.is_empty());
    format!(
        "{} KES",
        cells.map(|cell| cell.parse::<u64>().unwrap()).sum::<u64>()
    )
}

pub fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

/// Ids carry the system's time, so they are before the first clock's, and after the second's.
#[tokio::test]
async fn the_exports_total_is_the_ledgers_on_each_side_of_local_midnight() {
    for (year, next_year) in [("2099", "2100"), ("2020", "2021")] {
        let bed = Bed::with(|bed| {
            bed.clock = Clock::stopped_at(format!("{year}-12-31T20:59:59Z").parse().unwrap());
            bed.setup.tables =
                "[[budgets]]\nname = 'monthly'\nper = 'all'\nwindow = 'month'\nlimit = '9,000 KES'"
                    .into();
        })
        .await;
        let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
        agent.pay("paid", 100, 1).await;
        agent.pay_noting("declined", 200, 2, "decline").await;
        agent.pay_noting("open", 40, 3, "pending").await;
        let undone = agent.pay("undone", 300, 4).await;
        ann.settle(undone.id(), "reversed").await;
        let late = bed.agent("other").pay("late", 7, 5).await;
        agent.pay("refused", 5000, 6).await;
        agent
            .call(
                "bank_rename",
                json!({ "idempotency_key": "test-key-no-money" }),
            )
            .await;

        bed.advance(1).await;
        bed.person("bob").approve(late.id()).await;
        agent.pay("new-year", 500, 7).await;
        let [december, january] = [format!("{year}-12-31"), format!("{next_year}-01-01")];
        let rows = export(&bed, &ann, &["--from", &january]).await;
        assert_eq!(
            [sum(&rows, "counted_out"), bed.spent("monthly").await],
            ["507 KES"; 2]
        );
        assert_eq!(column(&rows, "time"), [&format!("{january} 00:00:00"); 2]);
        assert_eq!(column(&rows, "approvers"), ["bob", ""]);

        let rows = export(
            &bed,
            &ann,
            &["--from", &format!("{year}-12-01"), "--to", &december],
        )
        .await;
        assert_eq!(
            column(&rows, "state"),
            ["succeeded", "failed", "pending", "reversed"]
        );
        let totals = ann
            .get(&format!("/api/totals/agent?until={december}"))
            .await
            .body;
        let all = &totals["all"][0];
        assert_eq!(
            json!([
                sum(&rows, "counted_out"),
                all["counted"],
                all["succeeded"],
                all["open"],
                all["payments"]
            ]),
            json!(["140 KES", "140 KES", "100 KES", "40 KES", 2])
        );
        let mut browser = bed.first_person("ann").await;
        browser
            .open("/console")
            .await
            .says(&format!("Dec {year}: 140 KES"));
    }
}

#[tokio::test]
async fn a_period_is_found_by_ids_alone_on_the_system_clock() {
    let mut bed = Bed::new();
    bed.spawn(&[]).await;
    let paid = bed.mandated("agent").await.pay("a", 100, 1).await;
    let ann = bed.person("ann");
    let day = export(&bed, &ann, &[]).await[0]["time"][..10]
        .parse::<jiff::civil::Date>()
        .unwrap();
    let [before, day, after] =
        [day.yesterday().unwrap(), day, day.tomorrow().unwrap()].map(|day| day.to_string());
    assert_eq!(
        column(
            &export(&bed, &ann, &["--from", &day, "--to", &day]).await,
            "id"
        ),
        [paid.id()]
    );
    for period in [["--to", &before], ["--from", &after]] {
        assert!(export(&bed, &ann, &period).await.is_empty());
    }
}

#[tokio::test]
async fn text_stays_text_masking_follows_the_reader_and_each_export_is_audited() {
    let bed = Bed::with(add_routes).await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let formula = "=HYPERLINK(0712345678)";
    let arguments =
        json!({ "amount": 100, "to": phone(1), "note": "pending", "idempotency_key": formula });
    agent.call("bank_pay", arguments).await;
    call_back(&bed, "daraja", paid_out("R1", 100, "0012E45")).await;
    agent.pay_noting("open", 40, 2, "pending").await;

    let rows = export(&bed, &ann, &[]).await;
    assert_eq!(
        column(&rows, "payee"),
        ["'+254•••001", &format!("'{}", phone(2))]
    );
    assert_eq!(
        [
            "key",
            "reference",
            "receipt",
            "fee",
            "registered_name",
            "direction"
        ]
        .map(|name| &rows[0][name]),
        [
            &format!("'{formula}"),
            "R1",
            "0012E45",
            "22.4",
            "M••• M•••",
            "out"
        ]
    );
    let auditor = bed.holder_of("auditor", "compliance:read");
    let masked = format!("{:?}", export(&bed, &auditor, &[]).await);
    assert!(
        !masked.contains("71200000") && !masked.contains("0712345678") && !masked.contains("M•"),
        "{masked}"
    );

    bed.lango_as(&ann, &["payments", "export", "--out", "by-command.XLSX"])
        .await
        .ok();
    let request = ann
        .http
        .get(format!("{}/api/exports/xlsx", ann.base))
        .bearer_auth(&ann.token);
    bed.write(
        "by-api.xlsx",
        request.send().await.unwrap().bytes().await.unwrap(),
    );
    for name in ["by-command.XLSX", "by-api.xlsx"] {
        let mut workbook: Xlsx<_> = open_workbook(bed.dir().join(name)).unwrap();
        let sheet = workbook.worksheet_range("Payments").unwrap();
        let lines: Vec<_> = sheet.rows().collect();
        let cells: BTreeMap<_, _> = lines[0].iter().map(Data::to_string).zip(lines[1]).collect();
        assert_eq!(
            (
                lines.len(),
                ["key", "receipt", "amount", "fee"].map(|name| cells[name].clone())
            ),
            (
                3,
                [
                    Data::String(formula.into()),
                    Data::String("0012E45".into()),
                    Data::Float(100.0),
                    Data::Float(22.4)
                ]
            )
        );
        // Noon on 1 June 2026.
        assert!(matches!(cells["time"], Data::DateTime(time) if time.as_f64() == 46_174.5));
    }

    let misspelt = [
        "payments",
        "export",
        "--upstream",
        "bnak",
        "--out",
        "none.csv",
    ];
    bed.lango_as(&ann, &misspelt)
        .await
        .fails_with("did you mean `bank`");
    assert!(!bed.dir().join("none.csv").exists());
    let mut browser = bed.first_person("ann").await;
    browser
        .open("/console/payments?search=0712000001&state=succeeded")
        .await;
    let download = browser
        .submit(&[("action", "export"), ("format", "csv")])
        .await;
    assert_eq!(download.says("0012E45").html.lines().count(), 2);
    let records = bed.events("exported").await;
    let by: Vec<&Value> = records
        .iter()
        .map(|record| &record["body"]["actor"])
        .collect();
    assert_eq!(by, ["ann", "auditor", "ann", "ann", "ann"]);
    assert_eq!(
        [
            &records[4]["body"]["detail"],
            &records[4]["personal"]["detail"]
        ],
        [
            &json!({ "format": "csv", "state": "succeeded" }),
            &json!({ "search": "0712000001" })
        ]
    );
}

#[tokio::test]
async fn totals_and_the_overview_hide_nobodys_spending() {
    let bed = Bed::started().await;
    for number in 1..=7 {
        let agent = bed.agent(&format!("agent-{number}"));
        agent.pay("a", number * 10, number as usize % 2).await;
    }
    let collect = json!({ "amount": 5, "to": phone(1), "idempotency_key": "test-key-in" });
    bed.agent("agent-1").call("bank_collect", collect).await;
    let ann = bed.person("ann");
    let totals = bed
        .lango_as(&ann, &["payments", "totals", "--by", "payee", "--json"])
        .await
        .json();
    let group = |sums: &Value| json!([sums["name"], sums["direction"], sums["counted"]]);
    assert_eq!(
        Value::from_iter(totals["groups"].as_array().unwrap().iter().map(group)),
        json!([
            ["+254•••001", "out", "160 KES"],
            ["+254•••000", "out", "120 KES"],
            ["+254•••001", "in", "5 KES"]
        ])
    );
    let printed = bed
        .lango_as(&ann, &["payments", "totals", "--by", "upstream"])
        .await
        .ok();
    assert!(
        printed.contains("280 KES") && printed.contains("5 KES in"),
        "{printed}"
    );

    let mut browser = bed.first_person("ann").await;
    browser
        .open("/console/totals")
        .await
        .says("from 2026-06-01 to 2026-06-30")
        .says("agent=agent-7");
    browser
        .open("/console")
        .await
        .says("2 others")
        .says("30 KES")
        .says("1 Jun: 280 KES");
    bed.advance(13 * 3600).await;
    browser.open("/console").await;
    if browser.page.asks_to_sign_in() {
        browser.sign_in("ann", crate::harness::PASSWORD, "").await;
    }
    browser.page.says("1 Jun: 280 KES; 2 Jun: 0 KES");
}

#[tokio::test]
async fn a_long_export_has_every_payment_once() {
    let bed = Bed::with(|bed| {
        bed.setup.daily_limit = "900,000 KES";
        bed.edit_profile(&[(
            "\"max_payments_per_minute\": 60",
            "\"max_payments_per_minute\": 999",
        )]);
    })
    .await;
    let (agent, mut keys) = (bed.mandated("agent").await, Vec::new());
    for number in 0..260 {
        agent.pay(&number.to_string(), 10, number).await;
        keys.push(format!("test-key-{number}"));
    }
    let ann = bed.person("ann");
    assert_eq!(
        column(&export(&bed, &ann, &["--from", "2026-06-01"]).await, "key"),
        keys
    );
    let oldest = ann.get("/api/payments?upstream=bank&limit=259").await.body;
    assert_eq!(
        json!([oldest[258]["key"], oldest[259]]),
        json!(["test-key-1", null])
    );
}
