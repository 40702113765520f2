//! Runs the commands of a documentation page in one shell, and compares their output with what the
//! page shows.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::timeout;

use super::blocks;
use crate::harness::{PATIENCE, isolated};

#[derive(Default)]
struct Step {
    command: String,
    /// `...` stands for any text, and lines may be left out.
    shown: Vec<String>,
}

/// Ends all that the shell started.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (language, block) in blocks(page, &["sh", "console"]) {
        for line in block.lines().filter(|line| !line.is_empty()) {
            match (
                steps.last_mut(),
                if language == "sh" {
                    Some(line)
                } else {
                    line.strip_prefix("$ ")
                },
            ) {
                (Some(open), _) if shlex::split(&open.command).is_none() => {
                    open.command += &format!("\n{line}")
                }
                (_, Some(command)) => steps.push(Step {
                    command: command.to_owned(),
                    shown: Vec::new(),
                }),
                (last, None) => last
                    .expect("output follows a command")
                    .shown
                    .push(line.to_owned()),
            }
        }
    }
    steps
}

/// Without what differs from run to run: versions, the cluster's id, which node leads, and so the
/// columns' widths.
fn quiescent(line: &str) -> String {
    let pieces = line
        .split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .map(|piece| {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            let is_drawn =
                word.len() >= 16 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            let is_node = word
                .strip_prefix("node")
                .is_some_and(|number| number.parse::<u8>().is_ok());
            if is_drawn || is_node {
                piece.replace(word, "#")
            } else {
                piece.to_owned()
            }
        });
    pieces
        .collect::<String>()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn matches(shown: &str, printed: &str) -> bool {
    match shown.split_once("...") {
        None => shown == printed,
        Some((head, tail)) => printed.strip_prefix(head).is_some_and(|rest| {
            (0..=rest.len())
                .filter_map(|start| rest.get(start..))
                .any(|rest| matches(tail, rest))
        }),
    }
}

/// `prelude` runs first. As a reader would, it waits for each node's line before it types on.
pub async fn follow(page: &str, prelude: &str, folder: &Path) {
    let steps = steps(page);
    let records = tempfile::tempdir().unwrap();
    let mut script = format!("{prelude}\n");
    for (number, Step { command, .. }) in steps.iter().enumerate() {
        let record = records
            .path()
            .join(number.to_string())
            .display()
            .to_string();
        script += &format!("{{ {command}\n}} > {record} 2>&1; echo $? > {record}.status\n");
        if command.starts_with("withy start") {
            script += &format!(
                "until grep -q 'is serving' {record}; do kill -0 $! || exit; sleep 0.05; done\n"
            );
        }
    }
    let mut shell = Command::from(isolated("bash"));
    shell
        .args(["-c", &script])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    let mut shell = shell.spawn().unwrap();
    let _group = Group(Pid::from_raw(shell.id().unwrap() as i32).unwrap());
    timeout(10 * PATIENCE, shell.wait()).await.ok();

    assert!(!steps.is_empty());
    for (number, Step { command, shown }) in steps.iter().enumerate() {
        let read = |file: String| fs::read_to_string(records.path().join(file)).unwrap_or_default();
        let printed = read(number.to_string());
        let status = read(format!("{number}.status"));
        let is_no = shown
            .iter()
            .any(|line| line.starts_with("error:") || line.contains("not healthy"));
        assert!(
            !status.is_empty() && (status != "0\n") == is_no,
            "$ {command}\nexit status {status}{printed}"
        );
        let mut lines = printed.lines().map(quiescent);
        for line in shown.iter().filter(|line| *line != "...") {
            assert!(
                lines.any(|it| matches(&quiescent(line), &it)),
                "$ {command}\n{printed}-- lacks\n{line}"
            );
        }
    }
}

#[test]
fn a_shown_line_matches_only_what_it_says() {
    let fits = |shown: &str, printed: &str| matches(&quiescent(shown), &quiescent(printed));
    assert!(
        fits("HA  1  1798275169491895", "HA 1 1800000000000000") && fits("a, ... z", "a, b, c z")
    );
    assert!(
        !fits("HA 1 1798275169491895", "HA 2 1798275169491895")
            && !fits("707", "7070")
            && !fits("a ... z", "a b")
    );
}
