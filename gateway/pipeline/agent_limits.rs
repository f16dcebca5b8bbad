//! Concurrency and rate limits for each agent, so that one cannot starve the others.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::base::clock::Clock;
use crate::model::caller::Identity;
use crate::model::reason::{Code, Reason};

/// Past this many agents, the rate limiter forgets those that have been idle for a minute.
const MAX_AGENTS_TRACKED: usize = 100_000;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AgentLimits {
    pub calls_at_once: NonZeroU32,
    pub calls_per_minute: Option<NonZeroU32>,
}

impl Default for AgentLimits {
    fn default() -> Self {
        Self {
            calls_at_once: NonZeroU32::MIN.saturating_add(255),
            calls_per_minute: None,
        }
    }
}

impl governor::clock::Clock for Clock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.uptime()
    }
}

type AgentRates =
    RateLimiter<Identity, HashMapStateStore<Identity>, Clock, NoOpMiddleware<Duration>>;

pub struct Limiter {
    calls_at_once: NonZeroU32,
    in_progress: Mutex<HashMap<Identity, u32>>,
    calls_per_minute: Option<(NonZeroU32, AgentRates)>,
}

/// One of an agent's calls in progress.
pub struct AgentPermit {
    limiter: Arc<Limiter>,
    agent: Identity,
}

impl Limiter {
    pub fn new(
        AgentLimits {
            calls_at_once,
            calls_per_minute,
        }: AgentLimits,
        clock: Clock,
    ) -> Self {
        let rates = |limit| {
            (
                limit,
                RateLimiter::hashmap_with_clock(Quota::per_minute(limit), clock),
            )
        };
        Self {
            calls_at_once,
            in_progress: Mutex::default(),
            calls_per_minute: calls_per_minute.map(rates),
        }
    }

    pub fn enter(self: &Arc<Self>, agent: &Identity) -> Result<AgentPermit, Reason> {
        let (mut in_progress, at_once) = (self.in_progress.lock(), self.calls_at_once);
        if in_progress
            .get(agent)
            .is_some_and(|count| *count >= at_once.get())
        {
            let message = format!(
                "This agent has {at_once} calls in progress. Repeat this one when some end."
            );
            return Err(Code::RateLimited.because(message));
        }
        if let Some((limit, rates)) = &self.calls_per_minute {
            if rates.len() > MAX_AGENTS_TRACKED {
                rates.retain_recent();
            }
            rates.check_key(agent).map_err(|refused| {
                let seconds = refused
                    .wait_time_from(rates.clock().uptime())
                    .as_millis()
                    .div_ceil(1000);
                Code::RateLimited.because(format!(
                    "This agent may make {limit} calls a minute. Repeat this one in {seconds} s."
                ))
            })?;
        }
        *in_progress.entry(agent.clone()).or_default() += 1;
        Ok(AgentPermit {
            limiter: self.clone(),
            agent: agent.clone(),
        })
    }
}

impl Drop for AgentPermit {
    fn drop(&mut self) {
        let mut in_progress = self.limiter.in_progress.lock();
        match in_progress.get_mut(&self.agent) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(in_progress.remove(&self.agent)),
        }
    }
}
