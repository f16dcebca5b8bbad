//! Fuzzes the file parsers: manifests, callback formats, sheets, rules, trajectories and audit
//! exports.

use std::fs;

use jiff::Timestamp;
use serde_json::json;

use super::messages::{callback_bodies, check_callback, route};
use super::values::payee_forms;
use crate::base::shipped::{self, EmbeddedFolder};
use crate::base::source::{Source, SourceError};
use crate::evidence::audit::{Checkpoint, PublicKey, verify_export};
use crate::ledger::audit::{Head, Record};
use crate::model::audit::{Event, Kind};
use crate::policy::{Bundle, sheet};
use crate::store::keys::{AUDIT_KEY_FILE, SigningKey};
use crate::upstream::manifest::Manifest;

fn texts(folder: &EmbeddedFolder) -> Vec<String> {
    folder.all().map(|(_, source)| source.text).collect()
}

/// A refusal must give a cause, and no line that the file does not have.
fn accepted<T>(outcome: Result<T, SourceError>, text: &[u8]) -> Option<T> {
    let lines = text.iter().filter(|byte| b"\r\n".contains(byte)).count() + 2;
    let is_sound = |error: &SourceError| {
        !error.message.is_empty() && error.line.is_none_or(|line| line <= lines)
    };
    outcome
        .inspect_err(|error| assert!(is_sound(error), "{error}"))
        .ok()
}

#[test]
fn a_manifest_that_loads_can_read_and_write_payments() {
    let payee = payee_forms().parse("shortcode:400200/A").unwrap();
    fuzz!(60, &texts(&shipped::MANIFESTS), |text| {
        let Some(manifest) = accepted(Manifest::load(&Source::new("it", text)), text.as_bytes())
        else {
            return false;
        };
        for spec in manifest.tools.values().flat_map(|tool| tool.entries()) {
            let mut arguments = serde_json::Map::new();
            for path in spec.money_arguments() {
                path.insert(&mut arguments, &json!("100"));
            }
            let payment = spec
                .read_payments(&mut arguments, None)
                .and_then(|(stated, _)| spec.complete_payments(&stated, &Default::default()))
                .ok()
                .and_then(|payments| payments.payment);
            assert!(payment.is_none_or(|payment| payment.amount.amount_minor > 0));
            let written = spec
                .payee
                .iter()
                .filter_map(|spec| spec.write(&payee))
                .flatten();
            written.for_each(|(name, _)| {
                assert!(spec.money_arguments().any(|known| known.split().0 == name))
            });
        }
        true
    });
}

#[test]
fn a_callback_format_that_loads_can_read_callbacks() {
    fuzz!(200, &texts(&shipped::CALLBACKS), |text| {
        let Some(route) = route(&Source::new("it", text)) else {
            return false;
        };
        callback_bodies()
            .iter()
            .for_each(|body| _ = check_callback(&route, body));
        true
    });
}

#[test]
fn a_sheet_that_loads_leaves_out_no_row_that_is_just_a_payee() {
    let forms = payee_forms();
    let sheets = [
        "payee\n0712345678\n+254733111222\nshortcode:400200/A\n",
        "Blocked, June\n\nname;Payee\n\"Doe; J\";0712 345 678\nAl;'+254733111222\n",
        "0712345678\tfraud\n0733111222\t\"two\nlines\"\n",
    ];
    fuzz!(300, &sheets, |text| {
        let source = Source::new("it", text);
        let Some(payees) = accepted(
            sheet::payees_in(source.clone().into(), &forms),
            text.as_bytes(),
        ) else {
            return false;
        };
        let plain_rows = source
            .text
            .lines()
            .filter(|line| !line.contains([',', ';', '\t', '"']));
        plain_rows
            .filter_map(|line| forms.parse(line).ok())
            .for_each(|payee| {
                assert!(payees.iter().any(|listed| listed.payee == payee), "{payee}")
            });
        true
    });
}

#[test]
fn any_rule_is_linted_or_refused_by_its_line() {
    let (folder, forms) = (tempfile::tempdir().unwrap(), payee_forms());
    let is_rule =
        |source: &Source| source.name.ends_with(".rego") && !source.name.ends_with("_test.rego");
    let rules: Vec<_> = shipped::POLICIES
        .tree()
        .map(|(_, source)| source)
        .filter(is_rule)
        .map(|source| source.text)
        .collect();
    fuzz_bytes!(40, &rules, |bytes| {
        fs::write(folder.path().join("own.rego"), bytes).unwrap();
        match Bundle::load(Some(folder.path()), &forms) {
            Err(error) if error.file.starts_with("(shipped)") => false,
            loaded => accepted(loaded, bytes).is_some(),
        }
    });
}

#[test]
fn any_trajectory_is_read_or_refused_by_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_bytes!(300, &texts(&shipped::TRAJECTORIES), |bytes| {
        fs::write(&file, bytes).unwrap();
        accepted(
            crate::cli::trajectories::find(&[file.path().to_owned()]),
            bytes,
        )
        .inspect(|all| assert!(!all.is_empty()))
        .is_some()
    });
}

#[test]
fn an_export_that_verifies_still_says_what_was_signed() {
    let folder = tempfile::tempdir().unwrap();
    let (key, path) = (
        SigningKey::open(&folder.path().join("data"), AUDIT_KEY_FILE).unwrap(),
        folder.path().join("it"),
    );
    let (mut head, mut lines) = (Head::default(), Vec::new());
    for n in 1..=3 {
        let event = Event::new(Kind::Started, Timestamp::UNIX_EPOCH)
            .with(json!(n))
            .with_personal(json!("Wanjiku"));
        let record = Record::seal(&event, &head).unwrap();
        head = Head {
            seq: record.seq,
            hash: record.hash.clone(),
        };
        lines.push(serde_json::to_string(&record).unwrap());
    }
    let checkpoint = json!(Checkpoint::sign(head.clone(), Timestamp::UNIX_EPOCH, &key));
    let export = format!(
        "{},\"checkpoint\":{checkpoint}}}\n",
        lines.join("\n").strip_suffix('}').unwrap()
    );
    let parts_of = |text: &str, part: &str| -> Vec<serde_json::Value> {
        let lines = text
            .lines()
            .map(|line| line.trim_start_matches('\u{feff}'))
            .filter(|line| !line.trim().is_empty());
        lines
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()[part].take())
            .collect()
    };
    fuzz_bytes!(1000, &[&export], |bytes| {
        fs::write(&path, bytes).unwrap();
        let Ok(verified) = verify_export(&path, &[PublicKey::of(&key)], &[]) else {
            return false;
        };
        let text = String::from_utf8_lossy(bytes);
        assert_eq!(
            (verified.head(), parts_of(&text, "body")),
            (head.clone(), parts_of(&export, "body"))
        );
        assert!(
            parts_of(&text, "personal")
                .iter()
                .all(|part| part.is_null() || part["detail"] == "Wanjiku")
        );
        true
    });
}
