//! A simulated operator, which requests random splits, moves, rebalances, index builds, backups,
//! imports and repartitionings while the faults go on.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::time::sleep;
use withy_client::{Alter, Alteration, Client, IndexSpec, Partitioning, Reason, Result, Value};
use withy_model::levels;
use withy_transfer::{Location, backup};

use super::history::History;
use super::imports::import_and_check;
use super::workloads::{REPARTITIONED, Worker, bank, lookups, pages, watches};
use crate::harness::INDEX_KINDS;

pub struct Operator<'a> {
    history: &'a History,
    folder: PathBuf,
    /// The last backup that was finished.
    saved: RefCell<Option<Location>>,
    pub is_paused: Cell<bool>,
}

impl<'a> Operator<'a> {
    pub fn new(history: &'a History, folder: PathBuf) -> Self {
        Self {
            history,
            folder,
            saved: None.into(),
            is_paused: false.into(),
        }
    }

    /// The last backup that was finished. Takes one now if none was finished during the faults.
    pub async fn last_backup(&self, client: &Client) -> Location {
        if self.saved.borrow().is_none() {
            self.back_up(client).await.unwrap();
        }
        self.saved.take().unwrap()
    }

    async fn back_up(&self, client: &Client) -> Result<String> {
        let location = Location::parse(
            self.folder
                .join(self.history.now().to_string())
                .to_str()
                .unwrap(),
        )?;
        let rows = backup(client, &location, drop).await?.rows;
        self.saved.replace(Some(location));
        Ok(format!("{rows} rows"))
    }

    pub async fn step(&self, worker: &mut Worker) {
        sleep(Duration::from_millis(worker.rng.random_range(200..1_200))).await;
        if self.is_paused.get() {
            return;
        }
        let deed = *[
            "split",
            "move",
            "move",
            "rebalance",
            "index",
            "backup",
            "import",
            "repartition",
            "repartition",
        ]
        .choose(&mut worker.rng)
        .unwrap();
        match self.attempt(deed, worker).await {
            Ok(detail) => self.history.note("operator", deed, &detail),
            // An earlier create or drop whose outcome was unknown may come first.
            Err(error)
                if self.history.tolerates(&error)
                    || (deed == "index"
                        && matches!(
                            error.reason,
                            Reason::AlreadyExists | Reason::IndexNotFound
                        ))
                    || (deed == "import"
                        && matches!(
                            error.reason,
                            Reason::AlreadyExists | Reason::TableNotFound | Reason::UniqueViolation
                        ))
                    || matches!(
                        error.reason,
                        Reason::Refused | Reason::StalePlan | Reason::NodeNotFound
                    ) =>
            {
                self.history
                    .note("operator", "put off", &format!("{deed}: {error}"));
            }
            Err(error) => self
                .history
                .violated("operator", format!("{deed}: {error:?}")),
        }
    }

    async fn attempt(&self, deed: &str, Worker { client, rng, .. }: &mut Worker) -> Result<String> {
        Ok(match deed {
            "split" => {
                let (table, rows) = *[
                    (bank::TABLE, bank::ACCOUNTS),
                    (pages::TABLES[0], pages::ROWS),
                    (watches::RANGE_TABLE, watches::ROWS),
                ]
                .choose(rng)
                .unwrap();
                let at = rng.random_range(0..rows);
                client
                    .table(table)
                    .await?
                    .split(vec![Value::Int(at)])
                    .await?;
                format!("{table} at {at}")
            }
            "move" => {
                let partitions = client.partitions().await?;
                let nodes = client.status().await?.nodes;
                let movable: Vec<_> = partitions
                    .iter()
                    .filter(|it| it.nodes.len() < nodes.len())
                    .collect();
                let none =
                    || withy_client::Error::new(Reason::Refused, "every node has every partition");
                let partition = movable.choose(rng).ok_or_else(none)?;
                let to = &nodes
                    .iter()
                    .find(|node| !partition.nodes.contains(&node.name))
                    .ok_or_else(none)?
                    .name;
                client
                    .move_partition(partition.id, partition.nodes.choose(rng).unwrap(), to)
                    .await?;
                format!("partition {} to {to}", partition.id)
            }
            "rebalance" => {
                for pinned in client.partitions().await?.iter().filter(|it| it.pinned) {
                    client.release_partition(pinned.id).await?;
                }
                format!(
                    "{} moves",
                    client.apply_rebalance(None, None).await?.moves_total
                )
            }
            "index" => match client
                .indexes()
                .await?
                .iter()
                .find(|it| it.spec.name == lookups::TRANSIENT_INDEX)
            {
                Some(index) if index.state != "ready" => {
                    return Err(withy_client::Error::new(Reason::Refused, &index.state));
                }
                Some(_) => client
                    .drop_index(lookups::TRANSIENT_INDEX)
                    .await
                    .map(|_| "drop".to_owned())?,
                None => {
                    let kind = INDEX_KINDS.choose(rng).unwrap().1;
                    let spec =
                        IndexSpec::new(lookups::TRANSIENT_INDEX, lookups::TABLE, &["size"], kind);
                    client
                        .create_index_at(spec, 100)
                        .await
                        .map(|_| format!("build {kind:?}"))?
                }
            },
            "repartition" => {
                let table = *REPARTITIONED.choose(rng).unwrap();
                // The accounts stay in ranges, to be split.
                let partitioning = match table != bank::TABLE && rng.random() {
                    true => Partitioning::Hash(Vec::new()),
                    false => Partitioning::Range(vec![rng.random_range(1..12).into(), 12.into()]),
                };
                let change = Alteration::SetPartitioning(partitioning);
                client
                    .alter_table(Alter::new(table, [change.clone()]))
                    .await?;
                format!("{table}: {change}")
            }
            "import" => {
                // While an upgrade is under way, a new table is not hidden.
                client.require_level(levels::HIDDEN_TABLES).await?;
                import_and_check(client, self.history).await?
            }
            _ => self.back_up(client).await?,
        })
    }
}
