//! Files of payees, and marking payees as known.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AdminContext, Reply, invalid};
use crate::base::sheet::Sheet;
use crate::base::text::plain;
use crate::identity::people::{Offered, prove};
use crate::ledger::payees::imports::{self, PER_STEP};
use crate::model::payee::{Payee, PayeeForms};
use crate::model::reason::Code;
use crate::policy::sheet::payees_in;

const MAX_IMPORTED: usize = 10_000;
/// In base 64, this still fits in a request.
const MAX_FILE_BYTES: usize = 700 * 1024;

/// A CSV or Excel sheet with a column of payees.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PayeeFile {
    /// What messages call it.
    pub name: String,
    /// Its bytes, up to 700 KB, in base 64.
    pub base64: String,
}

impl PayeeFile {
    pub fn new(name: &str, bytes: &[u8]) -> Reply<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Code::InvalidRequest.because(format!(
                "A file of payees is {} KB at most. Keep only its column of payees, or split it.",
                MAX_FILE_BYTES / 1024
            )));
        }
        Ok(Self {
            name: name.to_owned(),
            base64: BASE64_STANDARD.encode(bytes),
        })
    }

    /// Each payee once. A file with none is refused, since a mandate with no payees covers all.
    pub(super) async fn read(self, forms: PayeeForms, most: usize) -> Reply<Vec<Payee>> {
        let bytes = BASE64_STANDARD.decode(&self.base64).map_err(invalid)?;
        let name = plain(&String::from_iter(self.name.chars().take(100)));
        let sheet_name = name.clone();
        let reading = move || payees_in(Sheet::decode(sheet_name, bytes)?, &forms);
        let typed = (tokio::task::spawn_blocking(reading).await)
            .map_err(|_| invalid("the file cannot be read"))?
            .map_err(|error| Code::InvalidRequest.because(error.to_string()))?;
        let payees = BTreeSet::from_iter(typed.into_iter().map(|typed| typed.payee));
        if !(1..=most).contains(&payees.len()) {
            let message = format!(
                "{name} has {} payees, and this takes 1 to {most}.",
                payees.len()
            );
            return Err(Code::InvalidRequest.because(message));
        }
        Ok(Vec::from_iter(payees))
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PayeeImport {
    pub file: PayeeFile,
    #[serde(default)]
    pub proof: Offered,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PayeeCount {
    /// How many different payees the file has.
    pub payees: usize,
    /// For how many of them this changed anything.
    pub changed: usize,
}

/// The whole file is checked first. It is then stored in steps, so an import that is interrupted may
/// be partial, and is safe to repeat.
pub(super) async fn import(
    admin: &AdminContext,
    _: &str,
    PayeeImport { file, proof }: PayeeImport,
) -> Reply<PayeeCount> {
    let app = admin.app();
    let payees = file
        .read(app.pipeline.payee_forms.clone(), MAX_IMPORTED)
        .await?;
    let by = prove(&app.identity, &admin.person, proof).await?;
    let mut changed = 0;
    for step in payees.chunks(PER_STEP) {
        let (step, by) = (step.to_vec(), by.clone());
        let imported =
            (app.ledger).transact(move |_, tx, now| imports::import(tx, &step, &by, now));
        changed += imported.await?;
    }
    Ok(PayeeCount {
        payees: payees.len(),
        changed,
    })
}

pub(super) async fn forget(admin: &AdminContext, _: &str, file: PayeeFile) -> Reply<PayeeCount> {
    let app = admin.app();
    let payees = file
        .read(app.pipeline.payee_forms.clone(), MAX_IMPORTED)
        .await?;
    let mut changed = 0;
    for step in payees.chunks(PER_STEP) {
        let (step, by) = (step.to_vec(), admin.person.id.clone());
        let forgotten =
            (app.ledger).transact(move |_, tx, now| imports::forget(tx, &step, &by, now));
        changed += forgotten.await?;
    }
    Ok(PayeeCount {
        payees: payees.len(),
        changed,
    })
}
