//! Lines of plain text on stdout, and the wording of numbers in them.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

/// Prints one line as it is, with nothing escaped, and flushes it.
pub fn line(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{text}")?;
    out.flush()
}

/// Prints lines for people, with their control characters escaped.
pub fn paragraph(text: impl Display) -> io::Result<()> {
    for part in text.to_string().lines() {
        line(printable(part))?;
    }
    Ok(())
}

/// Escapes control characters, which could drive a terminal, and Unicode's bidirectional overrides
/// and isolates, which could reorder what it shows.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// A count with its noun in the singular or the plural: `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "index") => format!("{count} indexes"),
        (_, "entry") => format!("{count} entries"),
        (_, "watch") => format!("{count} watches"),
        _ => format!("{count} {noun}s"),
    }
}

/// A time as a flag takes it, in the largest unit that divides it: `90s`, `24h`, `30d`.
pub fn duration(time: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    const DAY: u128 = 86_400 * SECOND;
    let nanos = time.as_nanos();
    if nanos > DAY && nanos.is_multiple_of(DAY) {
        return format!("{}d", nanos / DAY);
    }
    for (unit, name) in [
        (3_600 * SECOND, "h"),
        (60 * SECOND, "m"),
        (SECOND, "s"),
        (1_000_000, "ms"),
        (1_000, "us"),
    ] {
        if nanos.is_multiple_of(unit) {
            return format!("{}{name}", nanos / unit);
        }
    }
    format!("{nanos}ns")
}

/// A fraction of 1 as in `12.5%`.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}
