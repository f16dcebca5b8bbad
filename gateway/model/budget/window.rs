//! The calendar window, in local time, that a budget counts over.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Window {
    Hour,
    Day,
    /// From Monday.
    Week,
    Month,
    Total,
}

impl Window {
    /// The start of the window that holds `at`, and when the next begins.
    pub fn around(self, at: Timestamp, zone: &TimeZone) -> (Timestamp, Option<Timestamp>) {
        // Date arithmetic fails only in the year 9999. Falling back to one endless window never
        // loosens a budget.
        self.bounds(&at.to_zoned_datetime(zone.clone()))
            .unwrap_or((Timestamp::UNIX_EPOCH, None))
    }

    fn bounds(self, now: &ZonedDateTime) -> Result<(Timestamp, Option<Timestamp>), jiff::Error> {
        let today = now.date();
        let (first_day, length) = match self {
            Self::Total => return Ok((Timestamp::UNIX_EPOCH, None)),
            Self::Hour => {
                let past = now
                    .minute()
                    .minutes()
                    .seconds(now.second())
                    .nanoseconds(now.subsec_nanosecond());
                let start = now.timestamp().checked_sub(past)?;
                return Ok((start, Some(start.checked_add(1.hour())?)));
            }
            Self::Day => (today, 1.day()),
            Self::Week => (
                today.checked_sub(today.weekday().to_monday_zero_offset().days())?,
                1.week(),
            ),
            Self::Month => (today.first_of_month(), 1.month()),
        };
        let start_of = |day: jiff::civil::Date| {
            day.to_zoned_datetime(now.time_zone().clone())
                .map(|start| start.timestamp())
        };
        Ok((
            start_of(first_day)?,
            Some(start_of(first_day.checked_add(length)?)?),
        ))
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::Window;

    fn around(window: Window, at: &str, zone: &str) -> (String, String) {
        let (start, end) = window.around(at.parse().unwrap(), &TimeZone::get(zone).unwrap());
        (start.to_string(), end.unwrap().to_string())
    }

    #[test]
    fn windows_follow_the_local_calendar() {
        let at = "2026-12-31T21:30:10.5Z";
        let pair = |start: &str, end: &str| (format!("{start}:00Z"), format!("{end}:00Z"));
        assert_eq!(
            around(Window::Hour, at, "Asia/Kathmandu"),
            pair("2026-12-31T21:15", "2026-12-31T22:15")
        );
        assert_eq!(
            around(Window::Day, at, "Africa/Nairobi"),
            pair("2026-12-31T21:00", "2027-01-01T21:00")
        );
        assert_eq!(
            around(Window::Week, at, "Africa/Nairobi"),
            pair("2026-12-27T21:00", "2027-01-03T21:00")
        );
        assert_eq!(
            around(Window::Month, at, "Africa/Lagos"),
            pair("2026-11-30T23:00", "2026-12-31T23:00")
        );
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_still_meets_its_neighbours() {
        let (_, end) = around(Window::Day, "2026-04-23T12:00:00Z", "Africa/Cairo");
        let (start, _) = around(Window::Day, "2026-04-24T12:00:00Z", "Africa/Cairo");
        assert_eq!(
            (end.as_str(), start.as_str()),
            ("2026-04-23T22:00:00Z", "2026-04-23T22:00:00Z")
        );
    }
}
