//! pgbench, with a node killed under it.

use super::{finish, tool, url};
use crate::harness::{Cluster, Output, Setup, ensure, eventually};
use crate::query::answer::lines_of;

async fn start() -> Cluster {
    let cluster = Setup::nodes(3).start().await;
    let line = format!("--initialize {}", url(&cluster.nodes[1]));
    finish(tool(&cluster, "pgbench", &line), "").await.exits(0);
    cluster
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for pgbench")]
async fn pgbench_runs_each_script_in_each_mode() {
    let cluster = start().await;
    for script in ["tpcb-like", "simple-update", "select-only"] {
        for mode in ["simple", "extended", "prepared"] {
            let line = format!(
                "-b {script} -M {mode} -c 4 -t 25 --max-tries 1000 {}",
                url(&cluster.nodes[1])
            );
            let report = finish(tool(&cluster, "pgbench", &line), "")
                .await
                .exits(0)
                .text();
            assert!(report.contains("actually processed: 100/100"), "{report}");
        }
    }
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for pgbench")]
async fn the_balances_add_up_after_a_node_is_killed_and_a_client_moves_to_another() {
    let mut cluster = start().await;
    let client = cluster.client().await;
    let history = async || {
        lines_of(&client, "select count(*) from pgbench_history").await[0]
            .parse::<u64>()
            .unwrap()
    };
    let advances = async || {
        let before = history().await;
        eventually("pgbench advances", async || {
            ensure(history().await >= before + 50, before)
        })
        .await;
    };
    let accounts = client.table("pgbench_accounts").await.unwrap();
    let leader = cluster.leader_of(&accounts, 1.into()).await;
    let own = (leader + 1) % 3;
    let line = format!(
        "-M prepared -c 4 -T 3600 --max-tries 1000 {}",
        url(&cluster.nodes[own])
    );
    let pgbench = tool(&cluster, "pgbench", &line).spawn().unwrap();
    advances().await;
    cluster.nodes[leader].kill();
    advances().await;
    cluster.restart(&[leader]).await;
    cluster.healthy().await;
    cluster.nodes[own].kill();
    Output::of(pgbench, b"").await.exits(2);

    // libpq tries each address in turn.
    let addresses = [own, leader]
        .map(|it| cluster.nodes[it].address.as_str())
        .join(",");
    let sums = "select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers), \
                (select sum(bbalance) from pgbench_branches), (select sum(delta) from pgbench_history)";
    let line = format!("-X -At -c '{sums}' postgres://{addresses}/withy");
    let text = finish(tool(&cluster, "psql", &line), "")
        .await
        .exits(0)
        .text();
    let sums = Vec::from_iter(text.trim().split('|').map(|it| it.parse::<i64>().unwrap()));
    assert_eq!(sums, [sums[0]; 4]);
}
