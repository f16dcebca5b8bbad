//! Payee lists, as spreadsheets save them and people type them.

use serde_json::json;

use crate::harness::{Bed, MANIFEST, phone};

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}"
        .encode_utf16()
        .chain(text.encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[tokio::test]
async fn every_usual_way_to_save_a_list_gives_the_same_policy() {
    let mut bed = Bed::new();
    bed.write_config();
    let revision = async |bed: &Bed| {
        bed.lango(&["check", "--json"]).await.json()["policy"]["revision"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let as_json = bed.write(
        "policies/payees.json",
        r#"{"blocked_payees": ["0712000001", "shortcode:400200"]}"#,
    );
    let expected = revision(&bed).await;
    std::fs::remove_file(as_json).unwrap();

    let sheets = [
        "0712000001\nshortcode:400200",
        "\u{feff}Payee\r\n(0712) 000-001\r\n\r\nSHORTCODE:400200\r\n",
        "712000001\rshortcode:400200\r",
        "Blocked: as of 1 June 2026,,\n,,\nName,PAYEE,ID\n\"Doe, J\",'0712 000 001,723456789\nShop,shortcode:400200,\n,,\n",
        "sep=;\nName;Why;MSISDN\nDoe, J;\"Fraud;\nreported twice\";712000001\nShop;;shortcode:400200\n",
        "Blocked payees\nWho\tAccount\nDoe\t0712000001\nShop\tshortcode:400200\n",
        "0712000001, Doe\nshortcode:400200 , Shop\n",
        "Name,Phone,Added\nDoe,0712000001,2026-03-04\nShop,shortcode:400200,05-11-2026\n",
        "Export 20260304\nAdded,Staff ID,Mobile No.\n2026-03-04,5123456,=\"0712000001\"\n20260305,,shortcode:400200\n",
    ];
    for sheet in sheets
        .iter()
        .map(|text| text.as_bytes().to_vec())
        .chain([utf16(sheets[5])])
    {
        bed.write("policies/Blocked Payees (1).CSV", &sheet);
        assert_eq!(
            revision(&bed).await,
            expected,
            "{}",
            String::from_utf8_lossy(&sheet)
        );
    }
    bed.start().await;
    assert_eq!(
        bed.agent("agent").pay("a", 10, 1).await.codes(),
        ["PAYEE_BLOCKED"]
    );
}

#[tokio::test]
async fn a_list_that_would_lose_a_payee_does_not_load() {
    let bed = Bed::new();
    bed.write_config();
    for (sheet, cause) in [
        (
            "payee\n0712000001\n\n2.54712E+11\n",
            "csv:4: the spreadsheet rounded",
        ),
        (
            "071200001\n0712000002\n",
            "csv:1: \"071200001\" is not a valid phone",
        ),
        ("shortcod:400200\n0712000002\n", "csv:1: no manifest pays"),
        ("O712OOOOO1\n0712000002\n", "csv:1: "),
        (
            "name,payee\nDoe,0712000001\nRoe,\n",
            "csv:3: this row has no payee",
        ),
        ("\r\n,,\r\n", "it is empty"),
        ("0712000001,0712000002\n", "more than one column"),
        (
            "payee,why\n0712000001,\"fraud\n0712000002,theft\n",
            "csv:2: a quotation mark",
        ),
        ("Doe,071200001\nRoe,071200002\n", "csv:1: "),
        ("Doe 0712000001\nRoe 0712000002\n", "csv:1: "),
        ("0712 000 001 (Doe)\n0712000002\n", "csv:1: "),
        ("Till 400200\n0712000002\n", "csv:1: "),
        (
            "payee\n0712000001\n0712000002; 0712000003\n",
            "csv:3: more than one",
        ),
        ("payee\n0712000001, 0712000002\n", "csv:2: more than one"),
        (
            "Name,Phone,Other phone\nDoe,0712000001,\nRoe,0712000002,0712000003\n",
            "csv:3: more than one",
        ),
        ("Doe,071200001\n", "csv:1: "),
        ("0712000001\nJohn Doe\n", "csv:2: "),
        ("John Doe\n0712000001\n", "csv:1: this row has no payee"),
        (
            "Added,Paybill,Name\n2026-03-04,400200,Duka\n",
            "csv:2: \"400200\" is not a valid phone number; if it is an",
        ),
        (
            "Reported by,Merchant\n0722000111,400200\n",
            "csv:1: this row has no payee, and no column is headed",
        ),
        ("0722000111,400200\n", "csv:1: more than one column"),
        (
            "Phone,Till no\n0722000111,5123456\n",
            "csv:2: more than one column",
        ),
        (
            "Till\n5123456\nPhone\n0712000001\n",
            "csv:2: \"5123456\" is ambiguous",
        ),
        ("payee\n2026-03-04\n", "csv:2: \"2026-03-04\" is ambiguous"),
        (
            "Name,Phone\nJohn,2.55E+11\n",
            "csv:2: the spreadsheet rounded",
        ),
        (
            "Name;Phone\nJohn;2,55E+11\n",
            "csv:2: the spreadsheet rounded",
        ),
        (
            "Name,Phone\nJohn,254712000000\n",
            "csv:2: the spreadsheet rounded",
        ),
        (
            "payee\nshortcode:4.002E+11\n",
            "csv:2: the spreadsheet rounded",
        ),
        ("Name\nJohn Doe\nJane Roe\n", "csv:1: this row has no payee"),
        (
            "Name,Phone\nJohn Doe,unknown\n",
            "csv:2: \"unknown\" is not a valid phone",
        ),
        ("Name,Phone\n", "csv:1: no payee stands below this heading"),
        (
            "payee\nshortcode:400200 Duka\n",
            "csv:2: \"shortcode:400200 Duka\" is more than one account's number",
        ),
        (
            "payee\nshortcode:400200/*\n",
            "csv:2: \"shortcode:400200/*\" is more than",
        ),
    ] {
        bed.write("policies/blocked_payees.csv", sheet);
        bed.lango(&["check"]).await.fails_with(cause);
    }
    bed.write("policies/blocked_payees.csv", "payee\n");
    bed.write("policies/blocklist.csv", "0712000001\n");
    bed.lango(&["check"])
        .await
        .fails_with("must start with blocked_payees or allowed_payees");
}

#[tokio::test]
async fn a_bare_till_is_refused_wherever_a_payee_is_typed() {
    let is_explained =
        |text: &str| text.contains("+2545123456") && text.contains("shortcode:5123456");
    let mut bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    let payment = json!({ "amount": 5, "currency": "KES", "payee": "5123456", "idempotency_key": "to-a-till" });
    let paid = agent.call("lango_pay", payment).await;
    assert!(
        paid.codes() == ["INVALID_PAYEE"] && is_explained(paid.text()),
        "{}",
        paid.body
    );
    let terms = json!({ "agent": "agent", "total": "50 KES", "per_call": "5 KES", "expires": "1d", "payees": ["5123456"] });
    let granted = bed.person("treasurer").post("/api/mandates", terms).await;
    assert!(is_explained(&granted.body.to_string()), "{}", granted.body);
    assert_eq!(bed.bank.executions(), 0);
    bed.stop().await;

    bed.write("policies/payees.json", r#"{"blocked_payees": ["5123456"]}"#);
    assert!(is_explained(&bed.lango(&["check"]).await.stderr));
    bed.write(
        "policies/payees.json",
        r#"{"blocked_payees": ["+2545123456", "shortcode:5123456"]}"#,
    );
    bed.lango(&["check"]).await.ok();
    bed.setup.tables =
        "[[budgets]]\nname = \"till\"\nper = \"agent\"\nwindow = \"day\"\nlimit = \"5 KES\"\npayee = \"5123456\""
            .to_owned();
    bed.write_config();
    assert!(is_explained(&bed.lango(&["check"]).await.stderr));
}

#[tokio::test]
async fn a_list_that_would_not_be_read_is_refused_by_name() {
    let bed = Bed::new();
    let config = bed.write_config();
    for (name, cause) in [
        ("policies/blocklist.txt", "policy data is read from"),
        (
            "policies/sanctions.xls",
            "a sheet's name must start with blocked_payees",
        ),
        ("policies/lists/blocked", "policy data is read from"),
        ("policies/blocked_payees.csv.txt", "remove `.txt`"),
        (
            "policies/blocked.tsv",
            "a sheet's name must start with blocked_payees",
        ),
        (
            "Blocked payees.csv",
            "rules and lists are read only from the folder",
        ),
        (
            "payees.json",
            "rules and lists are read only from the folder",
        ),
    ] {
        let path = bed.write(name, phone(1));
        bed.lango(&["check"])
            .await
            .fails_with(&format!("{name}: {cause}"));
        std::fs::remove_file(path).unwrap();
    }
    for (list, cause) in [
        (
            r#"{"blocked_payees": [""]}"#,
            "every entry of this list is blank",
        ),
        // The shipped rules have each of these words, and read none of them under `data`.
        (
            r#"{"blocked": ["0712000001"]}"#,
            "no rule reads `data.blocked`",
        ),
        (r#"{"payee": ["0712000001"]}"#, "no rule reads `data.payee`"),
    ] {
        let path = bed.write("policies/lists.json", list);
        bed.lango(&["check"])
            .await
            .fails_with(&format!("lists.json:1: {cause}"));
        std::fs::remove_file(path).unwrap();
    }

    bed.write(
        "policies/blocked_payees.tsv",
        "Name\tPhone\nDoe\t0712000001\n",
    );
    for name in ["README.md", "blocked_payees.tsv~", "old.rego.disabled"] {
        bed.write(&format!("policies/{name}"), "not read");
    }
    assert_eq!(
        bed.lango(&["check", "--json"]).await.json()["payee_lists"],
        json!({ "blocked_payees": 1 })
    );
    bed.write(
        "lango.toml",
        std::fs::read_to_string(config)
            .unwrap()
            .replace("policies = \"policies\"\n", ""),
    );
    bed.lango(&["check"])
        .await
        .fails_with("policies: this folder is not read; add `policies = \"policies\"`");
}

#[tokio::test]
async fn a_local_spelling_blocks_in_every_country_and_allows_only_at_home() {
    let lists = json!({
        "blocked_payees": ["0772 999 888", "+254772999777"],
        "allowed_payees": ["+256772999888", "+256772999777", "0772 999 666"],
    });
    let bed = Bed::with(|bed| _ = bed.write("policies/payees.json", lists.to_string())).await;
    let agent = bed.mandated("agent").await;
    for (to, codes) in [
        ("+256772999888", vec!["PAYEE_BLOCKED"]),
        ("+256772999666", vec!["PAYEE_NOT_ALLOWED"]),
        ("+256772999777", vec![]),
    ] {
        assert_eq!(
            agent
                .pay_with(&to[1..], json!({ "amount": 5, "to": to }))
                .await
                .codes(),
            codes,
            "{to}"
        );
    }
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_block_ignores_punctuation() {
    let bed = Bed::with(|bed| {
        bed.write(
            "bank.toml",
            MANIFEST.replace("phone = \"to\"", "account = \"shortcode:888880/{to}\""),
        );
        bed.write(
            "policies/blocked_payees.csv",
            "shortcode:888880/ACC-17\nshortcode:888880/INV9\n",
        );
    })
    .await;
    let agent = bed.mandated("agent").await;
    for (key, to) in ["ACC17", "acc/17", "A.C.C_17", "INV-9", "#inv 9"]
        .into_iter()
        .enumerate()
    {
        let reply = agent
            .pay_with(&key.to_string(), json!({ "amount": 5, "to": to }))
            .await;
        assert_eq!(reply.codes(), ["PAYEE_BLOCKED"], "{to}");
    }
    assert_eq!(
        agent
            .pay_with("other", json!({ "amount": 5, "to": "ACC-170" }))
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_phone_in_a_range_newer_than_the_table_can_be_paid_and_blocked() {
    let bed = Bed::with(|bed| {
        _ = bed.write(
            "policies/blocked_payees.csv",
            "Name,Phone\nJuma,0180 123 456\n",
        )
    })
    .await;
    let agent = bed.mandated("agent").await;
    let pay = async |to: &str| {
        agent
            .pay_with(to, serde_json::json!({ "amount": 10, "to": to }))
            .await
    };
    for to in ["0146123456", "+254135123456"] {
        assert_eq!(pay(to).await.state(), "succeeded", "{to}");
    }
    for to in ["0180123456", "180123456", "254180123456"] {
        assert_eq!(pay(to).await.codes(), ["PAYEE_BLOCKED"], "{to}");
    }
    assert_eq!(pay("014612345").await.codes(), ["INVALID_PAYEE"]);
    assert_eq!(pay("254146123456").await.codes(), ["POSSIBLE_DUPLICATE"]);
    assert_eq!(bed.bank.executions(), 2);

    bed.write("policies/blocked_payees.csv", "Account\n180123456\n");
    bed.lango(&["check"])
        .await
        .fails_with("if it is a phone, write +254180123456");
}
