//! How much processor time this node uses, and how much its machine has to spare.
//!
//! Both count, since nodes may share a machine: one with idle workers has no room if its
//! neighbours take every core.

use std::fs;
use std::time::Duration;

use withy_proto::peer::Cpu;
use withy_store::faults;

use super::{Context, now_micros};

/// The unit of /proc/stat, which is a hundredth of a second on x86 and Arm.
const TICK_MICROS: u64 = 10_000;

pub(crate) fn read(context: &Context) -> Cpu {
    let metrics = context.runtime.metrics();
    let workers = metrics.num_workers();
    let percent = faults::setting(&context.folder, "busy-percent");
    if let Some(percent) = percent.and_then(|text| text.parse::<u64>().ok()) {
        return Cpu {
            workers: workers as u32,
            busy_micros: now_micros() / 100 * percent,
            idle_micros: now_micros(),
        };
    }
    let busy = (0..workers).map(|worker| metrics.worker_total_busy_duration(worker));
    let busy: Duration = busy.sum();
    // Only Linux has the file. Elsewhere no machine seems to have room, so load splits no group.
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    Cpu {
        workers: workers as u32,
        busy_micros: busy.as_micros() as u64 / workers as u64,
        idle_micros: idle_ticks(&stat).unwrap_or(0) * TICK_MICROS,
    }
}

/// The first line is the word `cpu`, and then the user, nice, system and idle time of all cores.
fn idle_ticks(stat: &str) -> Option<u64> {
    stat.split_whitespace().nth(4)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_the_fourth_figure_of_all_cores() {
        let stat =
            "cpu  4705 150 1120 16250 520 0 30 0 0 0\ncpu0 2350 70 560 8100 260 0 20 0 0 0\n";
        assert_eq!(idle_ticks(stat), Some(16_250));
        assert_eq!(idle_ticks(""), None);
    }
}
