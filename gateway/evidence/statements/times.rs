//! Reads a column of times, which must all be written in one way.
//!
//! `01/02/2027` can be January or February, and only other rows can tell which. So the column is read
//! in every format at once, and a format drops out at the first cell that it cannot read.

use std::sync::LazyLock;

use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::base::text::quoted;

/// Outside these, a year of two digits or some other number has been misread.
const YEARS: std::ops::Range<i16> = 2000..2200;
static ORDINAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(\d)(?:st|nd|rd|th)\b").expect("the pattern is valid"));

#[derive(Clone, Copy)]
enum Format<'a> {
    /// ISO 8601, which is also how a workbook's dates are read.
    Iso,
    /// A spreadsheet's count of days, in a cell that has lost its format.
    Serial,
    Written(&'a str),
}

impl Format<'_> {
    fn read(self, text: &str, zone: &TimeZone) -> Option<Timestamp> {
        let local: DateTime = match self {
            Self::Iso if !text.contains('-') => return None,
            Self::Iso => match text.parse::<Timestamp>() {
                Ok(instant) => return Some(instant),
                Err(_) => text.parse().ok()?,
            },
            Self::Serial => {
                let seconds = Decimal::from_str_exact(text)
                    .ok()?
                    .checked_mul(86_400.into())?;
                let since = SignedDuration::from_secs(seconds.round().to_i64()?);
                DateTime::from(date(1899, 12, 30)).checked_add(since).ok()?
            }
            Self::Written(format) => {
                // Browsers put a no-break space before AM and PM.
                let text = text.replace(char::is_whitespace, " ");
                DateTime::strptime(format, &*ORDINAL.replace(&text, "$1")).ok()?
            }
        };
        zone.to_timestamp(local)
            .ok()
            .filter(|_| YEARS.contains(&local.year()))
    }
}

pub(super) struct Times<'a> {
    written: &'a [String],
    zone: &'a TimeZone,
    /// The formats that have read every cell so far, each with what it read.
    readings: Vec<(Format<'a>, Vec<Timestamp>)>,
}

fn formats(written: &[String]) -> impl Iterator<Item = Format<'_>> {
    let written = written.iter().map(|format| Format::Written(format));
    [Format::Iso, Format::Serial].into_iter().chain(written)
}

impl<'a> Times<'a> {
    pub fn new(written: &'a [String], zone: &'a TimeZone) -> Self {
        let readings = formats(written)
            .map(|format| (format, Vec::new()))
            .collect();
        Self {
            written,
            zone,
            readings,
        }
    }

    pub fn push(&mut self, text: &str) -> Result<(), String> {
        self.readings.retain_mut(|(format, times)| {
            let time = format.read(text, self.zone);
            times.extend(time);
            time.is_some()
        });
        if !self.readings.is_empty() {
            return Ok(());
        }
        let cause = match formats(self.written).any(|format| format.read(text, self.zone).is_some())
        {
            true => "is not written like the times above it",
            false => "is not a time that the layout knows",
        };
        Err(format!(
            "{} {cause}; write every time like 2027-01-31 14:05:33",
            quoted(text)
        ))
    }

    /// A time from outside the column, unless it can be read in none of its formats or in two ways.
    pub fn read_one(&self, text: &str) -> Option<Timestamp> {
        let mut times = formats(self.written).filter_map(|format| format.read(text, self.zone));
        let first = times.next()?;
        times.all(|time| time == first).then_some(first)
    }

    /// Fails with the index of the first cell that two formats read differently.
    pub fn finish(mut self) -> Result<Vec<Timestamp>, usize> {
        let (_, times) = self.readings.pop().ok_or(0_usize)?;
        let differing = (self.readings.iter()).filter_map(|(_, others)| {
            times
                .iter()
                .zip(others)
                .position(|(one, other)| one != other)
        });
        differing.min().map_or(Ok(times), Err)
    }
}
