//! A bundle as a file: its signature, its contents, and the commands that load it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{
    BOTH_REFUSED, SIGNED, add_key, assert_refused, build, edited, load, packed, refusals, replaced,
    run_opa, set_cap, unpacked, with_sources,
};
use crate::harness::{Bed, phone};
use crate::policy::decisions::rule;
use crate::policy::reload::{health, noticed};

fn requiring(keys_and_more: &str) -> Bed {
    let mut bed = with_sources();
    bed.setup.policies = format!("{{ bundle = \"b.tar.gz\", {keys_and_more} }}");
    bed
}

fn requiring_our_key() -> Bed {
    requiring("public_keys = [\"ours.pem\"]")
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_signed_bundle_binds_reloads_and_serves_every_command() {
    let mut bed = requiring_our_key();
    let first = build(&bed, &SIGNED);
    bed.write("b.tar.gz", &first);
    bed.start().await;
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);

    bed.write("b.tar.gz", replaced(&first, "5000", "9000"));
    assert_eq!(noticed(&bed).await["folder"], "rejected");
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
    bed.write("b.tar.gz", &first);
    assert_eq!(noticed(&bed).await["folder"], "loaded");

    assert!(
        bed.lango(&["check"])
            .await
            .ok()
            .contains("b.tar.gz, signature checked")
    );
    assert!(
        bed.lango(&["policy", "test"])
            .await
            .ok()
            .contains("and 1 of yours")
    );
    let call = json!({ "amount": 60, "to": phone(1) }).to_string();
    let explain = ["policy", "eval", "--tool", "bank_pay", "--arguments", &call];
    assert!(
        bed.lango(&explain)
            .await
            .ok()
            .contains("b.tar.gz/src/cap.rego")
    );
    set_cap(&bed, 9000);
    let replay = ["policy", "replay", "--candidate", "built.tar.gz"];
    build(&bed, &[]);
    bed.lango(&replay)
        .await
        .fails_with("the bundle is not signed");
    let second = build(&bed, &[&SIGNED[..], &["--revision", "v2"]].concat());
    let replayed = bed.lango(&replay).await;
    assert!(
        replayed.status == Some(3) && replayed.stdout.contains("which is in force"),
        "{replayed:?}"
    );

    bed.write("b.tar.gz", second);
    noticed(&bed).await;
    assert_eq!(refusals(&bed).await, ["APPROVAL_REQUIRED", "PAYEE_BLOCKED"]);
    let reload = bed.events("policy_reloaded").await.pop().unwrap();
    assert_eq!(reload["body"]["detail"]["manifest_revision"], "v2");
    let mut ann = bed.first_person("ann").await;
    ann.open("/console/policy")
        .await
        .says("signature checked")
        .says("v2");
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_key_that_is_replaced_while_serving_signs_nothing_more() {
    let mut bed = requiring_our_key();
    bed.write("b.tar.gz", build(&bed, &SIGNED));
    bed.start().await;
    set_cap(&bed, 9000);
    let by_the_old_key = build(&bed, &SIGNED);
    set_cap(&bed, 5000);
    add_key(&bed, "ours", &rcgen::PKCS_ECDSA_P256_SHA256);
    bed.write("b.tar.gz", build(&bed, &SIGNED));
    bed.gateway.as_ref().unwrap().reload().await;
    assert_eq!(health(&bed).await["folder"], "loaded");

    bed.write("b.tar.gz", by_the_old_key);
    assert_eq!(noticed(&bed).await["folder"], "rejected");
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn each_kind_of_key_verifies_data_that_has_more_than_one_spelling() {
    let bed = requiring("public_keys = [\"ours.pem\", \"rsa.pem\", \"p384.pem\"]");
    add_key(&bed, "rsa", &rcgen::PKCS_RSA_SHA256);
    add_key(&bed, "p384", &rcgen::PKCS_ECDSA_P384_SHA384);
    let as_windows_saves = std::fs::read_to_string(bed.dir().join("rsa.pem")).unwrap();
    bed.write(
        "rsa.pem",
        format!("\u{feff}{}", as_windows_saves.replace('\n', "\r\n")),
    );
    bed.write(
        "src/caps/other/data.json",
        r#"{"z": [1.50, 1e3, 1E-2, -0, null, {}, []], "é": "<a>&\u2028\u007f\b\f\u0001\/😀", "Z": true}"#,
    );
    for (key, algorithm) in [
        ("ours", "ES256"),
        ("p384", "ES384"),
        ("rsa", "RS256"),
        ("rsa", "PS512"),
    ] {
        let key = format!("{key}.key");
        bed.write(
            "b.tar.gz",
            build(&bed, &["--signing-key", &key, "--signing-alg", algorithm]),
        );
        assert_eq!(load(&bed), Ok(()), "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn nothing_but_what_our_key_signed_is_loaded() {
    let bed = requiring_our_key();
    add_key(&bed, "theirs", &rcgen::PKCS_ECDSA_P256_SHA256);
    let good = build(&bed, &SIGNED);
    let waiver = rule("all", "waive_approval", "input.payment").into_bytes();
    let with = |name: &str| edited(&good, |files| files.push((name.to_owned(), waiver.clone())));
    let without = |name: &str| edited(&good, |files| files.retain(|(own, _)| own != name));
    let with_claims = |claims: Value| {
        bed.write("claims.json", claims.to_string());
        build(
            &bed,
            &[&SIGNED[..], &["--claims-file", "claims.json"]].concat(),
        )
    };
    let files = unpacked(&good);
    let signatures = files
        .iter()
        .find(|(name, _)| name == "/.signatures.json")
        .unwrap();
    let signatures: Value = serde_json::from_slice(&signatures.1).unwrap();
    let token = signatures["signatures"][0].as_str().unwrap();
    let no_algorithm = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
    let no_signature = format!("{no_algorithm}.{}.", token.split('.').nth(1).unwrap());
    let foreign = "not from any of `public_keys`";

    for (bundle, cause) in [
        (build(&bed, &[]), "the bundle is not signed"),
        (without("/.signatures.json"), "the bundle is not signed"),
        (
            build(
                &bed,
                &["--signing-key", "theirs.key", "--signing-alg", "ES256"],
            ),
            foreign,
        ),
        // The public key, used as a shared secret.
        (
            build(
                &bed,
                &["--signing-key", "ours.pem", "--signing-alg", "HS256"],
            ),
            foreign,
        ),
        (replaced(&good, token, &no_signature), foreign),
        (
            replaced(&good, &format!("\"{token}\""), ""),
            "exactly one signature",
        ),
        (
            replaced(&good, " > data", " < data"),
            "cap.rego\" is not as it was signed",
        ),
        (
            replaced(&good, &phone(9), &phone(8)),
            "data.json\" is not as it was signed",
        ),
        (
            replaced(&good, "\"most\":", "\"most\":1,\"most\":"),
            "data.json\" is not as it was signed",
        ),
        (
            replaced(&good, "\"revision\":\"", "\"revision\":\"x"),
            ".manifest\" is not as it was signed",
        ),
        (
            without("/src/cap.rego"),
            "was signed, and is not in the bundle",
        ),
        (
            without("/data.json"),
            "was signed, and is not in the bundle",
        ),
        (with("/all.rego"), "is in the bundle, and was not signed"),
        (
            with("/.hidden/all.rego"),
            "is in the bundle, and was not signed",
        ),
        (
            with("/src/.signatures.json"),
            "is in the bundle, and was not signed",
        ),
        (with("./src//cap.rego"), "is in the bundle twice"),
        (
            with_claims(json!({ "scope": "staging" })),
            "the signature's scope is \"staging\"",
        ),
        (
            with_claims(json!({ "exp": 5 })),
            "the signature has expired",
        ),
    ] {
        bed.write("b.tar.gz", bundle);
        assert_refused(&bed, cause);
    }
    bed.write("b.tar.gz", edited(&good, |files| files.reverse()));
    assert_eq!(load(&bed), Ok(()));
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_setting_that_would_check_no_signature_is_refused() {
    let mut bed = with_sources();
    bed.write("b.tar.gz", build(&bed, &SIGNED));
    bed.write("empty.pem", "");
    let file = |more: &str| format!("{{ bundle = \"b.tar.gz\"{more} }}");
    for (setting, cause) in [
        (
            "\"b.tar.gz\"".to_owned(),
            "there is no key to check that with",
        ),
        (
            "\"https://bundles.invalid/b.tar.gz\"".to_owned(),
            "for a URL, write",
        ),
        (
            "{ bundle = \"src\", public_keys = [\"ours.pem\"] }".to_owned(),
            "a folder, which has no signature",
        ),
        (
            "{ bundle = \"http://bundles.invalid/b\", unsigned = true }".to_owned(),
            "needs an https URL",
        ),
        (file(""), "name the keys"),
        (file(", public_keys = []"), "name the keys"),
        (
            file(", public_key = \"ours.pem\""),
            "did you mean `public_keys`?",
        ),
        (
            file(", public_keys = [\"ours.pem\"], unsigned = true"),
            "give either",
        ),
        (
            file(", unsigned = true, scope = \"live\""),
            "it needs `public_keys`",
        ),
        (
            file(", public_keys = [\"ours.key\"]"),
            "this is a private key",
        ),
        (
            file(", public_keys = [\"empty.pem\"]"),
            "expected a PEM `PUBLIC KEY`",
        ),
        (
            file(", public_keys = [\"ours.pem\"], scope = \"live\""),
            "the signature's scope is none",
        ),
        (
            file(", public_keys = [\"ours.pem\"], poll_every = \"1m\""),
            "only for a URL",
        ),
    ] {
        bed.setup.policies = setting;
        assert_refused(&bed, cause);
    }
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn an_unsigned_bundle_binds_even_from_a_hidden_folder_and_a_malformed_one_is_refused() {
    let mut bed = with_sources();
    bed.setup.policies = "\"b.tar.gz\"".to_owned();
    let good = build(&bed, &[]);
    let with = |name: &str, content: Vec<u8>| {
        edited(&good, |files| files.push((name.to_owned(), content)))
    };
    let mut too_long = good.clone();
    too_long.resize(33 << 20, 0);
    // A gzip file may be several, one after another.
    let megabyte = packed(&vec![("README.md".to_owned(), vec![0; 1 << 20])]);
    for (bundle, cause) in [
        (
            b"<html>Sign in</html>".to_vec(),
            "this is not an OPA bundle",
        ),
        (good[..good.len() - 4].to_vec(), "damaged or cut short"),
        (too_long, "32 MB at most"),
        (megabyte.repeat(129), "unpack to 128 MB at most"),
        (packed(&Vec::new()), "no rules and no data"),
        (with("../lango.toml", Vec::new()), "leads out of the bundle"),
        (with("rules.link", Vec::new()), "is a link"),
        (with("patch.json", b"{}".to_vec()), "a delta bundle"),
        (
            build(&bed, &["--target", "plan", "-e", "lango/rules/cap/block"]),
            "this bundle is compiled",
        ),
        (
            replaced(&good, "input.payment", "input.paymnt"),
            "b.tar.gz/src/cap.rego:3",
        ),
    ] {
        bed.write("b.tar.gz", bundle);
        assert_refused(&bed, cause);
    }

    std::fs::rename(bed.dir().join("src"), bed.dir().join(".ci")).unwrap();
    run_opa(&bed, ".", &["build", "-b", ".ci", "-o", "b.tar.gz"]);
    bed.start().await;
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_sheet_that_opa_build_leaves_out_is_noticed_and_opa_sign_carries_it() {
    let mut bed = requiring_our_key();
    let folder = bed.dir().join("policies");
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::rename(bed.dir().join("src"), &folder).unwrap();
    std::fs::remove_file(folder.join("data.json")).unwrap();
    bed.write("policies/blocked_payees.csv", phone(9));
    run_opa(
        &bed,
        ".",
        &[&["build", "-b", "policies", "-o", "b.tar.gz"], &SIGNED[..]].concat(),
    );
    assert_refused(&bed, "blocked_payees.csv: this list is not in the bundle");

    run_opa(
        &bed,
        "policies",
        &[
            "sign",
            "-b",
            ".",
            "--signing-key",
            "../ours.key",
            "--signing-alg",
            "ES256",
        ],
    );
    let mut tar = std::process::Command::new("tar");
    tar.args(["-czf", "../b.tar.gz", "."]).current_dir(&folder);
    assert!(tar.status().unwrap().success());
    bed.start().await;
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
}
