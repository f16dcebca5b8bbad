//! Checks the votes that passkeys signed, from the log alone.
//!
//! The chain shows that nobody changed the log after the gateway wrote it. This shows that the
//! gateway did not make a vote up, since it never has a passkey's private key:
//!
//! 1. `passkey_added` gives a person's public key. If they have one already, it must have signed for
//!    the new one. A reset or a removal ends their keys.
//! 2. `passkey_used` holds a signature over digests. It must be by one of that person's keys, and
//!    must not have been recorded before.
//! 3. A `voted` record by passkey uses up one of those digests. Unless it has been erased, its
//!    personal part has the text behind the digest, which must agree with the record.
//!
//! What remains to be trusted is whose each first key is, so the keys are listed for the auditor.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::identity::people::passkeys::webauthn::{
    Assertion, Challenge, PublicKey, Purpose, RelyingParty,
};
use crate::ledger::audit::{Body, Record};
use crate::ledger::signed_votes::{SignedCall, digest_in_round};
use crate::model::audit::Kind;
use crate::model::caller::Identity;
use crate::model::payee::Payee;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Votes {
    pub votes: u64,
    /// Those whose signature was checked. The others rest on the gateway's word.
    pub signed_votes: u64,
    /// In the order in which they were added.
    pub passkeys: Vec<EnrolledKey>,
}

#[derive(Clone, Debug, Serialize)]
pub struct EnrolledKey {
    pub person: Identity,
    pub fingerprint: String,
    pub added_at: Timestamp,
    /// The person's earlier key that signed for this one.
    pub vouched_by: Option<String>,
    /// When it was removed, or its person was reset or removed.
    pub ended_at: Option<Timestamp>,
    pub votes: u64,
    #[serde(skip)]
    public: PublicKey,
}

#[derive(Default)]
pub(super) struct Signatures {
    pub found: Votes,
    /// The challenges that have been answered with something approved.
    answered: HashSet<String>,
    /// What each person has signed and no record has used yet, with the index of the key.
    unused: HashMap<(Identity, String), usize>,
}

/// Why a record does not hold.
type Check = Result<(), &'static str>;

const UNREADABLE: &str = "it cannot be read";

impl Signatures {
    pub fn observe(&mut self, record: &Record) -> Check {
        // Substring tests avoid parsing every record. Each also passes any text with an escape, by
        // which the same word could be spelt in another way.
        let text = record.body.get();
        let kinds = [
            r#""voted""#,
            r#""passkey_used""#,
            r#""account_changed""#,
            r"\u",
        ];
        if !kinds.iter().any(|kind| text.contains(kind)) {
            return Ok(());
        }
        let Ok(body) = Body::of(record) else {
            return if text.contains("passkey") {
                Err(UNREADABLE)
            } else {
                Ok(())
            };
        };
        match body.event {
            Kind::AccountChanged => self.account_changed(&body),
            Kind::PasskeyUsed => self.passkey_used(&body),
            Kind::Voted => self.voted(&body, record),
            _ => Ok(()),
        }
    }

    fn keys_of<'a>(
        &'a self,
        person: &'a Identity,
    ) -> impl Iterator<Item = (usize, &'a EnrolledKey)> {
        let keys = self.found.passkeys.iter().enumerate();
        keys.filter(move |(_, key)| key.person == *person && key.ended_at.is_none())
    }

    /// The index of the key that signed `digest`, if that key is still the person's.
    fn use_signature(&mut self, person: &Identity, digest: String) -> Option<usize> {
        let index = self.unused.remove(&(person.clone(), digest))?;
        (self.found.passkeys[index].ended_at.is_none()).then_some(index)
    }

    fn account_changed(&mut self, body: &Body) -> Check {
        let person = Identity::new(body.detail["person"].as_str().unwrap_or_default());
        let only = match body.detail["change"].as_str() {
            Some("passkey_added") => return self.passkey_added(person, body),
            Some("passkey_removed") => Some(body.detail["passkey"].as_str().ok_or(UNREADABLE)?),
            Some("person_added" | "person_reset" | "person_removed") => None,
            _ => return Ok(()),
        };
        for key in &mut self.found.passkeys {
            if key.person == person && only.is_none_or(|only| only == key.fingerprint) {
                key.ended_at.get_or_insert(body.at);
            }
        }
        Ok(())
    }

    fn passkey_added(&mut self, person: Identity, body: &Body) -> Check {
        let public = PublicKey::deserialize(&body.detail["public_key"]).map_err(|_| UNREADABLE)?;
        let fingerprint = public.fingerprint();
        let is_in_use =
            |key: &EnrolledKey| key.fingerprint == fingerprint && key.ended_at.is_none();
        if self.found.passkeys.iter().any(is_in_use) {
            return Err("it adds a passkey that someone has already");
        }
        let mut vouched_by = None;
        if self.keys_of(&person).next().is_some() {
            let index = (self.use_signature(&person, public.addition()))
                .ok_or("it adds a passkey that none of the person's passkeys signed for")?;
            vouched_by = Some(self.found.passkeys[index].fingerprint.clone());
        }
        self.found.passkeys.push(EnrolledKey {
            person,
            fingerprint,
            added_at: body.at,
            vouched_by,
            ended_at: None,
            votes: 0,
            public,
        });
        Ok(())
    }

    fn passkey_used(&mut self, body: &Body) -> Check {
        let person = body.actor.as_ref().ok_or(UNREADABLE)?;
        let used = Assertion::deserialize(&body.detail).map_err(|_| UNREADABLE)?;
        let (index, key) = (self.keys_of(person))
            .find(|(_, key)| key.fingerprint == used.passkey)
            .ok_or("its passkey was not that person's")?;
        let challenge =
            Challenge::new(Purpose::Proof, person.as_str(), &used.nonce, &used.approves);
        let site = RelyingParty::at(&used.origin).ok_or(UNREADABLE)?;
        site.check_assertion(&used.credential, &challenge, &key.public, 0)
            .map_err(|_| "its signature is not the passkey's, or is for something else")?;
        if !used.approves.is_empty() && !self.answered.insert(challenge.as_hex().to_owned()) {
            return Err("it repeats an earlier signature");
        }
        let signed = used.approves.into_iter();
        (self.unused).extend(signed.map(|digest| ((person.clone(), digest), index)));
        Ok(())
    }

    fn voted(&mut self, body: &Body, record: &Record) -> Check {
        #[derive(Deserialize)]
        struct Personal {
            payee: Option<Payee>,
            detail: SignedCall,
        }
        self.found.votes += 1;
        if body.detail["proof"]["method"] != "passkey" {
            return Ok(());
        }
        let (person, call) = (body.actor.as_ref().zip(body.call.as_ref())).ok_or(UNREADABLE)?;
        let digest = body.detail["digest"].as_str().ok_or(UNREADABLE)?;
        let round = u32::deserialize(&body.detail["round"]).map_err(|_| UNREADABLE)?;
        let index = (self.use_signature(person, digest_in_round(digest.to_owned(), round)))
            .ok_or("no passkey of the voter signed for it")?;
        if let Some(personal) = &record.personal {
            let Personal { payee, detail } =
                serde_json::from_str(personal.get()).map_err(|_| UNREADABLE)?;
            if !detail.is(digest, call, payee.as_ref()) {
                return Err("the passkey signed for another call, amount or payee");
            }
        }
        self.found.signed_votes += 1;
        self.found.passkeys[index].votes += 1;
        Ok(())
    }
}
