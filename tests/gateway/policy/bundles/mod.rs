//! OPA bundles as the policy. Every bundle starts as one that real `opa build` made.

mod files;
mod server;

use std::io::Read;
use std::process::Command;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use lango::server::config::Config;
use rcgen::{KeyPair, SignatureAlgorithm};
use serde_json::json;

use crate::harness::{Bed, phone};
use crate::policy::decisions::rule;

type Files = Vec<(String, Vec<u8>)>;

/// Where `tests/run` installs it.
const OPA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/test-tools/opa/bin/opa");
const SIGNED: [&str; 4] = ["--signing-key", "ours.key", "--signing-alg", "ES256"];

/// A bed with the sources of a bundle in `src`, and the key pair `ours`.
fn with_sources() -> Bed {
    let bed = Bed::new();
    bed.write(
        "src/cap.rego",
        rule(
            "cap",
            "block",
            "input.payment.amount_minor > data.caps.most",
        ),
    );
    bed.write(
        "src/cap_test.rego",
        "package lango.rules.cap_test\n\
         test_blocks if { count(data.lango.rules.cap.block) == 1 with input as {\"payment\": {\"amount_minor\": 99999}} }\n",
    );
    set_cap(&bed, 5000);
    bed.write(
        "src/data.json",
        json!({ "blocked_payees": [phone(9)] }).to_string(),
    );
    add_key(&bed, "ours", &rcgen::PKCS_ECDSA_P256_SHA256);
    bed
}

fn set_cap(bed: &Bed, minor: u64) {
    bed.write("src/caps/data.yaml", format!("most: {minor}\n"));
}

fn add_key(bed: &Bed, name: &str, algorithm: &'static SignatureAlgorithm) {
    let pair = KeyPair::generate_for(algorithm).unwrap();
    bed.write(&format!("{name}.key"), pair.serialize_pem());
    bed.write(&format!("{name}.pem"), pair.public_key_pem());
}

fn run_opa(bed: &Bed, folder: &str, arguments: &[&str]) {
    let ran = Command::new(OPA)
        .args(arguments)
        .current_dir(bed.dir().join(folder))
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

fn build(bed: &Bed, more: &[&str]) -> Vec<u8> {
    run_opa(
        bed,
        ".",
        &[&["build", "-b", "src", "-o", "built.tar.gz"], more].concat(),
    );
    std::fs::read(bed.dir().join("built.tar.gz")).unwrap()
}

fn unpacked(bundle: &[u8]) -> Files {
    let mut archive = tar::Archive::new(GzDecoder::new(bundle));
    let read = |entry: std::io::Result<tar::Entry<'_, _>>| {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), content)
    };
    archive.entries().unwrap().map(read).collect()
}

/// Takes any name, as the `tar` crate's own methods do not. A name that ends in `.link` is a link.
fn packed(files: &Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        if name.ends_with(".link") {
            header.set_entry_type(tar::EntryType::Symlink);
        }
        header.set_cksum();
        archive.append(&header, &content[..]).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn edited(bundle: &[u8], edit: impl FnOnce(&mut Files)) -> Vec<u8> {
    let mut files = unpacked(bundle);
    edit(&mut files);
    packed(&files)
}

fn replaced(bundle: &[u8], old: &str, new: &str) -> Vec<u8> {
    edited(bundle, |files| {
        let has_it =
            |(_, content): &&mut (String, Vec<u8>)| String::from_utf8_lossy(content).contains(old);
        let (_, content) = files.iter_mut().find(has_it).unwrap();
        *content = String::from_utf8_lossy(content).replace(old, new).into();
    })
}

fn load(bed: &Bed) -> Result<(), String> {
    let loaded = Config::read(&bed.write_config()).and_then(|config| config.resolve(&|_| None));
    loaded.map(drop).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(bed: &Bed, cause: &str) {
    let error = load(bed).expect_err(cause);
    assert!(error.contains(cause), "expected {cause:?} in {error:?}");
}

/// The codes of a payment of 60 KES, and of one to the listed payee.
async fn refusals(bed: &Bed) -> [String; 2] {
    let agent = bed.agent("agent");
    let codes = [agent.pay("a", 60, 1).await, agent.pay("b", 1, 9).await]
        .map(|reply| reply.codes().join(" "));
    assert_eq!(bed.bank.executions(), 0);
    codes
}

const BOTH_REFUSED: [&str; 2] = ["CAP", "PAYEE_BLOCKED"];
