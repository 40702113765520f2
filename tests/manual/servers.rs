//! docs/operating.md, with a network namespace and a folder for each of its machines.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Stdio;

use futures::future::join_all;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

use super::{blocks, section};
use crate::harness::{PATIENCE, WorkerPool, isolated};

const PAGE: &str = include_str!("../../docs/operating.md");
const WRITERS: usize = 3;

/// The reader's machine is `desk`, which also holds the switch.
const WIRING: &str = "
    mkdir desk; ip netns add $NET-desk
    ip -n $NET-desk link add switch up type bridge
    ip -n $NET-desk address add 10.0.0.100/24 dev switch
    ip -n $NET-desk link set lo up
    for n in 1 2 3; do
        server=$NET-10.0.0.$n; mkdir 10.0.0.$n; ip netns add $server
        ip -n $NET-desk link add port$n up master switch type veth peer name eth0 netns $server
        ip -n $server address add 10.0.0.$n/24 dev eth0
        ip -n $server link set eth0 up; ip -n $server link set lo up
    done";
const UNWIRING: &str = "for machine in desk 10.0.0.{1,2,3}; do
        ip netns pids $NET-$machine | xargs -r kill -9; ip netns delete $NET-$machine
    done";
const AT_DESK: &str = r#"ssh() { (cd "../$1" && ip netns exec "$NET-$1" env -i PATH="$PATH" sh -c "${*:2}"); }
    [ ! -e withy.env ] || . ./withy.env"#;

struct Machines {
    net: String,
    folder: TempDir,
}

impl Machines {
    fn wire() -> Self {
        let machines = Self {
            net: format!("withy-{}", std::process::id()),
            folder: tempfile::tempdir().unwrap(),
        };
        assert!(machines.outside(&format!("set -e; {WIRING}")));
        machines
    }

    fn outside(&self, script: &str) -> bool {
        isolated("bash")
            .args(["-c", script])
            .env("NET", &self.net)
            .current_dir(&self.folder)
            .status()
            .unwrap()
            .success()
    }

    /// Returns the script's stdout. Files take it, since a node that the script leaves running
    /// would keep a pipe open.
    async fn run(&self, script: &str) -> String {
        let streams = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut shell = Command::from(isolated("ip"));
        shell.args([
            "netns",
            "exec",
            &format!("{}-desk", self.net),
            "bash",
            "-euc",
            &format!("{AT_DESK}\n{script}"),
        ]);
        shell
            .env("NET", &self.net)
            .current_dir(self.folder.path().join("desk"))
            .stdin(Stdio::null());
        shell
            .stdout(File::create(&streams[0]).unwrap())
            .stderr(File::create(&streams[1]).unwrap());
        let status = timeout(2 * PATIENCE, shell.status()).await;
        let [stdout, stderr] = streams.map(|file| fs::read_to_string(file).unwrap());
        assert!(
            matches!(status, Ok(Ok(status)) if status.success()),
            "{script}\n{status:?}\n{stdout}{stderr}"
        );
        stdout
    }

    async fn follow(&self, heading: &str) -> String {
        self.run(
            &blocks(section(PAGE, heading), &["sh"])
                .into_iter()
                .map(|(_, it)| it)
                .collect::<String>(),
        )
        .await
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.outside("tail -n 40 */withy.log >&2");
        }
        self.outside(UNWIRING);
    }
}

#[tokio::test]
#[cfg_attr(not(has_netns), ignore = "needs WITHY_NETNS")]
async fn three_servers_are_set_up_restarted_backed_up_and_restored() {
    let machines = &Machines::wire();
    for heading in ["Make certificates", "Start the nodes", "Connect"] {
        machines.follow(heading).await;
    }
    assert!(
        machines
            .run("withy status")
            .await
            .contains("healthy, can lose 1 node")
    );
    machines.run("seq 2000 | sed '1i id,size' | sed '2,$s/.*/&,&/' > items.csv; withy import items.csv --table items --key id").await;
    machines
        .run("withy index create by_size --table items --on size --global")
        .await;

    // Any request that fails ends its script, and so the test.
    let pool = WorkerPool::default();
    let acknowledged = &RefCell::new(BTreeSet::new());
    let mut before_backup = BTreeSet::new();
    let writers = (0..WRITERS).map(|writer| {
        let mut step = 0;
        pool.repeat(async move || {
            step += 1;
            let key = format!("{writer}-{step}");
            let script = format!(
                "export WITHY_TOKEN=$(cat app.token); withy put {key} {key} >&2; withy get {key}"
            );
            assert_eq!(machines.run(&script).await.trim(), key);
            acknowledged.borrow_mut().insert(key);
        })
    });
    let work = async {
        pool.advance(3).await;
        let pids = "cat ../10.0.0.*/withy.pid";
        let old = machines.run(pids).await;
        machines.follow("Restart or upgrade").await;
        assert!(
            machines
                .run(pids)
                .await
                .lines()
                .all(|pid| !old.lines().any(|it| it == pid))
        );
        pool.advance(3).await;
        before_backup = acknowledged.borrow().clone();
        machines.follow("Back up").await;
        pool.advance(3).await;
    };
    pool.during(join_all(writers), work).await;

    machines.follow("Try the backup").await;
    let mut live = Vec::new();
    let mut restored = Vec::new();
    for (rows, flags) in [
        (&mut live, ""),
        (&mut restored, "--endpoints 127.0.0.1:7440 --ca-cert ''"),
    ] {
        machines.run(&format!("withy verify {flags}")).await;
        for listing in [
            "scan --table items",
            "find --index by_size --eq 1234",
            "scan",
        ] {
            rows.push(
                machines
                    .run(&format!("withy {listing} --output csv {flags}"))
                    .await,
            );
        }
    }
    assert_eq!(
        (&live[..2], live[0].lines().count(), live[1].lines().count()),
        (&restored[..2], 2_001, 2)
    );
    let saved: BTreeSet<_> = restored[2].lines().collect();
    assert!(saved.is_subset(&live[2].lines().collect()));
    assert!(
        before_backup
            .iter()
            .all(|key| saved.iter().any(|row| row.starts_with(&format!("{key},"))))
    );
    assert_eq!(live[2].lines().count(), 1 + acknowledged.borrow().len());
}
