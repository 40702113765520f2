//! How many nodes a lookup of one row contacts, as the cluster grows and is rebalanced.

use withy_client::{Client, IndexKind};

use crate::cluster::{Result, Withy, wait_for};
use crate::rows;

const SIZES: [usize; 3] = [3, 5, 7];
const ROWS: i64 = 5_000;
const LOOKUPS: i64 = 200;

/// The mean number of nodes contacted by each kind of lookup, in a cluster of `nodes`.
pub struct Reach {
    pub nodes: usize,
    /// By a covering global index, which needs no fetch of the row.
    pub covered: f64,
    /// By a global index, and then a fetch of the row.
    pub global: f64,
    pub local: f64,
}

pub async fn measure(withy: &mut Withy, client: &Client) -> Result<Vec<Reach>> {
    let indexes = vec![
        rows::index("covering", "spread", IndexKind::GlobalHash).include("filling"),
        rows::index("global", "spread", IndexKind::GlobalHash),
        rows::index("local", "spread", IndexKind::Local),
    ];
    rows::create(client, "spread", indexes, ROWS).await?;
    let mut found = Vec::new();
    for nodes in SIZES {
        grow(withy, client, nodes).await?;
        // A new client, whose routing cache has the layout after the rebalance.
        let client = withy.client().await?;
        found.push(Reach {
            nodes,
            covered: contacted(&client, "covering").await?,
            global: contacted(&client, "global").await?,
            local: contacted(&client, "local").await?,
        });
    }
    Ok(found)
}

async fn grow(withy: &mut Withy, client: &Client, nodes: usize) -> Result<()> {
    eprintln!("rebalancing over {nodes} nodes");
    while withy.nodes.len() < nodes {
        withy.add_node().await?;
    }
    wait_for("every node to be up", async || {
        let status = client.status().await?;
        let up = status.nodes.iter().filter(|node| node.state == "up");
        let all_up = up.count() == nodes;
        Ok((status.healthy && all_up).then_some(()))
    })
    .await?;
    withy
        .command(&["rebalance", "apply", "--wait", "--rate", "0"])
        .await?;
    withy.wait_for_leaders().await
}

async fn contacted(client: &Client, index: &str) -> Result<f64> {
    let index = client.index(index).await?;
    let mut nodes = 0;
    for number in (0..LOOKUPS).map(|lookup| lookup * ROWS / LOOKUPS) {
        let (found, stats) = index.find_with_stats(rows::lookup(number));
        rows::check(number, &rows::only_row(found).await?)?;
        nodes += stats.nodes_contacted();
    }
    Ok(nodes as f64 / LOOKUPS as f64)
}
