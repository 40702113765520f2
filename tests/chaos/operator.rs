//! Splits, moves, rebalances, index builds and backups, asked for whatever faults there are.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;
use withy_client::{IndexSpec, Reason, Result, Value};
use withy_transfer::{Location, backup};

use super::history::{History, is_excused};
use super::workloads::{Worker, bank, lookups, pages};
use crate::harness::INDEX_KINDS;

pub struct Operator<'a> {
    pub history: &'a History,
    pub folder: PathBuf,
    /// The last backup that was finished.
    pub saved: RefCell<Option<Location>>,
}

impl Operator<'_> {
    pub async fn step(&self, worker: &mut Worker) {
        sleep(Duration::from_millis(worker.rng.random_range(200..1_200))).await;
        let deed = *["split", "move", "move", "rebalance", "index", "backup"].choose(&mut worker.rng).unwrap();
        match self.attempt(deed, worker).await {
            Ok(detail) => self.history.note("operator", deed, &detail),
            Err(error)
                if is_excused(&error)
                    || matches!(error.reason, Reason::Refused | Reason::StalePlan | Reason::NodeNotFound) =>
            {
                self.history.note("operator", "put off", &format!("{deed}: {error}"));
            }
            Err(error) => self.history.violated("operator", format!("{deed}: {error:?}")),
        }
    }

    async fn attempt(&self, deed: &str, Worker { client, rng, .. }: &mut Worker) -> Result<String> {
        Ok(match deed {
            "split" => {
                let (table, rows) =
                    *[(bank::TABLE, bank::ACCOUNTS), (pages::TABLES[0], pages::ROWS)].choose(rng).unwrap();
                let at = rng.random_range(0..rows);
                client.table(table).await?.split(vec![Value::Int(at)]).await?;
                format!("{table} at {at}")
            }
            "move" => {
                let (partitions, nodes) = (client.partitions().await?, client.status().await?.nodes);
                let movable: Vec<_> = partitions.iter().filter(|it| it.nodes.len() < nodes.len()).collect();
                let none = || withy_client::Error::new(Reason::Refused, "every node has every partition");
                let partition = movable.choose(rng).ok_or_else(none)?;
                let to = &nodes.iter().find(|node| !partition.nodes.contains(&node.name)).ok_or_else(none)?.name;
                client.move_partition(partition.id, partition.nodes.choose(rng).unwrap(), to).await?;
                format!("partition {} to {to}", partition.id)
            }
            "rebalance" => {
                for pinned in client.partitions().await?.iter().filter(|it| it.pinned) {
                    client.release_partition(pinned.id).await?;
                }
                format!("{} moves", client.apply_rebalance(None, None).await?.moves_total)
            }
            "index" => match client.indexes().await?.iter().find(|it| it.spec.name == lookups::PASSING_INDEX) {
                Some(index) if index.state != "ready" => {
                    return Err(withy_client::Error::new(Reason::Refused, &index.state));
                }
                // The answer is no if a drop whose outcome was unknown has come first. The same goes for a create.
                Some(_) => {
                    format!("drop: {:?}", client.drop_index(lookups::PASSING_INDEX).await.map_err(|it| it.reason))
                }
                None => {
                    let kind = INDEX_KINDS.choose(rng).unwrap().1;
                    let spec = IndexSpec::new(lookups::PASSING_INDEX, lookups::TABLE, &["size"], kind);
                    format!(
                        "build {kind:?}: {:?}",
                        client.create_index_at(spec, 100).await.map(drop).map_err(|it| it.reason)
                    )
                }
            },
            _ => {
                let location = Location::parse(self.folder.join(self.history.now().to_string()).to_str().unwrap())?;
                let rows = backup(client, &location, drop).await?.rows;
                self.saved.replace(Some(location));
                format!("{rows} rows")
            }
        })
    }
}
