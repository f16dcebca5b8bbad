//! Each folder of `gateway/` uses only those before it.

use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

const FOLDERS: [&str; 11] = [
    "base", "model", "ledger", "store", "policy", "upstream", "identity", "pipeline", "evidence",
    "server", "cli",
];

/// The names at the crate's root that `source` refers to. `depth` is how many modules down its file is.
fn root_names(source: &str, depth: usize) -> Vec<String> {
    let code: Vec<&str> = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    // An inline module is one level deeper, so this may report too much, but never too little.
    let from_root = Regex::new(&format!(
        r"\b(?:crate::|(?:super::){{{depth},}})(\w+|[{{*])"
    ))
    .unwrap();
    from_root
        .captures_iter(&code.join("\n"))
        .map(|found| found[1].to_owned())
        .collect()
}

/// A re-export at the root, a glob or a group could hide an upward import, so only folders may be named.
fn forbidden_names(folder: &str, source: &str, depth: usize) -> Vec<String> {
    let allowed = &FOLDERS[..=FOLDERS
        .iter()
        .position(|known| *known == folder)
        .expect(folder)];
    root_names(source, depth)
        .into_iter()
        .filter(|name| !allowed.contains(&name.as_str()))
        .collect()
}

#[test]
fn no_folder_imports_from_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("gateway");
    let (mut upward, mut files) = (Vec::new(), 0);
    for entry in WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix(&root).unwrap().to_str().unwrap();
        if !path.ends_with(".rs") || ["build.rs", "lib.rs", "main.rs"].contains(&path) {
            continue;
        }
        // The simulation is test code, and runs the ledger on the real store.
        if path.starts_with("ledger/tests/") {
            continue;
        }
        let modules: Vec<&str> = path.trim_end_matches("/mod.rs").split('/').collect();
        let source = std::fs::read_to_string(entry.path()).unwrap();
        let names = forbidden_names(modules[0], &source, modules.len());
        upward.extend(names.into_iter().map(|name| format!("{path} uses {name}")));
        files += 1;
    }
    assert!(files > FOLDERS.len() && upward.is_empty(), "{upward:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let upward = [
        "use crate::store::Store;",
        "crate::cli::run()",
        "use super::super::store;",
        "use crate::{base, store};",
    ];
    for source in upward {
        assert_eq!(forbidden_names("ledger", source, 2).len(), 1, "{source}");
    }
    assert!(forbidden_names("ledger", "use crate::model::Money;\nuse super::Call;", 2).is_empty());
}
