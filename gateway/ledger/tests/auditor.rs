//! Follows the audit log as an auditor would: by its documented format, and from nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use uuid::Uuid;

use super::model::Model;
use super::setup::id;
use crate::base::digest::digest;
use crate::ledger::Tx;
use crate::model::state::State;

#[derive(Deserialize)]
struct Body {
    event: String,
    call: Option<Subject>,
    state: Option<State>,
}

#[derive(Deserialize)]
struct Subject {
    id: Uuid,
}

#[derive(Default)]
pub struct Auditor {
    count: usize,
    hash: String,
    states: BTreeMap<Uuid, State>,
    pub reads: BTreeSet<Uuid>,
}

impl Auditor {
    /// Reads the records since the last time. The log must show exactly what the model says happened.
    pub fn follow(&mut self, tx: &mut dyn Tx, model: &Model) {
        let new = usize::try_from(tx.audit_head().unwrap().seq).unwrap() - self.count;
        for record in tx
            .audit_before(i64::MAX, new.try_into().unwrap())
            .unwrap()
            .into_iter()
            .rev()
        {
            self.count += 1;
            let personal = digest([record.personal.as_ref().unwrap().get()]);
            self.hash = digest([
                self.hash.as_str(),
                &self.count.to_string(),
                record.body.get(),
                &personal,
            ]);
            assert_eq!(record.hash, self.hash, "the chain is broken");
            let Body { event, call, state } = serde_json::from_str(record.body.get()).unwrap();
            match (event.as_str(), call.zip(state)) {
                ("read", Some((call, _))) => {
                    assert!(self.reads.insert(call.id), "a read was recorded twice")
                }
                ("refused", _) | (_, None) => {}
                (_, Some((call, state))) => _ = self.states.insert(call.id, state),
            }
        }
        assert_eq!(
            self.count - self.reads.len(),
            model.records,
            "a decision has no record, or has two"
        );
        for (call, expected) in &model.calls {
            assert_eq!(
                self.states.get(&id(*call)),
                Some(&expected.state),
                "the log has the wrong state for a call"
            );
        }
    }
}
