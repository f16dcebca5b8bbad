//! Keeps one agent from crowding out the others.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::auth::Identity;
use crate::clock::after;
use crate::reason::{Code, Reason};

/// Only a payment that was sent prolongs a burst, so a flood of refusals is judged outside the ledger's transaction.
const BURST_GAP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AgentLimits {
    pub calls_at_once: NonZeroU32,
    pub calls_per_minute: Option<NonZeroU32>,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self { calls_at_once: NonZeroU32::MIN.saturating_add(255), calls_per_minute: None }
    }
}

#[derive(Default)]
struct Use {
    at_once: u32,
    this_minute: u32,
    burst_ends_at: Timestamp,
}

#[derive(Default)]
struct Uses {
    minute: i64,
    by_agent: HashMap<Identity, Use>,
}

pub struct Limiter {
    limits: AgentLimits,
    uses: Mutex<Uses>,
}

/// One of an agent's calls in progress.
pub struct Turn {
    limiter: Arc<Limiter>,
    agent: Identity,
    pub follows_a_payment: bool,
}

impl Limiter {
    pub fn new(limits: AgentLimits) -> Self {
        Self { limits, uses: Mutex::default() }
    }

    pub fn enter(self: &Arc<Self>, agent: &Identity, now: Timestamp) -> Result<Turn, Reason> {
        let mut uses = self.uses.lock();
        let (minute, second) = (now.as_second() / 60, now.as_second() % 60);
        if std::mem::replace(&mut uses.minute, minute) != minute {
            uses.by_agent.retain(|_, used| {
                used.this_minute = 0;
                used.at_once > 0
            });
        }
        let used = uses.by_agent.entry(agent.clone()).or_default();
        let AgentLimits { calls_at_once, calls_per_minute } = self.limits;
        if used.at_once >= calls_at_once.get() {
            let message = format!("This agent has {calls_at_once} calls in progress. Repeat this one when some end.");
            return Err(Code::RateLimited.because(message));
        }
        if let Some(limit) = calls_per_minute.filter(|limit| used.this_minute >= limit.get()) {
            let message = format!("This agent may make {limit} calls a minute. Repeat this one in {} s.", 60 - second);
            return Err(Code::RateLimited.because(message));
        }
        used.at_once += 1;
        used.this_minute += 1;
        Ok(Turn { limiter: self.clone(), agent: agent.clone(), follows_a_payment: now < used.burst_ends_at })
    }
}

impl Turn {
    pub fn note_payment(&self, now: Timestamp) {
        if let Some(used) = self.limiter.uses.lock().by_agent.get_mut(&self.agent) {
            used.burst_ends_at = after(now, BURST_GAP);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(used) = self.limiter.uses.lock().by_agent.get_mut(&self.agent) {
            used.at_once -= 1;
        }
    }
}
