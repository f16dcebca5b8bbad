//! Brings the rows of a format 1 store up to date, where that takes more than SQL.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::settlement::escrow_polls::schedule_poll;
use super::{Call, CallFilter, KnownUpstream, Ledger, SecretArguments, Stored, Substate, Tx};
use crate::base::clock::after;
use crate::base::progress;
use crate::model::state::State;

/// The kind of document by which a migration says that this step is still to be done.
const PENDING: &str = "upgrade";
const CALLS_PER_PAGE: u32 = 1000;
/// Nothing looks for an older payment by its fingerprint, unless that payment is still open.
const LOOKED_BACK: Duration = Duration::from_secs(31 * 24 * 3600);

impl Ledger {
    /// Runs at start, in the caller's transaction, so a process that is killed midway changes
    /// nothing. `test_assets` names the x402 assets that are worth nothing.
    pub fn upgrade(
        &self,
        tx: &mut dyn Tx,
        upstreams: &[KnownUpstream],
        test_assets: &[String],
        now: Timestamp,
    ) -> Stored<()> {
        let Some(calls) = tx.document(PENDING, "")? else {
            return Ok(());
        };
        let bar = progress::bar(serde_json::from_str(&calls)?, "calls");
        tracing::info!("upgrading the store's calls to format 2");
        for name in tx.pinned_upstreams()? {
            let gone = KnownUpstream {
                prefix: format!("{name}_"),
                name,
                ..KnownUpstream::default()
            };
            tx.put(
                upstreams
                    .iter()
                    .find(|configured| configured.name == gone.name)
                    .unwrap_or(&gone),
            )?;
        }
        super::audit::runs::give_runs_their_pseudonyms(tx)?;
        self.open_meters(tx, now)?;
        each_call(tx, |tx, call| {
            bar.inc(1);
            if now < after(call.counted_at, super::admission::periods::KEPT_FOR) {
                super::admission::totals::count_in_totals(tx, &call)?;
            }
            if call.is_erased() {
                Ok(())
            } else {
                self.upgrade_call(tx, &call, upstreams, test_assets, now)
            }
        })?;
        tx.delete_document(PENDING, "")
    }

    fn upgrade_call(
        &self,
        tx: &mut dyn Tx,
        old: &Call,
        upstreams: &[KnownUpstream],
        test_assets: &[String],
        now: Timestamp,
    ) -> Stored<()> {
        let mut call = old.clone();
        let intent = Arc::make_mut(&mut call.intent);
        let upstream = upstreams
            .iter()
            .find(|known| known.is_or_was(&intent.upstream));
        intent.is_unmetered = !intent.has_manifest;
        let is_sandbox = upstream.is_some_and(|known| known.is_simulated);
        intent.is_simulated = match &intent.x402 {
            // No manifest could then say that a write moves no money, so whatever paid for one, the
            // write itself may have moved real money.
            Some(terms) => test_assets.contains(&terms.asset) && (terms.is_keyless || is_sandbox),
            None => is_sandbox,
        };
        // Format 1 recorded no endpoint. The votes are taken to be for the one that is configured
        // at the upgrade.
        intent.endpoint = upstream
            .map(|known| known.endpoint.clone())
            .unwrap_or_default();
        let is_simulated = intent.is_simulated;
        // Format 1 kept a call's substate only as the code of one of its reasons.
        let substates = [
            Substate::StatusMismatch,
            Substate::ReportedUnpaid,
            Substate::PaymentRequired,
        ];
        let has = |substate: &Substate| {
            old.sent && old.reasons.iter().any(|reason| reason.is(substate.code()))
        };
        call.substate = substates.into_iter().find(has);
        let next_poll_at = call.next_poll(now);
        if is_simulated
            || old.escrow.is_some()
            || call.substate.is_some()
            || old.state.is_open()
            || now < after(old.created_at, LOOKED_BACK)
        {
            super::admission::totals::count_in_new_counters(tx, old)?;
            self.write(tx, Some(old), &call)?;
            tx.writes().update_fingerprints(&call)?;
            schedule_poll(tx, &call, next_poll_at)?;
        }
        Ok(())
    }
}

/// Replaces the secret arguments of every call that still has some, so that the store can encrypt
/// them.
pub fn rewrite_secrets(
    tx: &mut dyn Tx,
    rewrite: impl Fn(&SecretArguments) -> SecretArguments,
) -> Stored<()> {
    for state in [State::Held, State::Queued, State::Dispatched] {
        let calls = tx.calls(&CallFilter {
            state: Some(state),
            ..CallFilter::default()
        })?;
        for call in calls.into_iter().filter(|call| !call.secrets.0.is_empty()) {
            tx.writes().update_call(&Call {
                secrets: rewrite(&call.secrets),
                ..call
            })?;
        }
    }
    Ok(())
}

/// Visits every call of the ledger, newest first, with one page in memory at a time.
pub(super) fn each_call(
    tx: &mut dyn Tx,
    mut visit: impl FnMut(&mut dyn Tx, Call) -> Stored<()>,
) -> Stored<()> {
    let mut filter = CallFilter {
        limit: Some(CALLS_PER_PAGE),
        ..CallFilter::default()
    };
    loop {
        let page = tx.calls(&filter)?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        filter.before = Some(last.id());
        page.into_iter().try_for_each(|call| visit(tx, call))?;
    }
}
