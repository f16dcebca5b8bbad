//! Payee lists in CSV, as spreadsheets save them and people type them.

use crate::harness::Bed;

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn every_usual_way_to_save_a_list_gives_the_same_policy() {
    let mut bed = Bed::new();
    bed.write_config();
    let revision = async |bed: &Bed| {
        bed.lango(&["check", "--json"]).await.json()["policy"]["revision"].as_str().unwrap().to_owned()
    };
    let as_json = bed.write("policies/payees.json", r#"{"blocked_payees": ["+254712000001", "shortcode:400200"]}"#);
    let expected = revision(&bed).await;
    std::fs::remove_file(as_json).unwrap();

    let sheets = [
        "0712000001\nshortcode:400200",
        "\u{feff}Payee\r\n+254712000001\r\n\r\nSHORTCODE:400200\r\n",
        "712000001\rshortcode:400200\r",
        "Blocked: as of 1 June 2026,,\n,,\nName,PAYEE,ID\n\"Doe, J\",'0712 000 001,723456789\nShop,shortcode:400200,\n,,\n",
        "sep=;\nName;Why;MSISDN\nDoe, J;\"Fraud;\nreported twice\";254712000001\nShop;;shortcode:400200\n",
        "Blocked payees\nWho\tAccount\nDoe\t0712000001\nShop\tshortcode:400200\n",
        "0712000001, Doe\nshortcode:400200 , Shop\n",
    ];
    for sheet in sheets.iter().map(|text| text.as_bytes().to_vec()).chain([utf16(sheets[5])]) {
        bed.write("policies/Blocked Payees (1).CSV", &sheet);
        assert_eq!(revision(&bed).await, expected, "{}", String::from_utf8_lossy(&sheet));
    }
    bed.start().await;
    assert_eq!(bed.agent("agent").pay("a", 10, 1).await.codes(), ["PAYEE_BLOCKED"]);
}

#[tokio::test]
async fn a_list_that_would_lose_a_payee_does_not_load() {
    let bed = Bed::new();
    bed.write_config();
    for (sheet, cause) in [
        ("payee\n0712000001\n\n2.54712E+11\n", "csv:4: the spreadsheet rounded"),
        ("071200001\n0712000002\n", "csv:1: \"071200001\" is not a valid phone"),
        ("shortcod:400200\n0712000002\n", "csv:1: no manifest pays"),
        ("O712OOOOO1\n0712000002\n", "csv:1: "),
        ("name,payee\nDoe,0712000001\nRoe,\n", "csv:3: this row has no payee"),
        ("\r\n,,\r\n", "it is empty"),
        ("0712000001,0712000002\n", "more than one column"),
        ("payee,why\n0712000001,\"fraud\n0712000002,theft\n", "csv:2: a quotation mark"),
        ("Doe,071200001\nRoe,071200002\n", "csv:1: "),
        ("Doe 0712000001\nRoe 0712000002\n", "csv:1: "),
        ("0712 000 001 (Doe)\n0712000002\n", "csv:1: "),
        ("Till 400200\n0712000002\n", "csv:1: "),
        ("payee\n0712000001\n0712000002; 0712000003\n", "csv:3: more than one"),
        ("payee\n0712000001, 0712000002\n", "csv:2: more than one"),
        ("Name,Phone,Other phone\nDoe,0712000001,\nRoe,0712000002,0712000003\n", "csv:3: more than one"),
        ("Doe,071200001\n", "csv:1: "),
        ("0712000001\nJohn Doe\n", "csv:2: "),
    ] {
        bed.write("policies/blocked_payees.csv", sheet);
        bed.lango(&["check"]).await.fails_with(cause);
    }
    bed.write("policies/blocked_payees.csv", "payee\n");
    bed.write("policies/blocklist.csv", "0712000001\n");
    bed.lango(&["check"]).await.fails_with("must start with blocked_payees or allowed_payees");
}
