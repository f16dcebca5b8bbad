//! Keeps what outside issuers say of people's groups, so that a vote can be checked again when its
//! call is sent, with no token at hand.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::sign_in;
use crate::base::clock::after;
use crate::identity::tokens::claim_at;
use crate::ledger::{Ledger, OutsideGroups, Stored, Tx};
use crate::model::caller::Caller;

/// The names in a claim that holds a list of them, or one.
pub(super) fn listed_in<'a>(claims: &'a Map<String, Value>, claim: &str) -> Vec<&'a str> {
    match claim_at(claims, claim) {
        Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).collect(),
        single => Vec::from_iter(single.and_then(Value::as_str)),
    }
}

#[derive(PartialEq)]
pub enum TokenKind {
    /// Without the claim, it says that the person has no groups: some issuers omit an empty list.
    Id,
    /// Without the claim it says nothing, since many issuers put groups only in ID tokens.
    Access,
}

pub fn record(
    ledger: &Ledger,
    tx: &mut dyn Tx,
    person: &Caller,
    kind: &TokenKind,
    now: Timestamp,
) -> Stored<()> {
    let teams = ledger.teams();
    let Some((issuer, claim)) =
        (person.id.issuer()).and_then(|issuer| teams.groups_claims.get_key_value(issuer))
    else {
        return Ok(());
    };
    if *kind == TokenKind::Access && claim_at(&person.claims, claim).is_none() {
        return Ok(());
    }
    let listed = listed_in(&person.claims, claim);
    let mapped = teams.groups.values().flat_map(|group| &group.outside);
    let groups: BTreeSet<String> = mapped
        .filter(|(of, name)| of == issuer && listed.contains(&name.as_str()))
        .map(|(_, name)| name.clone())
        .collect();
    let stated_at = match kind {
        TokenKind::Id => now,
        TokenKind::Access => {
            let signed_in_at = person.sign_in().map(|proof| proof.at);
            person
                .issued_at()
                .or(signed_in_at)
                .unwrap_or_default()
                .min(now)
        }
    };
    let mut stated = OutsideGroups {
        person: person.id.clone(),
        groups,
        stated_at,
        fresh_until: after(now, sign_in::LIFETIME),
    };
    // An older token must not bring back a group that a newer one has taken away.
    if let Some(known) = tx.get::<OutsideGroups>(person.id.as_str(), now)?
        && stated.stated_at < known.stated_at
    {
        if !known.groups.is_subset(&stated.groups) {
            return Ok(());
        }
        (stated.groups, stated.stated_at) = (known.groups, known.stated_at);
    }
    tx.put(&stated)
}
