//! The one source of the current time, so that tests can move it instead of sleeping.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// The system clock by default, or one that moves only when told to.
#[derive(Clone, Debug, Default)]
pub struct Clock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    stopped_at: Option<Mutex<Timestamp>>,
    error_ms: AtomicI64,
}

impl Clock {
    pub fn stopped_at(start: Timestamp) -> Self {
        Self(Arc::new(Shared {
            stopped_at: Some(Mutex::new(start)),
            ..Shared::default()
        }))
    }

    pub fn is_stopped(&self) -> bool {
        self.0.stopped_at.is_some()
    }

    /// Whole milliseconds, which is what the store keeps.
    pub fn now(&self) -> Timestamp {
        let now = self
            .0
            .stopped_at
            .as_ref()
            .map_or_else(Timestamp::now, |at| *at.lock());
        Timestamp::from_millisecond(now.as_millisecond() + self.0.error_ms.load(Ordering::Relaxed))
            .unwrap_or(now)
    }

    /// Monotonic time, which also advances while the machine is suspended.
    pub fn uptime(&self) -> Duration {
        match &self.0.stopped_at {
            Some(at) => at.lock().as_duration().unsigned_abs(),
            None => clock_gettime(ClockId::Boottime)
                .try_into()
                .unwrap_or_default(),
        }
    }

    /// Lets time pass on a stopped clock. The system clock ignores this.
    pub fn advance(&self, by: Duration) {
        if let Some(at) = &self.0.stopped_at {
            let mut at = at.lock();
            *at = after(*at, by);
        }
    }

    /// Skews the reported time by `error`, without advancing `uptime`.
    pub fn set_error(&self, error: SignedDuration) {
        self.0.error_ms.store(
            error.as_millis().try_into().unwrap_or_default(),
            Ordering::Relaxed,
        );
    }
}

/// `start + duration`, ending at the last representable instant instead of overflowing.
pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// The next retry time for work first attempted at `since`. The backoff is half the work's age,
/// between `least` and an hour. `None` once `time_limit` has passed.
pub fn retry_at(
    since: Timestamp,
    now: Timestamp,
    least: Duration,
    time_limit: Duration,
) -> Option<Timestamp> {
    let age = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    (age < time_limit).then(|| after(now, (age / 2).clamp(least, Duration::from_secs(3600))))
}
