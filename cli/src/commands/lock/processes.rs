//! What Linux says about processes in `/proc`. On another system it finds nothing.

use std::fs;

use rustix::process::Pid;

/// `family`, and every process that descends from one of it.
pub fn with_descendants(mut family: Vec<Pid>) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let parents: Vec<(Pid, Pid)> = entries
        .filter_map(|entry| fs::read(entry.path().join("stat")).ok())
        .filter_map(|stat| pid_and_parent(&String::from_utf8_lossy(&stat)))
        .collect();
    let mut next = 0;
    while let Some(&member) = family.get(next) {
        for &(pid, parent) in &parents {
            if parent == member && !family.contains(&pid) {
                family.push(pid);
            }
        }
        next += 1;
    }
    family
}

/// Reads `PID (NAME) STATE PARENT ..`, in which the name may hold any character.
fn pid_and_parent(stat: &str) -> Option<(Pid, Pid)> {
    let (pid, _) = stat.split_once(' ')?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    let parent = after_name.split(' ').nth(1)?;
    Some((parse_pid(pid)?, parse_pid(parent)?))
}

fn parse_pid(text: &str) -> Option<Pid> {
    let number: i32 = text.parse().ok()?;
    Pid::from_raw(number.max(0))
}

/// Whether this process ignores the signal of this number.
pub fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = field.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1u64 << (signal - 1)) != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_parent() {
        let (pid, parent) = pid_and_parent("41 (a) S 1 b) S 7 41 41").unwrap();
        assert_eq!((pid.as_raw_pid(), parent.as_raw_pid()), (41, 7));
    }
}
