//! Approves several calls with one proof.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::settlement::RefusedCall;
use super::views::CallView;
use super::{AdminContext, Reply, invalid};
use crate::identity::people::{Offered, prove};
use crate::ledger::{Call, Consent, SecretArguments, Stored};

const MAX_CALLS: usize = 200;
/// A freeze waits for one transaction.
const CALLS_PER_TRANSACTION: usize = 25;
const SENT_AT_ONCE: usize = 8;
/// After this long the reply gives the calls as they stand, and the rest are sent in the background.
const SENDING_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selected {
    pub id: Uuid,
    /// Approve only if the call still has this digest.
    pub digest: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// 1 to 200.
    pub calls: Vec<Selected>,
    /// A passkey signs the digests of all the calls at once.
    #[serde(default)]
    pub proof: Offered,
    /// The approver confirms the five points of an enhanced review, for each call that has one.
    #[serde(default)]
    pub checklist: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovedMany {
    /// The calls that took the vote, each as it stands after any sending.
    pub approved: Vec<CallView>,
    pub refused: Vec<RefusedCall>,
}

/// Each vote is for one exact call, so one that is refused does not stop the others.
pub(super) async fn approve(
    admin: &AdminContext,
    _: &str,
    selection: Selection,
) -> Reply<ApprovedMany> {
    let Selection {
        calls,
        proof,
        checklist,
    } = selection;
    let ids: BTreeSet<Uuid> = calls.iter().map(|call| call.id).collect();
    if ids.len() < calls.len() || !(1..=MAX_CALLS).contains(&calls.len()) {
        return Err(invalid(format!("choose 1 to {MAX_CALLS} different calls")));
    }
    let app = admin.app();
    let proven = prove(&app.identity, &admin.person, proof).await?;
    let (mut voted, mut refused) = (Vec::new(), Vec::new());
    for chunk in calls.chunks(CALLS_PER_TRANSACTION) {
        let (chunk, proven) = (chunk.to_vec(), proven.clone());
        let voting = app.ledger.transact(move |ledger, tx, now| {
            let vote = |Selected { id, digest }| {
                let consent = Consent {
                    by: proven.clone(),
                    seen: digest,
                    checklist,
                    secrets: SecretArguments::default(),
                };
                Ok((id, ledger.approve_among_others(tx, id, consent, now)?))
            };
            chunk.into_iter().map(vote).collect::<Stored<Vec<_>>>()
        });
        for (id, outcome) in voting.await? {
            match outcome {
                Ok(call) => voted.push(call),
                Err(reason) => refused.push(RefusedCall { id, reason }),
            }
        }
    }
    if voted.is_empty() {
        return Err(refused.swap_remove(0).reason);
    }
    let ids: Vec<Uuid> = voted.iter().map(Call::id).collect();
    voted.retain(Call::is_ready_to_send);
    let sending = futures_util::stream::iter(voted)
        .for_each_concurrent(SENT_AT_ONCE, |call| app.calls.resume(call).map(drop));
    // The votes are committed, so the housekeeper sends whatever this does not.
    let _ = tokio::time::timeout(SENDING_WAIT, sending).await;
    let latest = (app.ledger).read(move |_, tx, _| {
        ids.into_iter()
            .map(|id| tx.call(id))
            .collect::<Stored<Vec<_>>>()
    });
    let approved = latest.await?.into_iter().flatten();
    Ok(ApprovedMany {
        approved: approved.map(|call| CallView::new(call, admin)).collect(),
        refused,
    })
}
