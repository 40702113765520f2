//! A child process that never outlives its handle, and polling with a timeout.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::Result;

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_COMMAND: Duration = Duration::from_secs(3_600);
const POLL: Duration = Duration::from_millis(10);
/// The unit of the times in `/proc`, which Linux fixes whatever its own tick is.
const TICK_MS: u64 = 10;

pub struct Process {
    child: Child,
    name: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Starts `command`. Its output goes to files in `folder`, so it never waits for a reader.
    pub fn spawn(command: &mut Command, folder: &Path, name: &str) -> Result<Self> {
        let stdout = folder.join(format!("{name}.out"));
        let stderr = folder.join(format!("{name}.log"));
        command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout)?)
            .stderr(File::create(&stderr)?);
        let child = command
            .spawn()
            .map_err(|cause| format!("cannot run {}: {cause}", command.get_program().display()))?;
        Ok(Self {
            child,
            name: name.to_owned(),
            stdout,
            stderr,
        })
    }

    /// Whether the process has ended. If it failed, the error holds the end of its log.
    pub fn has_ended(&mut self) -> Result<bool> {
        match self.child.try_wait()? {
            Some(status) if !status.success() => {
                let log = fs::read_to_string(&self.stderr)?;
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(10)..].join("\n");
                Err(format!("{} ended with {status}:\n{tail}", self.name).into())
            }
            status => Ok(status.is_some()),
        }
    }

    /// Waits for the first line that it prints, which is JSON.
    pub async fn report(&mut self) -> Result<serde_json::Value> {
        let began = Instant::now();
        loop {
            let ended = self.has_ended()?;
            if let Some((line, _)) = fs::read_to_string(&self.stdout)?.split_once('\n') {
                return Ok(serde_json::from_str(line)?);
            }
            if ended || began.elapsed() > LONGEST_COMMAND {
                return Err(format!("{} printed no report", self.name).into());
            }
            sleep(POLL).await;
        }
    }

    /// Returns the report only once the process has ended, since a command can print one and then
    /// fail.
    pub async fn finish(mut self) -> Result<serde_json::Value> {
        let report = self.report().await?;
        while !self.has_ended()? {
            sleep(POLL).await;
        }
        Ok(report)
    }

    /// As `kill -9`. It does nothing to a process that has ended.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_bytes(&self) -> Result<u64> {
        self.status_bytes("VmHWM:")
    }

    /// Resident memory without the files that it maps.
    pub fn anonymous_bytes(&self) -> Result<u64> {
        self.status_bytes("RssAnon:")
    }

    fn status_bytes(&self, label: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .ok_or("/proc shows no memory use")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1_024)
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        // The second field is a name in parentheses that may hold spaces; the times are the 14th
        // and the 15th.
        let (_, fields) = stat.rsplit_once(')').ok_or("/proc shows no process name")?;
        let mut ticks = 0;
        for field in fields.split_whitespace().skip(11).take(2) {
            ticks += field.parse::<u64>()?;
        }
        Ok(Duration::from_millis(ticks * TICK_MS))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Finds free loopback ports, for servers that must know one another's ports beforehand. All are
/// held until the last is found, so that they differ.
pub fn free_addresses(count: usize) -> Result<Vec<String>> {
    let listeners = (0..count)
        .map(|_| TcpListener::bind("127.0.0.1:0"))
        .collect::<std::io::Result<Vec<_>>>()?;
    listeners
        .iter()
        .map(|listener| Ok(listener.local_addr()?.to_string()))
        .collect()
}

/// Polls `probe` until it gives a value or an error, or [`WAIT_TIMEOUT`] passes.
pub async fn wait_for<T>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let probing = async {
        loop {
            if let Some(outcome) = probe().await.transpose() {
                return outcome;
            }
            sleep(10 * POLL).await;
        }
    };
    timeout(WAIT_TIMEOUT, probing)
        .await
        .map_err(|_| format!("waited {WAIT_TIMEOUT:?} for {what}"))?
}

/// Runs a whole program. It drops `work` at a signal that would otherwise leave its children
/// running.
pub async fn until_interrupted(work: impl Future<Output = Result<()>>) -> ExitCode {
    let guarded = async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::select! {
            outcome = Box::pin(work) => return outcome,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Err("interrupted".into())
    };
    let outcome: Result<()> = guarded.await;
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
