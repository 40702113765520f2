//! Running the `withy` command and reading what it printed.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value as Json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::binary;
use super::wait::WORK_PATIENCE;

/// A command for `program` with the tested `withy` on its path, and none of the `WITHY_*` variables
/// of whoever runs the tests.
pub fn isolated(program: impl AsRef<OsStr>) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WITHY_"))
    {
        command.env_remove(name);
    }
    let folder = binary().parent().unwrap().display();
    command.env(
        "PATH",
        format!("{folder}:{}", std::env::var("PATH").unwrap()),
    );
    command
}

/// The `withy` command with the arguments in `line`, which are quoted as in a shell. The process is
/// killed when its handle is dropped.
pub fn withy(line: &str) -> Command {
    command_of(binary(), line)
}

/// As [`withy`], for any program.
pub(super) fn command_of(program: &Path, line: &str) -> Command {
    let mut command = Command::from(isolated(program));
    command
        .args(shlex::split(line).expect("quotes are balanced"))
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The exit status and output of a process that has ended.
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// Feeds `input` to a child of [`withy`], and waits for its end.
    pub async fn of(mut child: Child, input: &[u8]) -> Self {
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // A command may end without reading all of its input.
        let feed = async move { stdin.write_all(input).await.ok() };
        let (_, output) = tokio::join!(feed, timeout(WORK_PATIENCE, child.wait_with_output()));
        let output = output.expect("the command ends").unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self {
            code: output.status.code(),
            stdout: output.stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Checks that the process exited with an error, and did not panic.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(matches!(self.code, Some(1..=4)), "{self:?}");
        self
    }

    /// Checks that stderr holds `words`, in any letter case.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.to_lowercase().contains(&words.to_lowercase()),
            "{words:?} is missing: {self:?}"
        );
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Stdout as one JSON object a line.
    pub fn rows(&self) -> Vec<Json> {
        let parse = |line: &str| {
            serde_json::from_str::<Json>(line).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
        };
        self.text().lines().map(parse).collect()
    }

    /// Stdout as one JSON object.
    pub fn report(&self) -> Json {
        serde_json::from_slice(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    /// The JSON error that ends stderr.
    pub fn error(&self) -> Json {
        let last = self.stderr.lines().last().unwrap_or_default();
        serde_json::from_str(last).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit status {:?}\n-- stdout\n{:.4000}\n-- stderr\n{}",
            self.code,
            self.text(),
            self.stderr
        )
    }
}
