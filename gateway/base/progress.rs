//! The progress bar of long work. It is drawn only if standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is cleared when it is dropped.
pub fn bar(total: u64, unit: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {msg}, {eta} left")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style).with_message(unit);
    bar.with_finish(ProgressFinish::AndClear)
}
