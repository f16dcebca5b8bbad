use std::io::Write;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use super::*;

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<String>, String> {
    let rows = Sheet::decode("file".to_owned(), bytes.into())
        .and_then(|sheet| sheet.refusing_other_sheets().rows(5))
        .map_err(|error| error.to_string())?;
    let line = |row: &Row| format!("{} {}", row.number, row.cells.join("/"));
    Ok(rows.iter().map(line).collect())
}

#[test]
fn every_separator_gives_the_same_rows_under_their_own_numbers() {
    for separator in SEPARATORS.map(char::from) {
        let text = "\u{feff}sep=_\r\nPay, June\r\n\r\nto_sum\r\n_\r\n a _\"1,500\"\r\nb_2";
        assert_eq!(
            read(text.replace('_', &separator.to_string())).unwrap()[1..],
            ["4 to/sum", "6 a/1,500", "7 b/2"],
            "{separator:?}"
        );
    }
}

#[test]
fn a_workbook_gives_exact_numbers_and_dates() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    let time = ExcelDateTime::parse_from_str("2027-01-31 14:05:33").unwrap();
    let format = Format::new().set_num_format("dd/mm/yyyy hh:mm");
    sheet.write_with_format(1, 1, &time, &format).unwrap();
    sheet.write(1, 2, " 0712 ").unwrap();
    let numbers = [0.300_000_000_000_000_04, 254_712_345_678.0, -19.99, 1e17];
    sheet.write_row(3, 0, numbers).unwrap();
    assert_eq!(
        read(workbook.save_to_buffer().unwrap()).unwrap(),
        [
            "2 /2027-01-31 14:05:33/0712",
            "4 0.3/254712345678/-19.99/1.00000000000000E+17"
        ]
    );
    workbook.add_worksheet().write(0, 0, "more").unwrap();
    let two_sheets = workbook.save_to_buffer().unwrap();
    assert!(read(two_sheets.clone()).unwrap_err().contains("both the"));
    let first_only = Sheet::decode(String::new(), two_sheets).unwrap();
    assert_eq!(first_only.rows(5).unwrap().len(), 2);
}

#[test]
fn an_xls_file_is_read() {
    assert_eq!(
        read(*include_bytes!("sample.xls")).unwrap(),
        ["2 /payee/amount/on", "3 /0712345678/1250.5/2027-01-31"]
    );
}

#[test]
fn what_is_too_large_or_would_lose_rows_is_refused() {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    archive.start_file("xl/styles.xml", options).unwrap();
    archive.write_all(&vec![b' '; 4 * MB + 1]).unwrap();
    let compressed = archive.finish().unwrap().into_inner();
    for (bytes, cause) in [
        (compressed, "file: its unpacked contents are over 4 MB"),
        (vec![b'a'; MAX_BYTES + 1], "file: a sheet may be 32 MB"),
        ("a\n".repeat(6).into(), "file:6: there are more than 5 rows"),
        ("a,".repeat(257).into(), "file:1: there are more than 256"),
        ("a,b\nc,\"d\ne,f\n".into(), "file:2: a quotation mark"),
        ("PK\x03\x04".into(), "file: this workbook cannot be read"),
    ] {
        let error = read(bytes).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}
