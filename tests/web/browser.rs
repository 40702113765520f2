//! One tab of headless Chromium, driven over its debugging pipe. It can reach no host but the
//! cluster's.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::harness::{PATIENCE, ensure, eventually};

/// A site whose name leads to the cluster's address.
pub const REBOUND: &str = "rebound.test";

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --no-proxy-server \
                     --disable-background-networking --disable-component-update --disable-sync --disable-breakpad \
                     --hide-scrollbars --user-data-dir=.";

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    last_id: u64,
    session: Option<Json>,
    _folder: TempDir,
}

impl Browser {
    pub async fn start(host: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#,
                "sh",
            ])
            .args(FLAGS.split(' '));
        command.arg(format!(
            "--host-resolver-rules=MAP {REBOUND} {host}, MAP * ~NOTFOUND, EXCLUDE {host}"
        ));
        command.args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        command
            .current_dir(&folder)
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path())
            .process_group(0);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            last_id: 0,
            session: None,
            _folder: folder,
        };
        let tab = browser
            .send("Target.createTarget", json!({"url": "about:blank"}))
            .await;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session =
            Some(browser.send("Target.attachToTarget", attach).await["sessionId"].take());
        browser
    }

    /// Returns the result, or null if the browser refused.
    async fn send(&mut self, method: &str, params: Json) -> Json {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{message}\0").as_bytes())
            .await
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            timeout(PATIENCE, self.replies.read_until(0, &mut bytes))
                .await
                .unwrap()
                .unwrap();
            let mut reply: Json =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium runs")).unwrap();
            if reply["id"] == self.last_id {
                return reply["result"].take();
            }
        }
    }

    pub async fn open(&mut self, url: &str) {
        self.send("Page.navigate", json!({"url": url})).await;
    }

    pub async fn evaluate(&mut self, expression: &str) -> Json {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.send("Runtime.evaluate", params).await["result"]["value"].take()
    }

    /// Waits until the text of the element that `selector` finds holds `words`.
    pub async fn shows(&mut self, selector: &str, words: &str) {
        let ask = format!("document.querySelector({selector:?})?.textContent");
        eventually(&format!("{selector} shows {words}"), async || {
            let text = self.evaluate(&ask).await;
            ensure(text.as_str().is_some_and(|text| text.contains(words)), text)
        })
        .await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}
