//! What operators set in advance: mandates and freezes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::admission::lost_keys::UnfrozenAfterRollback;
use super::{CommandResult, Ledger, Stored, Tx, is_for_lost_history, lost_history, or_refuse};
use crate::model::audit::{self, Event};
use crate::model::caller::Identity;
use crate::model::freeze::{Freeze, Target};
use crate::model::mandate::{Mandate, Terms};
use crate::model::proof::Proof;
use crate::model::reason::Code;

/// The actor of a quarantine's freeze. It cannot be taken for a person: a subject of the embedded
/// issuer has no blanks, and any other starts with its issuer.
const QUARANTINE: &str = "Lango's quarantine";

impl Ledger {
    /// `agent_owners` are the people who own or added the agent, and so count as its requester.
    pub fn create_mandate(
        &self,
        tx: &mut dyn Tx,
        terms: Terms,
        agent_owners: &[Identity],
        proof: Proof,
    ) -> CommandResult<Mandate> {
        let grantor = self.permissions_of(tx, &terms.created_by, terms.created_at)?;
        if !grantor.may_decide_for(&terms.agent) {
            return Ok(Err(Code::NotAnApprover.because(
                "This agent is in another team, and only its approvers can grant it a mandate.",
            )));
        }
        if terms
            .created_by
            .is_same_person(tx, &terms.agent, terms.created_at)?
        {
            return Ok(Err(Code::SelfApproval.because(
                "Nobody can grant themselves a mandate. Ask someone else.",
            )));
        }
        if terms
            .created_by
            .is_among(tx, agent_owners, terms.created_at)?
        {
            return Ok(Err(
                Code::SelfApproval.because("You own this agent, or added it. Ask someone else.")
            ));
        }
        let caps = [Some(terms.per_call), terms.ask_above];
        if let Some(stray) = caps
            .into_iter()
            .flatten()
            .find(|cap| cap.currency != terms.total.currency)
        {
            let message = format!(
                "A mandate has one currency, but this one has {} and {stray}.",
                terms.total
            );
            return Ok(Err(Code::InvalidCurrency.because(message)));
        }
        if terms.total.amount_minor <= 0 || terms.per_call.amount_minor <= 0 {
            return Ok(Err(Code::InvalidAmount.because(
                "A mandate's total and its limit for one call must be above zero.",
            )));
        }
        if terms.expires_at <= terms.created_at {
            return Ok(Err(
                Code::InvalidRequest.because("A mandate must expire in the future.")
            ));
        }
        if lost_history(tx)?.is_some() {
            return Ok(Err(Code::WrongState.because(
                "The ledger went back to an earlier copy. Unfreeze it first.",
            )));
        }
        let listed = Terms {
            payees: Vec::new(),
            ..terms.clone()
        };
        let event = Event::new(audit::Kind::MandateCreated, terms.created_at)
            .by(&terms.created_by)
            .with(json!({ "mandate": listed, "payees": terms.payees.len(), "proof": proof }))
            .with_personal(json!({ "payees": terms.payees }));
        let mandate = Mandate {
            terms,
            spent_minor: 0,
            spent_by_period: BTreeMap::new(),
            revoked_by: None,
        };
        tx.writes().put_mandate(&mandate)?;
        tx.audit(&event)?;
        Ok(Ok(mandate))
    }

