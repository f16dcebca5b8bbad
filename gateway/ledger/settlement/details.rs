//! Keeps a provider's details with their call, and recovers them from callbacks that were stored
//! before their format named any.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::callbacks::{Callback, Notice, named_call};
use crate::ledger::documents::Document;
use crate::ledger::{Call, Ledger, Stored, Tx};
use crate::model::provider_details::ReportedDetails;
use crate::model::state::State;

const CALLBACKS_PER_STEP: u32 = 64;

/// How far the stored callbacks have been read again with one set of formats.
#[derive(Serialize, Deserialize)]
struct Recovery {
    formats: String,
    /// The last callback that was read. `None` once they all have been.
    after_seq: Option<i64>,
}

impl Document for Recovery {
    const KIND: &str = "callback-recovery";

    fn id(&self) -> String {
        self.formats.clone()
    }
}

impl Call {
    pub(super) fn add_details(&mut self, reported: &ReportedDetails) {
        self.provider.add(reported, self.intent.currency());
        if self.state == State::Succeeded {
            self.provider.failure = None;
        }
        if self.is_erased() {
            self.provider.erase_personal_data();
        }
    }
}

impl Ledger {
    /// Stores whatever is new in `reported`. The call's state and money stay as they are.
    pub(in crate::ledger) fn keep_details(
        &self,
        tx: &mut dyn Tx,
        call: Call,
        reported: &ReportedDetails,
    ) -> Stored<Call> {
        if reported.is_empty() {
            return Ok(call);
        }
        let mut next = call.clone();
        next.add_details(reported);
        if next.provider != call.provider {
            self.write(tx, Some(&call), &next)?;
        }
        Ok(next)
    }

    /// Reads the next few stored callbacks again, and keeps their details. It settles nothing: an
    /// old callback may have been overtaken by later evidence. Returns whether there are more.
    ///
    /// `formats` identifies the routes and their formats, so that an edit starts a new pass. `read`
    /// gives a callback's upstream, and what its format now finds in it.
    pub fn recover_details(
        &self,
        tx: &mut dyn Tx,
        formats: &str,
        read: impl Fn(&Callback) -> Option<(String, Notice)>,
        now: Timestamp,
    ) -> Stored<bool> {
        let recovery = tx.get::<Recovery>(formats, now)?;
        let Some(after_seq) = recovery.map_or(Some(0), |recovery| recovery.after_seq) else {
            return Ok(false);
        };
        let page = tx.callbacks_after(after_seq, CALLBACKS_PER_STEP)?;
        let after_seq = page.last().map(|(seq, _)| *seq);
        for (_, mut callback) in page {
            let Some((upstream, notice)) = read(&callback) else {
                continue;
            };
            let call = match callback.call {
                Some(id) => tx.call(id)?,
                None => named_call(tx, &upstream, &notice)?,
            };
            if let Some(call) = call {
                self.keep_details(tx, call, &notice.report.details)?;
            } else if callback.match_at.is_some()
                && let Some(waiting) = &mut callback.notice
            {
                waiting.report.details = notice.report.details;
                tx.put_callback(&callback)?;
            }
        }
        tx.put(&Recovery {
            formats: formats.to_owned(),
            after_seq,
        })?;
        Ok(after_seq.is_some())
    }
}
