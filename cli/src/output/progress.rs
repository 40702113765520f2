//! Progress bars and notices. Both go to stderr, and a bar shows only on a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::text::printable;

/// A bar that counts up to `total` bytes. It clears itself when dropped.
pub fn bytes(label: &str, total: u64) -> ProgressBar {
    bar(
        label,
        Some(total),
        "{prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left {msg}",
    )
}

/// A bar that counts up to `total` rows, or with no end if that is unknown. It clears itself when
/// dropped.
pub fn rows(label: &str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => bar(
            label,
            total,
            "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left {msg}",
        ),
        None => bar(label, total, "{spinner} {prefix} {human_pos} rows {msg}"),
    }
}

/// A spinner with the elapsed time, for a wait of unknown length. It clears itself when dropped.
pub fn spinner(label: &str) -> ProgressBar {
    bar(label, None, "{spinner} {prefix} ({elapsed}) {wide_msg}")
}

fn bar(label: &str, total: Option<u64>, template: &str) -> ProgressBar {
    let bar = total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).expect("the templates here are valid"))
        .with_prefix(printable(label).into_owned())
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

/// Tells the user something that is not a result. A failure to write it is ignored.
pub fn notice(text: impl Display) {
    let mut out = io::stderr().lock();
    for line in text.to_string().lines() {
        if writeln!(out, "{}", printable(line)).is_err() {
            return;
        }
    }
}
