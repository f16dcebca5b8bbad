//! A circuit breaker, so that callers of a sick upstream hear at once instead of waiting.

use std::time::Duration;

use jiff::Timestamp;

use crate::base::clock::after;

const FAULTS_TO_OPEN: u32 = 3;
const PROBE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circuit {
    Closed,
    Open,
    /// One call may go, to see whether the upstream is back.
    Probing,
}

#[derive(Default)]
pub(super) struct Breakers {
    pub reads: Breaker,
    pub side_effects: Breaker,
}

/// Counts calls in a row that got no answer. A decline is an answer.
#[derive(Default)]
pub(super) struct Breaker {
    faults: u32,
    next_probe_at: Timestamp,
}

impl Breaker {
    pub fn circuit(&self, now: Timestamp) -> Circuit {
        match self.faults {
            ..FAULTS_TO_OPEN => Circuit::Closed,
            _ if now < self.next_probe_at => Circuit::Open,
            _ => Circuit::Probing,
        }
    }

    pub fn has_tripped(&self) -> bool {
        self.faults >= FAULTS_TO_OPEN
    }

    pub fn lets_through(&mut self, now: Timestamp) -> bool {
        let circuit = self.circuit(now);
        if circuit == Circuit::Probing {
            self.next_probe_at = after(now, PROBE_AFTER);
        }
        circuit != Circuit::Open
    }

    pub fn fault(&mut self, now: Timestamp) {
        self.faults = self.faults.saturating_add(1);
        self.next_probe_at = after(now, PROBE_AFTER);
    }
}
