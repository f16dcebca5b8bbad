//! Files that people edit: faults name their file, line and cause, and Windows changes nothing.

use crate::harness::{Bed, MANIFEST};

const PROFILE: &str = include_str!("../../../profiles/en-KE.json");
const RULE: &str = "package lango.rules.mine\n\nblock contains {\"code\": \"MINE\", \"message\": \"m\"} if {\n\tinput.payment\n}\n";
const PAYEES: &str = "{\n  \"blocked_payees\": [\n    \"0712000001\"\n  ]\n}\n";
const CONFIG: &str = r#"listen = "127.0.0.1:8402"
profile = "profile.json"
policies = "policies"

[upstreams.bank]
manifest = "bank.toml"
command = ["bank"]
env = { KEY = "SECRET-VALUE" }

[[budgets]]
name = "daily"
per = "agent"
window = "day"
limit = "50,000 KES"
"#;
const FILES: [(&str, &str); 5] = [
    ("lango.toml", CONFIG),
    ("bank.toml", MANIFEST),
    ("profile.json", PROFILE),
    ("policies/mine.rego", RULE),
    ("policies/payees.json", PAYEES),
];

fn with_files() -> Bed {
    let bed = Bed::new();
    FILES
        .iter()
        .for_each(|(name, text)| _ = bed.write(name, text));
    bed
}

/// Each case edits one file, and gives the line and the words expected in the complaint.
async fn assert_refused(file: &str, cases: &[(&str, &str, usize, &str)]) {
    let bed = with_files();
    let (_, text) = FILES.iter().find(|(name, _)| *name == file).unwrap();
    for (old, new, line, cause) in cases {
        assert!(text.contains(old), "{old}");
        bed.write(file, text.replacen(old, new, 1));
        let ran = bed.lango(&["check"]).await;
        ran.fails_with(&format!("{file}:{line}: "));
        ran.fails_with(cause);
        assert!(!ran.stderr.contains("SECRET-VALUE"));
    }
}

#[tokio::test]
async fn faults_in_the_configuration() {
    let cases = [
        ("policies =", "polices =", 3, "did you mean `policies`?"),
        ("\"policies\"", "\"nowhere\"", 3, "is not a folder"),
        ("profile.json", "en-KA", 2, "did you mean `en-KE`?"),
        ("127.0.0.1", "0.0.0.0", 1, "needs `public_url`"),
        (
            "\"policies\"",
            "\"policies\"\npublic_url = \"pay.example\"",
            4,
            "relative URL",
        ),
        (
            "\"policies\"",
            "\"policies\"\nhold_expiry = \"24\"",
            4,
            "length of time",
        ),
        ("bank.toml", "mpsea", 5, "did you mean `mpesa`?"),
        (
            "command =",
            "url = \"http://127.0.0.1:1\"\ncommand =",
            5,
            "either `command`",
        ),
        ("\"SECRET-VALUE\"", "SECRET-VALUE", 8, "must be quoted"),
        (
            "{ KEY = \"SECRET-VALUE\" }",
            "\"KEY=SECRET-VALUE\"",
            8,
            "expected a",
        ),
        ("[\"bank\"]", "\"bank --key SECRET-VALUE\"", 7, "expected a"),
        (
            "SECRET-VALUE",
            "${LANGO_TEST_UNSET}",
            5,
            "LANGO_TEST_UNSET is not set",
        ),
        ("\"day\"", "\"daily\"", 13, "did you mean `day`?"),
        ("50,000 KES", "50.000 KES", 14, "ambiguous"),
        ("50,000 KES", "50000", 14, "amount with a currency"),
        (
            "\"daily\"",
            "\"daily\"\nupstream = \"bnak\"",
            10,
            "did you mean `bank`?",
        ),
        (
            "[[budgets]]",
            "[[issuers]]\nissuer = \"http://idp.example\"\n[[budgets]]",
            10,
            "https",
        ),
        (
            "[[budgets]]",
            "[[issuers]]\nissuer = \"https://idp.example\"\nalgorithms = [\"HS256\"]\n[[budgets]]",
            10,
            "public-key",
        ),
    ];
    assert_refused("lango.toml", &cases).await;
}

#[tokio::test]
async fn faults_in_a_manifest() {
    let cases = [
        (
            "effect = \"pay\"",
            "effect = \"payout\"",
            12,
            "did you mean `pay`?",
        ),
        (
            "effect = \"pay\"",
            "effect = \"read\"",
            11,
            "only `pay` and `collect`",
        ),
        ("effect = \"pay\"\n", "", 11, "missing field `effect`"),
        (", unit = \"major\"", "", 13, "missing field `unit`"),
        ("payee = { phone = \"to\" }\n", "", 11, "needs `payee`"),
        (
            "[\"transfer\"]",
            "[\"transfers\"]",
            11,
            "did you mean `transfer`?",
        ),
        ("outcomes = [\"transfer\"]\n", "", 11, "needs `outcomes`"),
        (
            "deny =",
            "patterns = { note = \"(\" }\ndeny =",
            17,
            "unclosed group",
        ),
    ];
    assert_refused("bank.toml", &cases).await;
}

