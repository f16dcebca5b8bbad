//! The names of people from outside issuers, whose subjects are often opaque ids. A name is only
//! ever shown: no rule or limit goes by it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::documents::Document;
use crate::ledger::{Stored, Tx};
use crate::model::caller::{Caller, Identity};

#[derive(Serialize, Deserialize)]
struct KnownName {
    id: Identity,
    name: String,
}

impl Document for KnownName {
    const KIND: &str = "display_name";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

/// Names by identity.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Names(pub BTreeMap<Identity, String>);

impl Names {
    pub fn load(tx: &mut dyn Tx, now: Timestamp) -> Stored<Self> {
        let known = tx.all::<KnownName>(now)?.into_iter();
        Ok(Self(known.map(|known| (known.id, known.name)).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, id: &Identity) -> Option<&str> {
        self.0.get(id).map(String::as_str)
    }

    /// The name, or else the identity itself.
    pub fn of<'a>(&'a self, id: &'a Identity) -> &'a str {
        self.get(id).unwrap_or(id.as_str())
    }

    pub fn only<'a>(&self, ids: impl IntoIterator<Item = &'a Identity>) -> Self {
        let named = ids
            .into_iter()
            .filter_map(|id| Some((id.clone(), self.get(id)?.to_owned())));
        Self(named.collect())
    }
}

/// Keeps the name in a person's ID token. An agent's is not kept here, since its subject may be a
/// customer, whose name must go when their calls are erased.
pub(super) fn record(tx: &mut dyn Tx, person: &Caller) -> Stored<()> {
    match person.display_name() {
        Some(name) => tx.put(&KnownName {
            id: person.id.clone(),
            name,
        }),
        None => Ok(()),
    }
}

/// For an access token, which usually says less than an ID token.
pub fn record_if_unknown(tx: &mut dyn Tx, person: &Caller, now: Timestamp) -> Stored<()> {
    match tx.get::<KnownName>(person.id.as_str(), now)? {
        Some(_) => Ok(()),
        None => record(tx, person),
    }
}

pub(super) fn forget(tx: &mut dyn Tx, person: &Identity) -> Stored<()> {
    tx.delete_document(KnownName::KIND, person.as_str())
}
