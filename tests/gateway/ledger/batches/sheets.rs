//! Batches from sheets, as spreadsheets save them and people type them.

use super::{bed_with, column, rows, upload};
use crate::harness::phone;

fn workbook() -> Vec<u8> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "June payroll").unwrap();
    sheet.write_row(2, 1, ["Phone number", "Net pay"]).unwrap();
    sheet
        .write_row(3, 1, [712_000_001.0, 1_500.500_000_000_000_2])
        .unwrap();
    sheet.write_row(4, 1, [254_712_000_002.0, 20.0]).unwrap();
    workbook.save_to_buffer().unwrap()
}

#[tokio::test]
async fn every_usual_way_to_save_a_sheet_gives_the_same_payments() {
    let bed = bed_with(|_| {}).await;
    let (ann, bob) = (bed.person("ann"), bed.person("bob"));
    let sheets = [
        "payee,amount\n0712000001,1500.50\n0712000002,20",
        "\u{feff}Payroll, June\r\n,,\r\nName,PHONE,Amount (KES)\r\n\"Doe, J\",'0712 000 001,\"1,500.50\"\r\n\r\nRoe,=\"0712000002\",20.00\r\nTotal,,\"1,520.50\"\r\n",
        "sep=;\nMobile No.;Gross;Net pay;Currency\n712000001;2000;1.500,5;kes\n+254712000002;30;20,00;\n",
        "amount\tpayee\t\nKES 1,500.50\t0712000001\t\n20 kes\t0712000002\t\n",
    ];
    let sheets = sheets.iter().map(|text| text.as_bytes().to_vec());
    for (key, sheet) in sheets.chain([workbook()]).enumerate() {
        let held = upload(&ann, &key.to_string(), sheet).await;
        let rows = rows(&bob, held.id()).await;
        assert_eq!(column(&rows, "payee"), [phone(1), phone(2)], "{key}");
        assert_eq!(column(&rows, "amount"), ["1,500.50 KES", "20 KES"], "{key}");
    }

    bed.write("pay.xlsx", workbook());
    let held = bed
        .lango_as(&ann, &["batches", "create", "pay.xlsx", "--json"])
        .await
        .json();
    let id = held["id"].as_str().unwrap();
    bed.lango_as(&bob, &["batches", "strike", id, "5"])
        .await
        .ok();
    let shown = bed.lango_as(&bob, &["batches", "show", id]).await.ok();
    assert!(
        shown.contains(&phone(1)) && shown.contains("1 held, 1 struck"),
        "{shown}"
    );
    assert!(
        bed.lango_as(&bob, &["batches", "list"])
            .await
            .ok()
            .contains(id)
    );
}

#[tokio::test]
async fn a_sheet_that_could_be_misread_is_refused_by_row_and_cause() {
    let bed = bed_with(|_| {}).await;
    let too_long = format!("payee,amount\n{}", "0712000001,5\n".repeat(10_001));
    for (sheet, cause) in [
        ("payee,amount\n0712000001,1.23E+04", "may have been rounded"),
        ("0712000001,5", "no row has the headings"),
        ("account,amount\n0712000001,5", "no row has the headings"),
        ("payee,amount\n", "row 1: no payment stands"),
        (
            "phone,mobile,amount\n0712000001,0712000002,5",
            "could be the payee",
        ),
        (
            "payee,amount,net pay\n0712000001,5,4",
            "could be the amount",
        ),
        (
            "0712000001,5\npayee,amount\n0712000002,5",
            "row 1: this row has a payee",
        ),
        (
            "payee,amount,name\n0712000001,1,500\n0712000002,5,Roe",
            "Row 2: \"1,500\" may be one amount",
        ),
        (
            "payee,amount,reference\n0712000001,1,500\n0712000002,42,000",
            "Row 2: \"1,500\" may be one amount",
        ),
        ("payee;amount\n0712000001;12,345", "could mark decimals"),
        (
            "payee,amount\n0712000001,1500,50",
            "Row 2: It has more cells",
        ),
        (
            "payee,amount\n0712000001,1.500",
            "Row 2: The amount is not valid",
        ),
        (
            "payee,amount\n0712000001,-5\n0712000002,\n,5",
            "Row 3: It has no amount",
        ),
        (
            "payee,amount\n2.54712E+11,5",
            "Row 2: The payee is not valid: the spreadsheet rounded",
        ),
        (
            "payee,amount (KES)\n0712000001,5 USD",
            "Row 2: It names two different currencies",
        ),
        (
            "payee,amount\n0712000001,5\nTotal,6",
            "Row 3: The rows above add up to 5 KES",
        ),
        (
            "payee,amount,name\n0712000001,5,\"Doe\n0712000002,5,Roe",
            "row 2: a quotation mark",
        ),
        (
            "payee,amount,name\n0712000001,5,\"Doe\n0712000002,5,\"Roe",
            "Row 2: A quotation mark",
        ),
        (&too_long, "row 10002: a batch has 10000 rows at most"),
    ] {
        let refused = upload(&bed.person("ann"), "a", sheet.to_owned()).await;
        let message = refused.body["error_description"]
            .as_str()
            .unwrap_or_default();
        assert!(message.contains(cause), "{cause}: {}", refused.body);
    }
    assert_eq!(bed.spent("daily").await, "0 KES");
}