#[tokio::test]
async fn faults_in_a_profile() {
    let cases = [
        ("Africa/Nairobi", "EAT+3", 5, "IANA"),
        (
            "\"intermittent\"",
            "\"offline\"",
            11,
            "did you mean `offline_first`?",
        ),
        ("250,000 KES", "250,000 NGN", 17, "among the limits for KES"),
        (
            "\"per_payment\"",
            "\"per_payment\": \"1 KES\", \"per_payment\"",
            21,
            "duplicate key",
        ),
    ];
    assert_refused("profile.json", &cases).await;
}

#[tokio::test]
async fn rules_that_could_never_work_do_not_load() {
    let cases = [
        ("input.payment\n", "input.payment ==\n", 5, "expecting"),
        (
            "lango.rules.mine",
            "lango.rule.mine",
            3,
            "under lango.rules",
        ),
        (
            "block contains",
            "blocks contains",
            3,
            "did you mean `block`?",
        ),
        (
            "block contains",
            "deny contains",
            3,
            "nothing uses the rule `deny`",
        ),
        (
            "\nblock contains",
            "# blocks it all\nblocks contains",
            3,
            "nothing uses the rule `blocks`",
        ),
        (
            "\nblock contains",
            "default allow := false\nblock contains",
            2,
            "nothing uses the rule `allow`",
        ),
        (
            "block contains",
            "refuse :=",
            3,
            "nothing uses the rule `refuse`",
        ),
        ("block contains", "block :=", 3, "must be a set"),
        (
            "input.payment",
            "time.now_ns() > 0",
            4,
            "cannot call time.now_ns",
        ),
        (
            "input.payment",
            "rand.intn(\"a\", 2) > 0",
            4,
            "cannot call rand.intn",
        ),
        ("input.payment", "print(input)", 4, "print"),
        ("input.payment", "http.send({})", 4, "http.send"),
        (
            "input.payment",
            "no_such_function(1)",
            4,
            "no_such_function",
        ),
    ];
    assert_refused("policies/mine.rego", &cases).await;
}

#[tokio::test]
async fn payee_lists_that_would_block_nobody_do_not_load() {
    let cases = [
        (
            "blocked_payees",
            "blocked",
            2,
            "did you mean `blocked_payees`?",
        ),
        ("0712000001", "07120", 3, "not a valid phone"),
        ("0712000001", "tel:+254712000001", 3, "would match nothing"),
        ("0712000001", "paybill:400200", 3, "shortcode:"),
        ("\"0712000001\"", "\"0712000001\",", 4, "trailing comma"),
    ];
    assert_refused("policies/payees.json", &cases).await;

    for (name, content, cause) in [
        (
            "blocked.yaml",
            "- 0712000001",
            "blocked.yaml: a data file holds one mapping",
        ),
        (
            "blocked_payees.txt",
            "0712000001",
            "blocked_payees.txt: policy data is read from",
        ),
        (
            "blocklist.json",
            r#"{"blocklist": ["0712000001"]}"#,
            "blocklist.json:1: no rule reads `data.blocklist`",
        ),
    ] {
        let bed = with_files();
        bed.write(&format!("policies/{name}"), content);
        bed.lango(&["check"]).await.fails_with(cause);
    }
}

#[tokio::test]
async fn files_saved_on_windows_load_the_same() {
    let bed = with_files();
    let expected = bed.lango(&["check", "--json"]).await.json();
    let utf_8 = |text: String| text.into_bytes();
    let utf_16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for encode in [utf_8, utf_16] {
        for (name, text) in FILES {
            let text = text.replace("\"policies\"", "'.\\policies'");
            bed.write(
                name,
                encode(format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            );
        }
        assert_eq!(bed.lango(&["check", "--json"]).await.json(), expected);
    }
    std::fs::rename(
        bed.dir().join("policies/mine.rego"),
        bed.dir().join("policies/MINE.REGO"),
    )
    .unwrap();
    assert_eq!(bed.lango(&["check", "--json"]).await.json(), expected);

    bed.write("policies/payees.json", PAYEES.replace("0001", "0002"));
    assert_ne!(
        bed.lango(&["check", "--json"]).await.json()["policy"]["revision"],
        expected["policy"]["revision"]
    );
}

#[tokio::test]
async fn every_shipped_profile_and_manifest_loads() {
    let bed = with_files();
    let names = |folder: &str| {
        let files = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let files = files
            .map(|file| file.unwrap().path())
            .filter(|path| path.is_file());
        files.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned())
    };
    for (placeholder, name) in names("profiles")
        .map(|it| ("profile.json", it))
        .chain(names("upstreams").map(|it| ("bank.toml", it)))
    {
        bed.write("policies/payees.json", "{}");
        let profile = std::fs::read(format!(
            "{}/profiles/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        ));
        let profile: Option<serde_json::Value> = profile
            .ok()
            .map(|bytes| serde_json::from_slice(&bytes).unwrap());
        let currency = profile
            .as_ref()
            .map_or("KES", |profile| profile["currency"].as_str().unwrap());
        bed.write(
            "lango.toml",
            CONFIG.replace(placeholder, &name).replace("KES", currency),
        );
        assert!(bed.lango(&["check"]).await.ok().contains("valid"), "{name}");
    }
}
