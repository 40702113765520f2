//! Nodes and commands as child processes of this executable, in a temporary folder.
//!
//! Children have process groups of their own, so Ctrl-C reaches only the demo, which then ends
//! them. A node also stops when its stdin closes, so it does not outlive a demo that was killed.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use withy_model::Error;

use crate::exit::Failure;
use crate::output;

const START_TIME: Duration = Duration::from_secs(60);
/// How long a watch may take to see its changes.
const WATCH_TIME: Duration = Duration::from_secs(60);

pub struct Cluster {
    nodes: Vec<Process>,
    executable: PathBuf,
    folder: TempDir,
}

struct Process {
    child: Child,
    /// Empty until the node serves.
    address: String,
}

fn name(index: usize) -> String {
    format!("n{}", index + 1)
}

impl Cluster {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("withy-demo-").tempdir()?;
        Ok(Self {
            nodes: Vec::new(),
            executable: std::env::current_exe()?,
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn endpoints(&self) -> String {
        self.nodes
            .iter()
            .map(|node| node.address.as_str())
            .collect::<Vec<_>>()
            .join(",")
    }

    /// A command that runs this executable in the demo's folder.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        // Inherited `WITHY_*` variables could point the tour at the user's own cluster.
        for (name, _) in std::env::vars_os() {
            if name != "WITHY_LOG" && name.as_encoded_bytes().starts_with(b"WITHY_") {
                command.env_remove(name);
            }
        }
        command
            .current_dir(self.folder())
            .process_group(0)
            .kill_on_drop(true);
        command
    }

    /// Starts a node that founds the cluster, or joins the first.
    pub async fn add_node(&mut self) -> Result<(), Failure> {
        let join = match self.nodes.first() {
            Some(first) => format!(" --join {}", first.address),
            None => String::new(),
        };
        let index = self.size();
        let flags = format!(" --name {} --listen 127.0.0.1:0{join}", name(index));
        self.start(index, &flags).await
    }

    /// Starts a killed node from its folder alone.
    pub async fn restart(&mut self, index: usize) -> Result<(), Failure> {
        self.start(index, "").await
    }

    /// Starts the node at `index`, and waits until it prints the address that it serves on.
    async fn start(&mut self, index: usize, flags: &str) -> Result<(), Failure> {
        let name = name(index);
        let typed = format!("start --data-dir {name}{flags}");
        output::line(format_args!("$ withy {typed} &"))?;
        let log = self.folder().join(format!("{name}.log"));
        let mut command = self.command();
        command
            .args(typed.split(' '))
            .args(["--output", "json", "--tethered"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()?;
        let stdout = child.stdout.take().expect("stdout is piped");
        let process = Process {
            child,
            address: String::new(),
        };
        if index < self.nodes.len() {
            self.nodes[index] = process;
        } else {
            self.nodes.push(process);
        }
        let mut line = String::new();
        timeout(START_TIME, BufReader::new(stdout).read_line(&mut line))
            .await
            .ok();
        let announcement: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let Some(address) = announcement["address"].as_str() else {
            let log = fs::read_to_string(log).unwrap_or_default();
            let message = format!("node {name} did not start; its log says:\n{log}");
            return Err(Error::internal(message).into());
        };
        self.nodes[index].address = address.to_owned();
        Ok(output::line(format_args!(
            "{name} is serving on {address}"
        ))?)
    }

    pub async fn kill(&mut self, index: usize) -> io::Result<()> {
        let child = &mut self.nodes[index].child;
        output::line(format_args!(
            "$ kill -9 {}   # {}",
            child.id().unwrap_or_default(),
            name(index)
        ))?;
        child.kill().await
    }

    /// Prints a file of the demo's folder.
    pub fn show(&self, file: &str) -> io::Result<()> {
        output::line(format_args!("$ cat {file}"))?;
        output::paragraph(fs::read_to_string(self.folder().join(file))?)
    }

    /// Runs `withy` with the `typed` words, and prints the command and all its output. Any exit
    /// status but `expected` is a failure.
    pub async fn run(&self, typed: &str, expected: i32) -> Result<(), Failure> {
        output::line(format_args!("$ withy {typed}"))?;
        let words = shlex::split(typed).expect("the tour's commands are well quoted");
        // One file for both streams keeps their lines in order.
        let mut printed = tempfile::tempfile_in(self.folder())?;
        let mut command = self.command();
        command.args(words).env("WITHY_ENDPOINTS", self.endpoints());
        let status = command
            .stdin(Stdio::null())
            .stdout(printed.try_clone()?)
            .stderr(printed.try_clone()?)
            .status()
            .await?;
        let mut text = String::new();
        printed.rewind()?;
        printed.read_to_string(&mut text)?;
        output::paragraph(text)?;
        if status.code() != Some(expected) {
            let message = format!("the demo's `withy {typed}` ended with {status}");
            return Err(Error::internal(message).into());
        }
        Ok(())
    }

    /// Starts `withy` with the words of `watch`, which has a limit. Once that is watching, it runs
    /// the `typed` words, and then prints the changes.
    pub async fn watch(&self, watch: &str, typed: &str) -> Result<(), Failure> {
        output::line(format_args!("$ withy {watch} &"))?;
        let mut command = self.command();
        command
            .args(watch.split(' '))
            .env("WITHY_ENDPOINTS", self.endpoints());
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut notices = BufReader::new(child.stderr.take().expect("stderr is piped"));
        let mut notice = String::new();
        notices.read_line(&mut notice).await?;
        output::paragraph(notice)?;
        self.run(typed, 0).await?;
        output::line("$ wait")?;
        let Ok(ended) = timeout(WATCH_TIME, child.wait_with_output()).await else {
            let message = format!("the demo's `withy {watch}` did not see its changes");
            return Err(Error::internal(message).into());
        };
        let ended = ended?;
        output::paragraph(String::from_utf8_lossy(&ended.stdout))?;
        if !ended.status.success() {
            let message = format!("the demo's `withy {watch}` ended with {}", ended.status);
            return Err(Error::internal(message).into());
        }
        Ok(())
    }

    /// Kills the nodes and, once they can no longer write to it, removes the folder.
    pub async fn remove(mut self) -> io::Result<()> {
        for node in &mut self.nodes {
            node.child.kill().await.ok();
        }
        self.folder.close()
    }
}
