//! The audit log as evidence for auditors: a linked pack of OSCAL documents, with a summary for
//! people.
//!
//! `assessor` turns records into findings by the `checks`, which `results`, `system` and `summary`
//! put into documents.

mod assessment;
mod assessor;
mod authority;
mod catalog;
mod checks;
mod document;
mod folder;
mod history;
mod partial;
mod results;
mod scope;
mod statements;
mod summary;
mod system;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use jiff::Timestamp;

use assessment::{Assessment, Verdict};
use assessor::Assessor;
pub use catalog::shipped;
use catalog::{Objective, SHIPPED};
use document::NAMESPACE;
use history::Coverage;
pub use partial::write_due;
pub use scope::Scope;

use super::audit::Log;
use crate::ledger::StoreError;

const SYSTEM_PLAN: &str = "ssp.json";
const RESULTS: &str = "assessment-results.json";
const POAM: &str = "poam.json";
const SUMMARY: &str = "summary.html";
/// The files that depend on the log.
pub const ASSESSED: [&str; 4] = [SYSTEM_PLAN, RESULTS, POAM, SUMMARY];

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("the audit log has no record of that run")]
    NoSuchRun,
    #[error("several agents used that run id, among them {0}; name the agent")]
    SharedRun(String),
    #[error("{0}")]
    Period(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Pack {
    /// Each file's text, by its name.
    pub files: BTreeMap<&'static str, String>,
    pub findings: BTreeMap<Objective, Verdict>,
    /// How many records its scope covers.
    pub records: u64,
}

impl Pack {
    /// Reads and verifies the whole log, once. It blocks its thread.
    pub fn build(log: &Log, scope: Scope, now: Timestamp) -> Result<Self, PackError> {
        let mut assessor = Assessor::new(scope, Coverage::WholeLog);
        let chain = log.inspect(|record| {
            assessor.examine(record.seq, record.body.get(), record.personal.as_deref());
            Ok::<_, StoreError>(())
        })?;
        Ok(Self::of(&assessor.conclude(Some(chain), now)?))
    }

    fn of(assessment: &Assessment) -> Self {
        let mut files = BTreeMap::from(SHIPPED.map(|(name, text)| (name, text.to_owned())));
        files.insert(SYSTEM_PLAN, system::plan(assessment));
        files.insert(RESULTS, results::results(assessment));
        files.extend(results::plan_of_action(assessment).map(|text| (POAM, text)));
        files.insert(SUMMARY, summary::page(assessment));
        let findings = assessment
            .findings()
            .map(|(objective, finding)| (objective, finding.verdict()))
            .collect();
        Self {
            files,
            findings,
            records: assessment.records,
        }
    }

    /// Replaces an earlier pack, so that none of its files stays behind, and overwrites nothing
    /// else.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let names = self.files.keys().copied().chain([POAM]);
        let present: Vec<_> = names
            .map(|name| folder.join(name))
            .filter(|path| path.exists())
            .collect();
        let is_of_a_pack =
            |path: &Path| fs::read_to_string(path).is_ok_and(|text| text.contains(NAMESPACE));
        if let Some(stray) = present.iter().find(|path| !is_of_a_pack(path)) {
            return Err(io::Error::other(format!(
                "{} is not from a pack; choose another folder",
                stray.display()
            )));
        }
        if !self.files.contains_key(POAM) && present.contains(&folder.join(POAM)) {
            fs::remove_file(folder.join(POAM))?;
        }
        self.files
            .iter()
            .try_for_each(|(name, text)| fs::write(folder.join(name), text))
    }
}
