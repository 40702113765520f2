//! One `withy start` process with its folder. It never outlives its [`Node`].

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value as Json;
use tonic::transport::{Channel, Endpoint};
use withy_proto::v1::kv_client::KvClient;

use super::{Output, binary, eventually, isolated};

/// How many lines from the end of a node's log a failing test shows.
const SHOWN_LINES: usize = 80;

/// A fault of the disk or of the node. It needs [`Setup::faults`](super::Setup::faults).
#[derive(Clone, Copy)]
pub enum Fault {
    /// Syncs of the Raft log block.
    StallLog,
    /// Syncs fail with ENOSPC.
    FailSync,
    /// The node sees no free space.
    DiskFull,
    /// The node creates an empty replica of a group that was split off, even while its replica of
    /// the parent group still owns the partitions.
    EagerPlace,
    /// The node pauses in the middle of each batch that it applies, and again before the batch
    /// shows in its in-memory state.
    SlowApply,
}

pub struct Node {
    pub name: String,
    pub dir: PathBuf,
    /// The `withy` that its next start runs.
    pub program: PathBuf,
    /// Its port is 0 until the node has served.
    pub address: String,
    /// Empty until the node has served.
    pub cluster_id: String,
    /// Empty unless it serves HTTP.
    pub http: String,
    pub environment: Vec<(&'static str, String)>,
    stdout: PathBuf,
    stderr: PathBuf,
    /// The logs of the runs before the last.
    earlier_log: String,
    process: Option<Child>,
}

impl Node {
    pub(super) fn new(
        folder: &Path,
        name: &str,
        host: &str,
        environment: Vec<(&'static str, String)>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            dir: folder.join(name),
            program: binary().to_owned(),
            address: format!("{host}:0"),
            cluster_id: String::new(),
            http: String::new(),
            environment,
            stdout: folder.join(format!("{name}.stdout")),
            stderr: folder.join(format!("{name}.stderr")),
            earlier_log: String::new(),
            process: None,
        }
    }

    /// Starts the node with its name, its address and `flags`. Fails with what it printed if it
    /// refuses.
    pub async fn start(&mut self, flags: &[&str]) -> Result<(), Output> {
        let address = self.address.clone();
        let name = self.name.clone();
        let mut all = vec!["--listen", address.as_str(), "--name", name.as_str()];
        all.extend(flags);
        self.launch(&all);
        self.serving().await
    }

    /// Starts the process with its folder and `flags` alone, and does not wait for it.
    pub fn launch(&mut self, flags: &[&str]) {
        assert!(!self.is_running(), "{} is running", self.name);
        let last_log = self.log();
        self.earlier_log.push_str(&last_log);
        let mut command = isolated(&self.program);
        command
            .args(["start", "--output", "json", "--data-dir"])
            .arg(&self.dir)
            .args(flags);
        command.env("WITHY_FAULT_SLOWDOWN", "1");
        command.envs(self.environment.clone()).stdin(Stdio::null());
        command
            .stdout(File::create(&self.stdout).unwrap())
            .stderr(File::create(&self.stderr).unwrap());
        self.process = Some(command.spawn().unwrap());
    }

    /// Waits until the node announces that it serves. Fails with its output if it exits first.
    pub async fn serving(&mut self) -> Result<(), Output> {
        let what = format!("{} serves or exits", self.name);
        let outcome = eventually(&what, async || {
            if let Some(output) = self.reap() {
                return Ok(Err(output));
            }
            let announcement: Json = serde_json::from_slice(&fs::read(&self.stdout)?)?;
            Ok(Ok(announcement))
        });
        let announcement: Json = outcome.await?;
        let address = announcement["address"].as_str().unwrap();
        assert_eq!(announcement["name"], self.name.as_str());
        assert!(
            self.address.ends_with(":0") || self.address == address,
            "{} moved to {address}",
            self.name
        );
        self.address = address.to_owned();
        self.http = announcement["http"].as_str().unwrap_or_default().to_owned();
        self.cluster_id = announcement["cluster_id"].as_str().unwrap().to_owned();
        Ok(())
    }

    /// Starts the node from its folder, and checks that it ends because it is no member any more.
    pub async fn check_turned_away(&mut self) {
        self.launch(&[]);
        self.exited().await.exits(2).says("removed");
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// The process's output, if it has ended by itself.
    pub fn reap(&mut self) -> Option<Output> {
        let status = self.process.as_mut()?.try_wait().unwrap()?;
        self.process = None;
        Some(Output {
            code: status.code(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: self.log(),
        })
    }

    /// Waits until the process ends.
    pub async fn exited(&mut self) -> Output {
        let what = format!("{} exits", self.name);
        eventually(&what, async || Ok(self.reap().ok_or("it still runs")?)).await
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("the node is running"))
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// `kill -9`. With [`Setup::faults`](super::Setup::faults) this is a power cut.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    /// Sends SIGTERM, and checks that the node exits with status 0.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.exited().await.exits(0);
    }

    /// Sends SIGSTOP, and returns once every thread has stopped. On a busy machine they run on for
    /// a while after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), changes).unwrap();
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Kills the node and removes its folder.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.dir).unwrap();
    }

    fn fault_file(&self, fault: Fault) -> PathBuf {
        self.dir.join("faults").join(match fault {
            Fault::StallLog => "stall-log",
            Fault::FailSync => "fail-sync",
            Fault::DiskFull => "disk-full",
            Fault::EagerPlace => "eager-place",
            Fault::SlowApply => "slow-apply",
        })
    }

    pub fn begin(&self, fault: Fault) {
        fs::create_dir_all(self.dir.join("faults")).unwrap();
        fs::write(self.fault_file(fault), "").unwrap();
    }

    /// Turns on a fault that takes a value, such as a clock offset.
    pub fn set_fault(&self, name: &str, value: &str) {
        fs::create_dir_all(self.dir.join("faults")).unwrap();
        fs::write(self.dir.join("faults").join(name), value).unwrap();
    }

    pub fn end(&self, fault: Fault) {
        fs::remove_file(self.fault_file(fault)).unwrap();
    }

    /// Whether it has refused a snapshot that overlaps another of its groups.
    pub fn has_refused_snapshot(&self) -> bool {
        self.dir.join("faults/held-refused").exists()
    }

    /// Whether it has installed a snapshot of `group` since it last started.
    pub fn has_installed(&self, group: u64) -> bool {
        self.log()
            .contains(&format!("installed a snapshot of group {group} from"))
    }

    /// What the node has logged since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    /// The logs of all its runs.
    pub fn whole_log(&self) -> String {
        format!("{}{}", self.earlier_log, self.log())
    }

    /// A plain gRPC connection, with no routing, retries or pings.
    pub async fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address))
            .unwrap()
            .connect()
            .await
            .unwrap()
    }

    pub async fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel().await)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.whole_log();
            let lines: Vec<_> = log.lines().collect();
            let shown = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            eprintln!("-- the log of {} at {}\n{shown}", self.name, self.address);
        }
    }
}
