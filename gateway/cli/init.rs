//! `lango init`.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, bail};

use super::output::say;

const STARTER: [(&str, &str); 4] = [
    ("lango.toml", include_str!("starter/lango.toml")),
    (
        "policies/payees.json",
        include_str!("starter/policies/payees.json"),
    ),
    (
        "policies/large_payouts.rego",
        include_str!("starter/policies/large_payouts.rego"),
    ),
    (
        "policies/large_payouts_test.rego",
        include_str!("starter/policies/large_payouts_test.rego"),
    ),
];

pub fn run(dir: &Path) -> anyhow::Result<()> {
    write_starter(dir)?;
    let enter = if dir == Path::new(".") {
        String::new()
    } else {
        format!("  cd {:?}\n", dir.display().to_string())
    };
    say(format_args!(
        "Wrote lango.toml and policies/ in {}. They run as they are, against the sandbox.\n\n{enter}  \
         lango serve\n  \
         lango users add YOUR-NAME\n  \
         lango token --subject my-agent --scope \"payments:status payments:quote payments:execute\"\n\n\
         Keys and the ledger will be in data/. Whoever can read it can mint any token: keep it from your agents.",
        dir.display()
    ))
}

/// Writes nothing unless it can write everything without replacing a file.
pub fn write_starter(dir: &Path) -> anyhow::Result<()> {
    if let Some(taken) = STARTER
        .iter()
        .map(|(name, _)| dir.join(name))
        .find(|path| path.exists())
    {
        bail!("{} already exists, so nothing was written", taken.display());
    }
    fs::create_dir_all(dir.join("policies"))
        .with_context(|| format!("cannot create {}", dir.display()))?;
    for (name, text) in STARTER {
        fs::File::create_new(dir.join(name))?.write_all(text.as_bytes())?;
    }
    Ok(())
}
