//! Logs to standard error, as text or as JSON.

use anyhow::{Context, bail};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Logs only Lango's own events, at any level, because dependencies log payloads and URLs.
pub fn start_logging(default: LevelFilter) -> anyhow::Result<()> {
    let level = std::env::var("LANGO_LOG").map_or(Ok(default), |level| level.parse());
    let level = level.context("LANGO_LOG is one of error, warn, info, debug and trace")?;
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(std::io::stderr);
    let lines = match std::env::var("LANGO_LOG_FORMAT")
        .unwrap_or_default()
        .trim()
        .to_lowercase()
        .as_str()
    {
        "" | "text" => lines.boxed(),
        "json" => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
        _ => bail!("LANGO_LOG_FORMAT is text or json"),
    };
    Ok(tracing_subscriber::registry()
        .with(Targets::new().with_target("lango", level))
        .with(lines)
        .try_init()?)
}
