//! Which records a pack is about.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::PackError;
use crate::base::text::quoted;
use crate::ledger::audit::Body;
use crate::model::caller::Identity;
use crate::model::run::RunId;

#[derive(Clone, Debug)]
pub enum Scope {
    /// If `agent` is `None`, exactly one agent must have used the run id.
    Run { run: RunId, agent: Option<Identity> },
    /// An agent's calls without a run id, from the start of a day on.
    Unnamed { agent: Identity, since: Timestamp },
    /// `from` is inclusive and `to` exclusive. Either may be open.
    Period {
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    },
}

impl Scope {
    /// Parses a period. Each end is an instant, or an inclusive day in `zone`.
    pub fn period(
        from: Option<&str>,
        to: Option<&str>,
        zone: &TimeZone,
    ) -> Result<Self, PackError> {
        let from = from.map(|text| instant(text, zone, Ok)).transpose()?;
        let to = to
            .map(|text| instant(text, zone, Date::tomorrow))
            .transpose()?;
        if from.zip(to).is_some_and(|(from, to)| to <= from) {
            return Err(PackError::Period(
                "the period must end after it begins".to_owned(),
            ));
        }
        Ok(Self::Period { from, to })
    }

    pub(super) fn covers(&self, body: &Body) -> bool {
        let call = body.call.as_ref();
        match self {
            Self::Run { run, agent } => call.is_some_and(|call| {
                call.run.as_ref() == Some(run) && (agent.is_none() || call.agent == *agent)
            }),
            Self::Unnamed { agent, since } => {
                *since <= body.at
                    && call.is_some_and(|call| {
                        call.run.is_none() && call.agent.as_ref() == Some(agent)
                    })
            }
            Self::Period { from, to } => {
                from.is_none_or(|from| from <= body.at) && to.is_none_or(|to| body.at < to)
            }
        }
    }

    pub(super) fn ends_at(&self) -> Option<Timestamp> {
        if let Self::Period { to, .. } = self {
            *to
        } else {
            None
        }
    }
}

fn instant(
    text: &str,
    zone: &TimeZone,
    edge: fn(Date) -> Result<Date, jiff::Error>,
) -> Result<Timestamp, PackError> {
    let text = text.trim();
    // Use a strict format: `Date::from_str` would accept a time without a zone and drop its hour.
    let day = || {
        Some(
            edge(Date::strptime("%F", text).ok()?)
                .ok()?
                .to_zoned_datetime(zone.clone())
                .ok()?
                .timestamp(),
        )
    };
    text.parse().ok().or_else(day).ok_or_else(|| {
        let examples = "a day such as 2026-06-01, nor an instant such as 2026-06-01T09:00:00Z";
        PackError::Period(format!("{} is neither {examples}", quoted(text)))
    })
}

/// Omits the agent's name, which is untrusted, since OSCAL renders titles as Markdown.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { run, .. } => write!(f, "run {}", run.as_str()),
            Self::Unnamed { since, .. } => {
                write!(f, "an agent's calls without a run id since {since}")
            }
            Self::Period {
                from: None,
                to: None,
            } => f.write_str("the whole log"),
            Self::Period {
                from: Some(from),
                to: None,
            } => write!(f, "the period since {from}"),
            Self::Period {
                from: None,
                to: Some(to),
            } => write!(f, "the period before {to}"),
            Self::Period {
                from: Some(from),
                to: Some(to),
            } => write!(f, "the period from {from} to {to}"),
        }
    }
}
