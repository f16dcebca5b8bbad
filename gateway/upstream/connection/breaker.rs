//! A circuit breaker, so that calls to an unhealthy upstream fail fast.

use std::time::Duration;

use jiff::Timestamp;

use crate::base::clock::after;

const FAILURE_THRESHOLD: u32 = 3;
const PROBE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circuit {
    Closed,
    Open,
    /// Half-open: one call is allowed, to probe whether the upstream has recovered.
    Probing,
}

#[derive(Default)]
pub(super) struct Breakers {
    pub reads: Breaker,
    pub side_effects: Breaker,
}

impl Breakers {
    /// Whether the breakers for reads and for side effects have tripped, in that order.
    pub fn tripped(&self) -> (bool, bool) {
        (self.reads.has_tripped(), self.side_effects.has_tripped())
    }
}

/// Counts consecutive calls that got no response. A declined payment is a response.
#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    next_probe_at: Timestamp,
}

impl Breaker {
    pub fn circuit(&self, now: Timestamp) -> Circuit {
        match self.failures {
            ..FAILURE_THRESHOLD => Circuit::Closed,
            _ if now < self.next_probe_at => Circuit::Open,
            _ => Circuit::Probing,
        }
    }

    pub fn has_tripped(&self) -> bool {
        self.failures >= FAILURE_THRESHOLD
    }

    pub fn allows_call(&mut self, now: Timestamp) -> bool {
        let circuit = self.circuit(now);
        if circuit == Circuit::Probing {
            self.next_probe_at = after(now, PROBE_AFTER);
        }
        circuit != Circuit::Open
    }

    pub fn record_failure(&mut self, now: Timestamp) {
        self.failures = self.failures.saturating_add(1);
        self.next_probe_at = after(now, PROBE_AFTER);
    }
}
