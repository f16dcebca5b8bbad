//! An export verifies far from its gateway, shows any tampering, and is safe to open in a spreadsheet.

use std::collections::HashMap;

use regex::Regex;
use serde_json::{Value, json};

use crate::evidence::audit::{with_erased_history, with_history};
use crate::evidence::oscal_faults::{chain_hash, digest_of};
use crate::harness::{Bed, Ran, Store, lango, phone};

/// Verifies `export` in a folder that holds nothing else.
async fn verify_offline(export: impl AsRef<[u8]>, key: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("log.jsonl"), export).unwrap();
    lango(
        folder.path(),
        &[
            "audit",
            "verify",
            "log.jsonl",
            "--public-key",
            key,
            "--json",
        ],
        &[],
    )
    .await
}

async fn export_and_key(bed: &Bed) -> (String, String) {
    (
        bed.lango(&["audit", "export"]).await.ok(),
        bed.lango(&["audit", "key"]).await.ok(),
    )
}

#[tokio::test]
async fn an_export_verifies_with_only_the_public_key_however_it_was_saved() {
    let bed = with_erased_history().await;
    let (export, key) = export_and_key(&bed).await;
    let key_file = bed.write(
        "key.txt",
        format!("\u{feff}{}\r\n", key.trim().to_uppercase()),
    );
    let from_windows = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    for (saved, key) in [
        (export.trim_end(), key.as_str()),
        (&from_windows, key_file.to_str().unwrap()),
    ] {
        let report = verify_offline(saved, key).await.json();
        assert_eq!(
            [
                &report["records"],
                &report["signed_through"],
                &report["erased"]
            ],
            [10, 10, 5]
        );
    }

    let utf16: Vec<u8> = from_windows
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    verify_offline(utf16, &key)
        .await
        .fails_with("save it as UTF-8");
    verify_offline(&export, "abc")
        .await
        .fails_with("64 hex digits");
    let (_, other_key) = export_and_key(&with_history().await).await;
    verify_offline(&export, &other_key)
        .await
        .fails_with("not signed by the audit key");
}

