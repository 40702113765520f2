//! The command of `withy lock` as a child process, which can be ended with all that it started.
//!
//! It gets a process group of its own, except at a terminal, which only the foreground group may
//! read. There it stays in that of `withy`, and its descendants are looked up one by one.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use withy_model::Error;

use super::processes::with_descendants;

/// Waits for the end of stdin, which comes when `withy` dies, and then kills its argument.
const WATCHDOG: &str = r#"read -r line; kill -s KILL -- "$1""#;

pub struct Job {
    child: Child,
    pid: Pid,
    has_own_group: bool,
    /// Kills the command if `withy` is killed, after which nothing would renew the lock. It is
    /// `None` on a system with no `sh`.
    watchdog: Option<Child>,
}

impl Job {
    /// The first of `words` is the program.
    pub fn start(words: &[&OsStr], fence: u64) -> Result<Self, Error> {
        let Some((program, arguments)) = words.split_first() else {
            return Err(Error::invalid("give a command after --"));
        };
        let has_own_group = !io::stdin().is_terminal() && !io::stderr().is_terminal();
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("WITHY_FENCE", fence.to_string())
            .kill_on_drop(true);
        if has_own_group {
            command.process_group(0);
        }
        let child = command.spawn().map_err(|cause| {
            Error::invalid(format!("cannot run {}: {cause}", program.display()))
        })?;
        let pid = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .ok_or_else(|| Error::internal("the command has no process id"))?;
        Ok(Self {
            child,
            pid,
            has_own_group,
            watchdog: start_watchdog(pid, has_own_group).ok(),
        })
    }

    /// Waits for the command to end. It may be cancelled.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        self.stop_watchdog();
        Ok(status)
    }

    /// Sends the command the signal of this number, unless the terminal has sent it already.
    pub fn pass_on(&self, number: u8) {
        let Some(signal) = Signal::from_named_raw(i32::from(number)) else {
            return;
        };
        if self.has_own_group {
            kill_process_group(self.pid, signal).ok();
        } else if signal != Signal::INT && signal != Signal::QUIT {
            kill_process(self.pid, signal).ok();
        }
    }

    /// Asks the command and its descendants to end. Kills those that are left when the command has
    /// ended, or after `grace`.
    pub async fn end(&mut self, grace: Duration) {
        // They are looked up first, since one whose parent has ended can no longer be found.
        let family = with_descendants(vec![self.pid]);
        self.signal_all(&family, Signal::TERM);
        timeout(grace, self.child.wait()).await.ok();
        self.signal_all(&with_descendants(family), Signal::KILL);
        self.wait().await.ok();
    }

    /// Each process gets the signal once.
    fn signal_all(&self, family: &[Pid], signal: Signal) {
        if self.has_own_group {
            kill_process_group(self.pid, signal).ok();
        }
        for &pid in family {
            if rustix::process::getpgid(Some(pid)) != Ok(self.pid) || !self.has_own_group {
                kill_process(pid, signal).ok();
            }
        }
    }

    /// It is killed before its stdin is closed, or it would kill what the command left running.
    fn stop_watchdog(&mut self) {
        if let Some(mut watchdog) = self.watchdog.take() {
            watchdog.start_kill().ok();
        }
    }
}

fn start_watchdog(pid: Pid, whole_group: bool) -> io::Result<Child> {
    let sign = if whole_group { "-" } else { "" };
    let victim = format!("{sign}{}", pid.as_raw_pid());
    Command::new("/bin/sh")
        .args(["-c", WATCHDOG, "withy-lock", victim.as_str()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}
