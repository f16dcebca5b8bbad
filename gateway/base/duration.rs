//! Parses durations in configuration files and command-line flags.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// Reads `90s`, `24h` or `7d`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| {
        format!(
            "{} is not a length of time such as 30m, 24h or 7d",
            crate::base::text::quoted(text)
        )
    })
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