#[tokio::test]
async fn tampering_with_an_export_is_named_by_its_first_bad_record() {
    let (export, key) = export_and_key(&with_history().await).await;
    let lines: Vec<&str> = export.lines().collect();
    let last: Value = serde_json::from_str(lines[8]).unwrap();
    let signed = |line: &str| {
        format!(
            "{},\"checkpoint\":{}}}",
            line.strip_suffix('}').unwrap(),
            last["checkpoint"]
        )
    };
    let forged = |seq: i64, previous: &Value| {
        let digest = digest_of(&["{}"]);
        let hash = chain_hash(previous.as_str().unwrap(), seq, "{}", &digest);
        json!({ "seq": seq, "body": {}, "personal": {}, "personal_digest": digest, "hash": hash })
            .to_string()
    };
    let stripped = Regex::new(r#""personal":.*,"personal_digest""#).unwrap();
    let eighth: Value = serde_json::from_str(lines[7]).unwrap();
    for (tampered, complaint) in [
        (
            export.replace("\"10 KES\"", "\"1 KES\""),
            "record 4 was altered",
        ),
        (export.replace(&phone(1), &phone(7)), "record 6 was altered"),
        (
            stripped
                .replace(&export, r#""personal":null,"personal_digest""#)
                .into(),
            "record 1 was altered: its personal",
        ),
        (
            [&lines[..4], &lines[5..]].concat().join("\n"),
            "record 5 is missing",
        ),
        (
            lines[..6].join("\n"),
            "ends at record 6 without its checkpoint",
        ),
        (String::new(), "ends at record 0 without its checkpoint"),
        (
            export[..export.len() - 30].to_owned(),
            "log.jsonl:9: record 9 was altered or cut short",
        ),
        (
            format!("{}\n{}", lines[..5].join("\n"), signed(lines[5])),
            "a checkpoint signed record 9",
        ),
        (
            format!(
                "{}\n{}",
                lines[..8].join("\n"),
                signed(&forged(9, &eighth["hash"]))
            ),
            "record 9 is not the one",
        ),
        (
            format!("{export}{}", signed(&forged(10, &last["hash"]))),
            "record 10 and those after it",
        ),
    ] {
        verify_offline(tampered, &key).await.fails_with(complaint);
    }
}

#[tokio::test]
async fn exporting_a_truncated_log_does_not_sign_it_afresh() {
    let bed = with_history().await;
    let key = bed.lango(&["audit", "key"]).await.ok();
    bed.store.sql("DELETE FROM audit WHERE seq > 6");
    let export = bed.lango(&["audit", "export"]).await;
    export.fails_with("truncated");
    assert_eq!(export.stdout.lines().count(), 6);
    verify_offline(export.stdout, &key)
        .await
        .fails_with("a checkpoint signed record 9");

    std::fs::remove_file(bed.dir().join("data/checkpoint.json")).unwrap();
    let export = bed.lango(&["audit", "export"]).await;
    assert!(export.stderr.contains("not verified"));
    verify_offline(export.ok(), &key)
        .await
        .fails_with("without its checkpoint");
}

#[tokio::test]
async fn an_older_export_does_not_pass_for_one_that_a_kept_checkpoint_covers() {
    let mut bed = with_history().await;
    let (export, key) = export_and_key(&bed).await;
    bed.start().await;
    bed.stop().await;
    bed.write("old.jsonl", export);
    bed.write("kept.json", bed.lango(&["audit", "checkpoint"]).await.ok());
    let verify = [
        "audit",
        "verify",
        "old.jsonl",
        "--public-key",
        &key,
        "--checkpoint",
        "kept.json",
    ];
    bed.lango(&verify)
        .await
        .fails_with("ends at record 9, but a checkpoint signed record 10");
}

#[tokio::test]
async fn no_cell_of_a_sheet_can_become_a_formula() {
    let bed = Bed::started().await;
    let agent = bed.mandated("agent").await;
    agent.pay("a", 1000, 1).await;
    let names = [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", " '@SUM(A1)"),
        ("\t-2", "\\t'-2"),
        ("a;=1+1", "a;'=1+1"),
        ("a\",+1\n\u{1b}[2J", "a\",'+1\\n\\u{1b}[2J"),
    ];
    for (name, _) in names {
        agent.call(name, json!({})).await;
    }
    let records = bed.audit().await.len();

    let sheet = bed
        .lango(&["audit", "export", "--format", "csv"])
        .await
        .ok();
    let rows: Vec<HashMap<String, String>> = csv::Reader::from_reader(sheet.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect();
    assert_eq!((rows.len(), rows[0]["seq"].as_str()), (records, "1"));
    let tools: Vec<&str> = rows
        .iter()
        .filter(|row| row["event"] == "refused")
        .map(|row| &*row["tool"])
        .collect();
    assert_eq!(tools, names.map(|(_, shown)| shown));
    let paid = rows
        .iter()
        .find(|row| row["event"] == "dispatched")
        .unwrap();
    assert_eq!(
        [&paid["amount"], &paid["currency"], &paid["payee"]],
        ["1000", "KES", "'+254712000001"]
    );
}

#[tokio::test]
async fn a_byte_that_is_not_text_in_sqlite_is_named_like_any_other_damage() {
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    bed.mandated("agent").await.pay("a", 10, 1).await;
    bed.stop().await;
    let records = bed.audit().await.len();
    bed.store
        .plain_sql("UPDATE audit SET body = body || CAST(x'ff' AS TEXT) WHERE seq = 2");
    let export = bed.lango(&["audit", "export"]).await;
    export.fails_with("record 2 was altered");
    assert_eq!(export.stdout.lines().count(), records);
}
