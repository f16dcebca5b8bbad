//! The one source of the current time, so that tests can move it instead of sleeping.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

/// The system clock by default, or one that moves only when told to.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Mutex<Timestamp>>>);

impl Clock {
    pub fn stopped_at(start: Timestamp) -> Self {
        Self(Some(Arc::new(Mutex::new(start))))
    }

    /// Whole milliseconds, which is what the store keeps.
    pub fn now(&self) -> Timestamp {
        let now = self.0.as_ref().map_or_else(Timestamp::now, |at| *at.lock());
        Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
    }

    /// Moves a stopped clock. The system clock ignores this.
    pub fn advance(&self, by: Duration) {
        if let Some(at) = &self.0 {
            let mut at = at.lock();
            *at = after(*at, by);
        }
    }
}

/// `start + duration`, ending at the last representable instant instead of overflowing.
pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// When to try again something first tried at `since`: the older, the later. `None` once `patience` has run out.
pub fn retry_at(since: Timestamp, now: Timestamp, least: Duration, patience: Duration) -> Option<Timestamp> {
    let age = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    (age < patience).then(|| after(now, (age / 2).clamp(least, Duration::from_secs(3600))))
}
