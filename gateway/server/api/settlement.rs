//! Manual settlement, of one call or of many with one proof.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::calls::check_note;
use super::operation::id_in;
use super::views::{CallView, Settling};
use super::{AdminContext, Reply, invalid};
use crate::identity::people::prove;
use crate::ledger::ManualSettlement;
use crate::model::reason::Reason;
use crate::store::Lane;

const MAX_CALLS: usize = 10_000;
/// Few enough that a payment or a freeze does not wait long behind them.
pub(super) const CALLS_PER_TRANSACTION: usize = 64;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettlingMany {
    /// Up to 10,000 calls that are pending or unknown.
    pub ids: BTreeSet<Uuid>,
    /// How all of them ended. It cannot have `paid`.
    pub settlement: Settling,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SettledMany {
    pub settled: Vec<Uuid>,
    /// These are as they were.
    pub refused: Vec<RefusedCall>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RefusedCall {
    pub id: Uuid,
    pub reason: Reason,
}

impl SettledMany {
    pub(super) fn add<T>(&mut self, id: Uuid, outcome: Reply<T>) {
        match outcome {
            Ok(_) => self.settled.push(id),
            Err(reason) => self.refused.push(RefusedCall { id, reason }),
        }
    }
}

pub(super) async fn settle(
    admin: &AdminContext,
    target: &str,
    settling: Settling,
) -> Reply<CallView> {
    let id = id_in(target)?;
    let manual = checked(admin, settling).await?;
    let settled = admin
        .app()
        .ledger
        .transact(move |ledger, tx, now| ledger.settle(tx, id, manual, now));
    Ok(CallView::new(settled.await??, admin))
}

pub(super) async fn settle_many(
    admin: &AdminContext,
    _: &str,
    SettlingMany { ids, settlement }: SettlingMany,
) -> Reply<SettledMany> {
    if !(1..=MAX_CALLS).contains(&ids.len()) {
        return Err(invalid(format!("choose 1 to {MAX_CALLS} calls")));
    }
    if settlement.paid.is_some() {
        return Err(invalid("a call that was paid in part is settled by itself"));
    }
    let manual = checked(admin, settlement).await?;
    let mut done = SettledMany::default();
    for ids in Vec::from_iter(ids).chunks(CALLS_PER_TRANSACTION) {
        let (to_read, ids, manual) = (ids.to_vec(), ids.to_vec(), manual.clone());
        let settling = admin.app().ledger.transact_prefetching(
            Lane::Others,
            move |ledger, tx, _| {
                to_read
                    .iter()
                    .try_for_each(|id| ledger.read_for_change(tx, *id))
            },
            move |ledger, tx, now| {
                for id in ids {
                    done.add(id, ledger.settle_open(tx, id, manual.clone(), now)?);
                }
                Ok(done)
            },
        );
        done = settling.await?;
    }
    if done.settled.is_empty() {
        return Err(done.refused.swap_remove(0).reason);
    }
    Ok(done)
}

/// Checks the note, and the person's proof if the settlement gives money back.
async fn checked(admin: &AdminContext, settling: Settling) -> Reply<ManualSettlement> {
    let Settling {
        ended,
        paid,
        note,
        evidence,
        answer_may_come,
        proof,
    } = settling;
    evidence
        .iter()
        .chain([&note])
        .try_for_each(|text| check_note(text, 1))?;
    let proof = if ManualSettlement::needs_proof(ended.into(), paid) {
        Some(
            prove(&admin.app().identity, &admin.person, proof)
                .await?
                .proof,
        )
    } else {
        None
    };
    Ok(ManualSettlement {
        state: ended.into(),
        paid,
        by: admin.person.id.clone(),
        proof,
        note,
        evidence,
        answer_may_come,
    })
}
