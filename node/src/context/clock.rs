//! The wall clock. It gives versions a readable value and transactions their age. No promise of
//! safety rests on it, and rows expire by `routing::Clocks`, where it has one vote.

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

use withy_store::faults;

/// How far a fault test has set the clock wrong.
static ERROR_MICROS: AtomicI64 = AtomicI64::new(0);

/// Microseconds since 1970.
pub(crate) fn now_micros() -> u64 {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    if faults::AVAILABLE {
        now.saturating_add_signed(ERROR_MICROS.load(Ordering::Relaxed))
    } else {
        now
    }
}

/// Sets the clock wrong by as much as a fault test asks for in the node's folder.
pub(crate) fn read_clock_fault(folder: &Path) {
    if let Some(micros) = faults::setting(folder, "clock").and_then(|text| text.parse().ok()) {
        ERROR_MICROS.store(micros, Ordering::Relaxed);
    }
}
