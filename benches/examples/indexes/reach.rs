//! How many nodes a lookup of one row contacts, as the cluster grows and is rebalanced.

use withy_client::{Client, IndexKind};

use crate::cluster::{Result, Withy, wait_for};
use crate::rows;

const SIZES: [usize; 3] = [3, 5, 7];
const ROWS: i64 = 5_000;
const LOOKUPS: i64 = 200;

/// The means, for each kind of lookup.
pub struct Reach {
    pub nodes: usize,
    /// By a global index that answers alone.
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
        // A client that knows where everything lies now.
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
        Ok((status.healthy && status.nodes.iter().filter(|node| node.state == "up").count() == nodes).then_some(()))
    })
    .await?;
    withy.command(&["rebalance", "apply", "--wait", "--rate", "0"]).await?;
    withy.settle().await
}

async fn contacted(client: &Client, index: &str) -> Result<f64> {
    let (index, mut nodes) = (client.index(index).await?, 0);
    for number in (0..LOOKUPS).map(|lookup| lookup * ROWS / LOOKUPS) {
        let (found, stats) = index.find_with_stats(rows::lookup(number));
        rows::check(number, &rows::only_row(found).await?)?;
        nodes += stats.nodes_contacted();
    }
    Ok(nodes as f64 / LOOKUPS as f64)
}
