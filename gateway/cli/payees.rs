//! `lango payees`.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::Subcommand;

use super::Options;
use super::admin::Admin;
use super::output::show;
use super::proof::ProofArgs;
use crate::base::sheet::read_file;
use crate::server::api::{PayeeCount, PayeeFile, PayeeImport};

#[derive(Subcommand)]
pub enum Payees {
    /// Mark payees as known from before Lango, so that a first payment to one is not held for being new
    Import {
        /// A CSV or Excel sheet with a column of phones or accounts
        file: PathBuf,
        #[command(flatten)]
        proof: ProofArgs,
    },
    /// Undo the import of the payees in a file
    Forget { file: PathBuf },
}

pub fn payee_file(path: &Path) -> anyhow::Result<PayeeFile> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    PayeeFile::new(&name, &read_file(path)?).map_err(|reason| anyhow!(reason.message))
}

impl Payees {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let admin = Admin::connect(options)?;
        match self {
            Self::Import { file, proof } => {
                let import = PayeeImport {
                    file: payee_file(&file)?,
                    proof: proof.offered()?,
                };
                let count: PayeeCount = admin.post(&["payees", "import"], &import).await?;
                show(options, &count, |PayeeCount { payees, changed }| {
                    let earlier = payees - changed;
                    format!(
                        "Payees marked as known: {payees}. You had imported {earlier} of them before."
                    )
                })
            }
            Self::Forget { file } => {
                let count: PayeeCount = admin
                    .post(&["payees", "forget"], &payee_file(&file)?)
                    .await?;
                show(options, &count, |PayeeCount { payees, changed }| {
                    format!("Imports undone: {changed}, of the file's {payees} payees.")
                })
            }
        }
    }
}
