//! Typed access to what the store keeps beside the ledger: people, clients, sign-ins and the like.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Stored, Tx};

pub const PERSON: &str = "person";
pub const SIGN_IN: &str = "sign_in";
pub const LINK: &str = "link";
pub const GRANT: &str = "grant";
pub const CLIENT: &str = "client";
pub const UPSTREAM_LOGIN: &str = "upstream_login";
/// The kinds of document on which it depends whether an OAuth grant is in force.
pub const ACCESS_KINDS: [&str; 3] = [GRANT, PERSON, CLIENT];
/// The kinds of document that authenticate their holder. A rollback may have undone their
/// revocation, so it deletes them all.
pub const SESSION_KINDS: [&str; 4] = [SIGN_IN, LINK, GRANT, UPSTREAM_LOGIN];

pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;

    fn id(&self) -> String;

    /// After this time the document is not returned, and housekeeping deletes it.
    fn expires_at(&self) -> Option<Timestamp> {
        None
    }
}

impl dyn Tx + '_ {
    pub fn get<D: Document>(&mut self, id: &str, now: Timestamp) -> Stored<Option<D>> {
        Ok(unexpired(self.document(D::KIND, id)?, now)?.pop())
    }

    pub fn all<D: Document>(&mut self, now: Timestamp) -> Stored<Vec<D>> {
        unexpired(self.documents(D::KIND, u32::MAX)?, now)
    }

    pub fn put<D: Document>(&mut self, document: &D) -> Stored<()> {
        self.put_document(
            D::KIND,
            &document.id(),
            document.expires_at(),
            &serde_json::to_string(document)?,
        )
    }

    pub fn delete<D: Document>(&mut self, document: &D) -> Stored<()> {
        self.delete_document(D::KIND, &document.id())
    }
}

fn unexpired<D: Document>(
    bodies: impl IntoIterator<Item = String>,
    now: Timestamp,
) -> Stored<Vec<D>> {
    let mut documents = bodies
        .into_iter()
        .map(|body| serde_json::from_str(&body))
        .collect::<Result<Vec<D>, _>>()?;
    documents.retain(|document| document.expires_at().is_none_or(|at| now < at));
    Ok(documents)
}
