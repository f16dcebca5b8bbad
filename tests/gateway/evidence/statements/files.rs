//! A statement gives one result however it was saved, or is refused by row and cause.

use jiff::SignedDuration;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use serde_json::json;

use super::{Account, HEADINGS, bed_with, import, send, upload};
use crate::harness::Bed;

/// A payment with its fee on the 1st, and a withdrawal on the 14th.
async fn sample(bed: &Bed) -> String {
    let mut account = Account::default();
    account.pay(
        "TF1",
        &send(bed, &bed.mandated("agent").await, "a", 1250, 1).await,
    );
    account.charge(1527);
    account.withdraw(
        "TF2",
        bed.clock.now() + SignedDuration::from_hours(13 * 24),
        70,
        2,
    );
    account.csv()
}

/// With real numbers and dates in its cells.
fn workbook(csv: &str) -> Vec<u8> {
    let mut workbook = Workbook::new();
    let (sheet, format) = (
        workbook.add_worksheet(),
        Format::new().set_num_format("dd/mm/yyyy hh:mm"),
    );
    for (row, line) in (0..).zip(csv.lines()) {
        for (column, cell) in (0..).zip(line.split(',')) {
            if let Ok(time) = jiff::civil::DateTime::strptime("%d-%m-%Y %H:%M:%S", cell) {
                let time = ExcelDateTime::parse_from_str(&time.to_string()).unwrap();
                sheet
                    .write_with_format(row, column, &time, &format)
                    .unwrap();
            } else if let Ok(number) = cell.parse::<f64>() {
                sheet.write(row, column, number).unwrap();
            } else {
                sheet.write(row, column, cell).unwrap();
            }
        }
    }
    workbook.save_to_buffer().unwrap()
}

#[tokio::test]
async fn a_statement_gives_the_same_report_however_it_was_saved() {
    let bed = bed_with(None).await;
    let csv = sample(&bed).await;
    let clean = import(&bed, csv.clone()).await;
    assert_eq!(
        clean.counts(),
        json!({ "proposed": 1, "fees": 1, "outside": 1 })
    );
    let (title, rows) = csv.split_once(HEADINGS).unwrap();
    let oldest_first = Vec::from_iter(rows.lines().rev()).join("\n");
    let serials = rows
        .replace("01-06-2026 12:00:02", "46174.500023")
        .replace("14-06-2026 12:00:00", "46187.5");
    let variants: [Vec<u8>; 13] = [
        format!("\u{feff}{}", csv.replace('\n', "\r\n\r\n")).into(),
        csv.replace(',', ";").into(),
        csv.replace(',', "\t").to_uppercase().into(),
        csv.replace(",-1250.00", ",\"1,250.00\"").into(),
        csv.replace("-06-2026", "/06/2026").into(),
        csv.replace("-06-2026", ".06.2026").into(),
        csv.replace("-06-2026", " Jun 2026").into(),
        csv.replace("01-06-2026", "2026-06-01")
            .replace("14-06-2026", "2026-06-14")
            .into(),
        format!("{title}{HEADINGS}{serials}").into(),
        format!("{HEADINGS}\n{oldest_first}").into(),
        format!("{csv}{HEADINGS}\nTotal,,,,,0.00,1335.27\nPrinted by ann").into(),
        workbook(&csv),
        include_bytes!("../../fixtures/statement.xls").into(),
    ];
    for (number, variant) in variants.into_iter().enumerate() {
        let imported = import(&bed, variant).await;
        for field in ["sections", "total", "balances"] {
            assert_eq!(
                imported.report[field], clean.report[field],
                "variant {number}"
            );
        }
        assert_eq!(
            imported.each("outside", "at").await,
            ["2026-06-14T09:00:00Z"],
            "variant {number}"
        );
    }
}

#[tokio::test]
async fn an_unreadable_statement_is_refused_by_row_and_cause_and_changes_nothing() {
    let bed = bed_with(None).await;
    let (csv, ann) = (sample(&bed).await, bed.person("ann"));
    let either_way = csv
        .replace("14-06-2026", "02/06/2026")
        .replace("01-06-2026", "01/06/2026");
    for (file, cause) in [
        (
            csv.replace("-70.00", "seventy"),
            "row 8: Withdrawn: \"seventy\" is not an amount",
        ),
        (
            csv.replace("-70.00", "\"-70,00\""),
            "row 8: Withdrawn: \"70,00\" is ambiguous",
        ),
        (
            csv.replace("-70.00", "-70.001"),
            "row 8: Withdrawn: KES amounts have at most 2",
        ),
        (
            csv.replace(",-70.00", "5,-70.00"),
            "row 8: the row has both money in and money out",
        ),
        (csv.replace("-70.00", ""), "row 8: the row has no amount"),
        (csv.replace("TF2", ""), "row 8: Receipt No.: it is empty"),
        (
            csv.replace("TF2", "1.23457E+11"),
            "row 8: Receipt No.: a spreadsheet has rounded",
        ),
        (
            csv.replacen("Completed", "Done", 1),
            "row 8: Transaction Status: \"Done\" is not one of",
        ),
        (
            csv.replace("14-06-2026", "31-06-2026"),
            "row 8: Completion Time: \"31-06-2026 12:00:00\" is not a time",
        ),
        (
            csv.replace("14-06-2026", "14-06-26"),
            "row 8: Completion Time",
        ),
        (
            csv.replace("14-06-2026", "14/06/2026"),
            "row 9: Completion Time: \"01-06-2026 12:00:02\" is not written like",
        ),
        (
            either_way,
            "row 8: the day and the month could be either way round",
        ),
        (
            csv.replace("Withdrawn", "Out"),
            "row 7: no layout fits this file; the nearest, mpesa, needs the headings \"Withdrawn\"",
        ),
        (
            csv.replace("Balance Confirmed", "Balance"),
            "row 7: two columns are headed",
        ),
        (
            csv.replace("10000000.00", "lots"),
            "row 6: \"lots\" is not an amount",
        ),
        (csv.replace("-70.00", "70 USD"), "row 8: Withdrawn"),
        (HEADINGS.to_owned(), "no rows below the headings"),
        (
            "a,b\n1,2".to_owned(),
            "no row has the headings of a known layout (mpesa, paystack)",
        ),
        ("%PDF-1.7".to_owned(), "a PDF cannot be read"),
    ] {
        let refusal = upload(&ann, file).await;
        let message = refusal.body["error_description"]
            .as_str()
            .unwrap_or_default();
        assert!(
            refusal.status == 400 && message.contains(cause),
            "{cause}: {refusal:?}"
        );
    }
    bed.write("june.csv", &csv);
    let misspelt = ["statements", "import", "june.csv", "--upstream", "bnak"];
    bed.lango_as(&ann, &misspelt)
        .await
        .fails_with("there is no upstream \"bnak\"");
    assert_eq!(ann.get("/api/statements").await.body, json!([]));
    assert!(bed.events("statement_imported").await.is_empty());
}