    pub fn revoke_mandate(
        &self,
        tx: &mut dyn Tx,
        id: Uuid,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<Mandate> {
        let mut mandate = or_refuse!(
            tx.mandate(id)?
                .ok_or_else(|| Code::NotFound.because(format!("There is no mandate {id}.")))
        );
        if mandate.revoked_by.is_none() {
            mandate.revoked_by = Some(person.clone());
            tx.writes().put_mandate(&mandate)?;
            tx.audit(
                &Event::new(audit::Kind::MandateRevoked, now)
                    .by(person)
                    .with(json!({ "mandate": id })),
            )?;
        }
        Ok(Ok(mandate))
    }

    /// Revokes the mandates that `name` granted or was granted, since the name may be given to
    /// someone else.
    pub fn revoke_mandates_of(
        &self,
        tx: &mut dyn Tx,
        name: &Identity,
        by: &Identity,
        now: Timestamp,
    ) -> Stored<()> {
        let is_named = |other: &Identity| other.as_str().eq_ignore_ascii_case(name.as_str());
        self.revoke_mandates(
            tx,
            |terms| is_named(&terms.created_by) || is_named(&terms.agent),
            by,
            now,
        )
    }

    pub(super) fn revoke_mandates(
        &self,
        tx: &mut dyn Tx,
        which: impl Fn(&Terms) -> bool,
        by: &Identity,
        now: Timestamp,
    ) -> Stored<()> {
        let mut ending = tx.mandates(u32::MAX)?;
        ending.retain(|mandate| which(&mandate.terms) && mandate.is_active(now));
        ending
            .into_iter()
            .try_for_each(|mandate| self.revoke_mandate(tx, mandate.terms.id, by, now).map(drop))
    }

    /// Returns every freeze now in force.
    pub fn freeze(
        &self,
        tx: &mut dyn Tx,
        target: Target,
        person: &Identity,
        now: Timestamp,
    ) -> Stored<Vec<Freeze>> {
        put_freeze(tx, target, person, now)?;
        tx.freezes()
    }

    /// Notes that an upstream answered twice, and freezes it if it may also have paid twice.
    pub fn quarantine(
        &self,
        tx: &mut dyn Tx,
        upstream: String,
        was_taking_calls: bool,
        now: Timestamp,
    ) -> Stored<()> {
        self.notify_of_quarantine(tx, &upstream, now)?;
        if was_taking_calls {
            self.freeze(
                tx,
                Target::Upstream(upstream),
                &Identity::new(QUARANTINE),
                now,
            )?;
        }
        Ok(())
    }

    /// Lifts exactly the freeze named, and returns those that remain.
    pub fn unfreeze(
        &self,
        tx: &mut dyn Tx,
        target: &Target,
        person: &Identity,
        now: Timestamp,
    ) -> CommandResult<Vec<Freeze>> {
        let (lifted, remaining): (Vec<Freeze>, _) = tx
            .freezes()?
            .into_iter()
            .partition(|freeze| freeze.target == *target);
        if lifted.is_empty() {
            let frozen: Vec<String> = remaining
                .iter()
                .map(|freeze| freeze.target.to_string())
                .collect();
            let others = if frozen.is_empty() {
                "nothing".to_owned()
            } else {
                frozen.join(", ")
            };
            return Ok(Err(Code::NotFound.because(format!(
                "There is no freeze on {target}. Frozen now: {others}."
            ))));
        }
        if let Target::Agent(agent) = target
            && agent.is_same_person(tx, person, now)?
        {
            return Ok(Err(
                Code::SelfApproval.because("Nobody can unfreeze themselves. Ask someone else.")
            ));
        }
        self.invalidate_after_rollback(tx, now)?;
        if lifted.iter().any(|freeze| is_for_lost_history(&freeze.by)) {
            tx.put(&UnfrozenAfterRollback(now))?;
        }
        tx.writes().delete_freeze(target)?;
        tx.audit(
            &Event::new(audit::Kind::Unfrozen, now)
                .by(person)
                .with(json!({ "target": target })),
        )?;
        Ok(Ok(remaining))
    }
}

pub(super) fn put_freeze(
    tx: &mut dyn Tx,
    target: Target,
    by: &Identity,
    now: Timestamp,
) -> Stored<()> {
    tx.audit(
        &Event::new(audit::Kind::Frozen, now)
            .by(by)
            .with(json!({ "target": target })),
    )?;
    // Do not overwrite a rollback freeze: `lost_history` recognises it by its `by` field.
    if target == Target::All && lost_history(tx)?.is_some() {
        return Ok(());
    }
    tx.writes().put_freeze(&Freeze {
        target,
        by: by.clone(),
        at: now,
    })
}
