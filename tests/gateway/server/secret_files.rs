//! `${file:PATH}`, and the rotation of a callback's secret.

use std::os::unix::fs::PermissionsExt;

use lango::server::config::Config;
use serde_json::json;

use crate::harness::{Bed, prose};

const SECRET: &str = "MARKER-0123456789";

fn write_secret(bed: &Bed, name: &str, content: impl AsRef<[u8]>, mode: u32) {
    std::fs::set_permissions(bed.write(name, content), PermissionsExt::from_mode(mode)).unwrap();
}

fn with_header(bed: &mut Bed, reference: &str) {
    bed.setup.bank = format!("manifest = \"bank.toml\"\nheaders = {{ X-Till = \"{reference}\" }}");
}

fn fault(bed: &Bed) -> String {
    let config = Config::read(&bed.write_config()).unwrap();
    config.resolve(&|_| None).err().unwrap().to_string()
}

#[tokio::test]
async fn a_secret_is_the_same_however_its_file_was_saved_and_is_redacted() {
    let utf_16 = format!("\u{feff}{SECRET}\r\n");
    let utf_16: Vec<u8> = utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut bed = Bed::new();
    with_header(&mut bed, "${file:secrets/till}");
    bed.setup.tables =
        "[callbacks.in]\nformat = \"daraja\"\nupstream = \"bank\"\nsecret = \"${file:secrets/till}\""
            .to_owned();
    for content in [
        SECRET.into(),
        format!("{SECRET}\n").into(),
        format!("\u{feff}{SECRET}\r\n\r\n").into(),
        utf_16,
    ] {
        write_secret(&bed, "secrets/till", content, 0o600);
        bed.start().await;
        let path = format!("/callbacks/in/{SECRET}");
        assert_eq!(bed.bearer("").post(&path, json!({})).await.status, 200);
    }
    bed.setup.tables.clear();
    bed.start().await;
    bed.bank
        .script("pay", prose(&format!("Till {SECRET}."), false));
    let paid = bed.mandated("agent").await.pay("a", 100, 1).await;
    let heard = paid.body.to_string();
    assert!(
        heard.contains("Till [secret].") && !heard.contains("MARKER"),
        "{heard}"
    );
}

#[tokio::test]
async fn a_secret_file_that_cannot_be_used_is_named_with_its_cause_and_can_be_watched() {
    let mut bed = Bed::new();
    write_secret(&bed, "empty", "\n", 0o600);
    write_secret(&bed, "large", "x".repeat(65 * 1024), 0o600);
    write_secret(&bed, "binary", b"MARKER\xff", 0o600);
    write_secret(&bed, "writable", SECRET, 0o666);
    for (reference, cause) in [
        ("${file:empty}", "empty: it is empty"),
        ("${file:large}", "over 64 KiB"),
        ("${file:binary}", "not UTF-8"),
        ("${file:writable}", "every user can change it"),
        ("${file:policies}", "not a regular file"),
        ("${file:}", "needs a path"),
        ("${secrets/till}", "write ${file:PATH}"),
        ("${file:missing}", "missing: No such file"),
    ] {
        with_header(&mut bed, reference);
        let fault = fault(&bed);
        assert!(
            fault.contains(cause) && !fault.contains("MARKER"),
            "{fault}"
        );
    }
    let config = Config::read(&bed.write_config()).unwrap();
    assert!(config.resolve(&|_| None).is_err());
    assert_eq!(config.secret_files(), [bed.dir().join("missing")]);

    write_secret(&bed, "missing", SECRET, 0o444);
    let checked = bed.lango(&["check"]).await.ok();
    assert!(
        checked.contains("missing: every user can read it"),
        "{checked}"
    );
}

#[tokio::test]
async fn sqlite_takes_its_key_from_a_file_that_not_everyone_can_read() {
    let mut bed = Bed::new();
    bed.setup.top = "store_key = \"${file:store-key}\"".to_owned();
    write_secret(&bed, "store-key", SECRET.repeat(2), 0o444);
    bed.write_config();
    bed.lango(&["check"])
        .await
        .fails_with("every user can read it");
    write_secret(&bed, "store-key", SECRET.repeat(2) + "\n", 0o440);
    bed.start().await;
    assert!(!bed.dir().join("data/store.key").exists());
}

#[tokio::test]
async fn a_rotated_credential_is_the_same_endpoint_and_a_changed_setting_is_not() {
    let mut bed = Bed::new();
    let mut endpoint = |name: &str, value: &str| {
        write_secret(&bed, name, value, 0o600);
        with_header(&mut bed, &format!("${{file:{name}}}"));
        let settings = Config::read(&bed.write_config())
            .unwrap()
            .resolve(&|_| None);
        settings.unwrap().upstreams[0].endpoint_digest.clone()
    };
    assert_eq!(
        endpoint("secrets/api-key", "one"),
        endpoint("secrets/api-key", "two")
    );
    assert_ne!(
        endpoint("secrets/till", "111"),
        endpoint("secrets/till", "222")
    );
}

#[tokio::test]
async fn a_callback_may_use_the_previous_secret_until_that_is_removed() {
    let route = |previous: &str| {
        format!(
            "[callbacks.in]\nformat = \"daraja\"\nupstream = \"bank\"\nsecret = \"new-0123456789abc\"\n{previous}"
        )
    };
    let statuses = async |bed: &Bed| {
        let mut statuses = Vec::new();
        for secret in ["new-0123456789abc", SECRET, "neither-0123456789", ""] {
            let path = format!("/callbacks/in/{secret}");
            statuses.push(bed.bearer("").post(&path, json!({})).await.status);
        }
        statuses
    };
    let previous = format!("previous_secret = \"{SECRET}\"");
    let mut bed = Bed::with(|bed| bed.setup.tables = route(&previous)).await;
    assert_eq!(statuses(&bed).await, [200, 200, 401, 401]);
    bed.bank
        .script("pay", prose(&format!("Will call {SECRET}."), false));
    let paid = bed.mandated("agent").await.pay("a", 100, 1).await;
    assert!(paid.body.to_string().contains("Will call [secret]."));
    assert!(bed.lango(&["check"]).await.ok().contains("still accepts"));

    bed.setup.tables = route("");
    bed.start().await;
    assert_eq!(statuses(&bed).await, [200, 401, 401, 401]);
    for (weak, cause) in [("", "is empty"), ("short", "goes in the URL")] {
        bed.setup.tables = route(&format!("previous_secret = \"{weak}\""));
        assert!(fault(&bed).contains(&format!("`previous_secret` {cause}")));
    }
}
