//! Progress bars for the work that has no trainer.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error, if that is a terminal. It is cleared when it is dropped.
pub fn bar(work: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:12} {msg}: {percent}%, {eta} left");
    ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(work)
        .with_finish(ProgressFinish::AndClear)
}
