//! The nemesis, as Jepsen calls the process that injects faults. Each episode starts one or two
//! faults, lets them last a few seconds, and ends them.

use std::fs;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tokio::time::sleep;
use withy_client::Reason;

use super::history::{History, is_explained_by_faults};
use super::network::NetworkFaults;
use super::proxied_cluster::ProxiedCluster;
use crate::harness::{Fault, Hold, LogSegment, Node, Output, ensure, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Kills one node. Like every kill here, it loses what was not synced.
    Kill,
    Pause,
    /// Kills all nodes at once.
    PowerCut,
    TornTail,
    FailedSync,
    FullDisk,
    /// Every node pauses inside each batch that it applies, so that reads fall between the batch's
    /// steps.
    SlowApply,
    ClockJump,
    /// Sets one clock an hour ahead or behind when the faults begin. Each later time, that same
    /// clock goes to the other side.
    HourOff,
    /// Cuts the node off from all other nodes. Clients still reach it.
    Isolate,
    /// Cuts two nodes off from each other. Both still reach the rest.
    PartialPartition,
    /// Blocks the bytes that the node sends to other nodes, or those that it receives from them.
    OneWaySilence,
    /// The node can call others, and they cannot call it.
    OneWayCalls,
    Delay,
    /// Closes all open connections, repeatedly.
    Drop,
    /// The meta group's log does not reach the node.
    StaleView,
    Wipe,
    FlippedBit,
    Join,
    Remove,
}

use Kind::*;

impl Kind {
    pub const ALL: &[Self] = &[
        Kill,
        Pause,
        PowerCut,
        TornTail,
        FailedSync,
        FullDisk,
        SlowApply,
        ClockJump,
        HourOff,
        Isolate,
        PartialPartition,
        OneWaySilence,
        OneWayCalls,
        Delay,
        Drop,
        StaleView,
        Wipe,
        FlippedBit,
        Join,
        Remove,
    ];

    /// The faults that a cluster of one node survives.
    pub const ALONE: &[Self] = &[Kill, Pause, TornTail, FullDisk, SlowApply, ClockJump];

    /// Whether the fault destroys a copy of the data or changes the membership. An episode has at
    /// most one such fault and starts it first, and only a join may start on an unhealthy cluster.
    fn is_lasting(self) -> bool {
        matches!(self, Wipe | FlippedBit | Join | Remove)
    }
}

const NODES: std::ops::RangeInclusive<usize> = 3..=5;
const HOUR_MICROS: i64 = 3_600_000_000;

pub struct Nemesis<'a> {
    pub proxied: &'a mut ProxiedCluster,
    pub history: &'a History,
    pub rng: StdRng,
}

/// The faults in force, each with the index of its victim, and the holds to release at the end.
#[derive(Default)]
struct Episode {
    faults: Vec<(Kind, usize)>,
    holds: Vec<Hold>,
}

/// How far the node's clock was set wrong, in microseconds. A wipe sets it right.
fn clock_error(node: &Node) -> Option<i64> {
    let text = fs::read_to_string(node.dir.join("faults/clock")).ok()?;
    text.parse().ok()
}

/// `nodes` is the size of the node's cluster.
fn set_clock(node: &Node, error_micros: i64, nodes: usize, history: &History) {
    history.note_wrong_clock(clock_error(node).is_some(), nodes);
    node.set_fault("clock", &error_micros.to_string());
}

impl Nemesis<'_> {
    /// The fault [`HourOff`]. It never makes a second clock wrong, so it ends with its node.
    pub fn set_an_hour_off(&mut self) {
        let nodes = &self.proxied.cluster.nodes;
        let node = match nodes.iter().find(|node| clock_error(node).is_some()) {
            Some(node) => node,
            None if self.history.has_wrong_clock() => return,
            None => &nodes[self.rng.random_range(0..nodes.len())],
        };
        let goes_ahead = match clock_error(node) {
            Some(micros) => micros < 0,
            None => self.rng.random(),
        };
        let micros = if goes_ahead {
            HOUR_MICROS
        } else {
            -HOUR_MICROS
        };
        let detail = format!("{} by {micros} microseconds", node.name);
        self.history.note("fault", "HourOff", &detail);
        set_clock(node, micros, nodes.len(), self.history);
    }

    /// Runs one episode with faults chosen from `kinds`. Fails with a node's output if it exited or
    /// would not start, and the faults do not explain that.
    pub async fn run_episode(&mut self, kinds: &[Kind]) -> Result<(), Output> {
        let count = self.rng.random_range(1..=2);
        let mut chosen: Vec<Kind> = kinds
            .choose_multiple(&mut self.rng, count)
            .copied()
            .collect();
        chosen.sort_by_key(|kind| !kind.is_lasting());
        chosen.dedup_by(|a, b| a.is_lasting() && b.is_lasting());
        if chosen[0].is_lasting() && chosen[0] != Join {
            self.proxied.cluster.healthy().await;
        }
        let mut victims: Vec<usize> = (0..self.proxied.cluster.nodes.len()).collect();
        victims.shuffle(&mut self.rng);
        let mut episode = Episode::default();
        for (&kind, &victim) in chosen.iter().zip(&victims) {
            self.begin(kind, victim, victims[victims.len() - 1], &mut episode)
                .await?;
        }
        for _ in 0..self.rng.random_range(3..16) {
            if chosen.contains(&Drop) {
                self.proxied.network.cut();
            }
            sleep(Duration::from_millis(250)).await;
        }
        self.end(episode).await?;
        self.history.note("nemesis", "spells", "ended");
        sleep(Duration::from_millis(self.rng.random_range(500..2_500))).await;
        self.proxied
            .cluster
            .nodes
            .iter_mut()
            .find_map(|node| node.reap())
            .map_or(Ok(()), Err)
    }

    async fn begin(
        &mut self,
        kind: Kind,
        victim: usize,
        bystander: usize,
        episode: &mut Episode,
    ) -> Result<(), Output> {
        if kind == HourOff {
            self.set_an_hour_off();
            return Ok(());
        }
        let ProxiedCluster {
            cluster, network, ..
        } = &mut *self.proxied;
        let size = cluster.nodes.len();
        if (kind == Join && size == *NODES.end()) || (kind == Remove && size == *NODES.start()) {
            return Ok(());
        }
        let name = cluster.nodes[victim].name.clone();
        let second = cluster.nodes[bystander].name.clone();
        let others = cluster
            .nodes
            .iter()
            .map(|node| node.name.clone())
            .filter(|other| *other != name);
        let outward: Vec<_> = others.map(|other| (name.clone(), other)).collect();
        let inward: Vec<_> = outward
            .iter()
            .map(|(name, other)| (other.clone(), name.clone()))
            .collect();
        let silence = |lines: Vec<_>| network.faults.send_modify(|it| it.silenced.extend(lines));
        self.history.note(
            if kind == Remove { "nemesis" } else { "fault" },
            &format!("{kind:?}"),
            &name,
        );
        let node = &mut cluster.nodes[victim];
        match kind {
            Kill => node.kill(),
            Pause if node.is_running() => node.freeze(),
            PowerCut => cluster.kill_all(),
            TornTail => {
                node.kill();
                LogSegment::of(node).tear(self.rng.random_range(1..32));
            }
            FailedSync => node.begin(Fault::FailSync),
            FullDisk => node.begin(Fault::DiskFull),
            SlowApply => cluster
                .nodes
                .iter()
                .for_each(|node| node.begin(Fault::SlowApply)),
            ClockJump => {
                let micros = self.rng.random_range(-HOUR_MICROS..HOUR_MICROS);
                set_clock(node, micros, size, self.history);
            }
            Isolate => silence([outward, inward].concat()),
            PartialPartition => silence(vec![(name.clone(), second.clone()), (second, name)]),
            OneWaySilence => silence(if self.rng.random() { outward } else { inward }),
            OneWayCalls => network
                .faults
                .send_modify(|it| it.unanswered.extend(inward)),
            Delay => network
                .faults
                .send_modify(|it| it.delay = Duration::from_millis(self.rng.random_range(5..150))),
            StaleView => episode.holds.push(Hold::at("append", [&*node])),
            Wipe => node.wipe(),
            FlippedBit => {
                node.kill();
                let segment = LogSegment::of(node);
                if segment.used_bytes > 0 {
                    segment.flip(
                        self.rng.random_range(0..segment.used_bytes),
                        &[1 << self.rng.random_range(0..8)],
                    );
                }
                node.launch(&[]);
                match node.serving().await {
                    Err(refusal) if refusal.stderr.contains("damaged") => node.wipe(),
                    other => other?,
                }
            }
            Join => self.proxied.add().await?,
            Remove => match cluster.client().await.remove_node(&name).await {
                Err(error) if error.reason == Reason::Refused => return Ok(()),
                Err(error) if !is_explained_by_faults(&error) => self
                    .history
                    .violated("errors", format!("remove: {error:?}")),
                _ => self.history.note("fault", "Remove", &name),
            },
            Pause | Drop | HourOff => {}
        }
        episode.faults.push((kind, victim));
        Ok(())
    }

    async fn end(&mut self, episode: Episode) -> Result<(), Output> {
        self.proxied
            .network
            .faults
            .send_replace(NetworkFaults::default());
        drop(episode.holds);
        let nodes = &mut self.proxied.cluster.nodes;
        for &(kind, victim) in &episode.faults {
            let node = &mut nodes[victim];
            match kind {
                Pause if node.is_running() => node.resume(),
                FailedSync => {
                    // Unless it had nothing to sync, it has stopped by itself.
                    node.kill();
                    node.end(Fault::FailSync);
                }
                FullDisk => node.end(Fault::DiskFull),
                SlowApply => nodes.iter().for_each(|node| node.end(Fault::SlowApply)),
                _ => {}
            }
        }
        let leaver = episode
            .faults
            .iter()
            .find(|(kind, _)| *kind == Remove)
            .map(|(_, victim)| *victim);
        let is_wiped: Vec<_> = nodes
            .iter()
            .map(|node| !node.dir.join("node.json").exists())
            .collect();
        let down: Vec<_> = (0..nodes.len())
            .filter(|&index| !nodes[index].is_running() && !is_wiped[index])
            .collect();
        down.iter().for_each(|&index| nodes[index].launch(&[]));
        for index in down.into_iter().filter(|&index| Some(index) != leaver) {
            nodes[index].serving().await?;
        }
        if let Some(index) = is_wiped.iter().position(|&it| it) {
            self.proxied.start_blank(index).await?;
        }
        if let Some(index) = leaver {
            self.finish_removal(index).await;
        }
        Ok(())
    }

    /// Waits until a node is removed and has exited. The removal is requested again if its outcome
    /// was unknown, or if its job failed during the faults.
    async fn finish_removal(&mut self, index: usize) {
        let mut node = self.proxied.cluster.nodes.remove(index);
        let client = self.proxied.cluster.client().await;
        eventually("the node is removed", async || {
            let is_listed = client
                .status()
                .await?
                .nodes
                .iter()
                .any(|it| it.name == node.name);
            if is_listed && client.rebalance_status().await?.state != "running" {
                client.remove_node(&node.name).await?;
            }
            ensure(!is_listed, client.rebalance_status().await?)
        })
        .await;
        let last = node.exited().await;
        if !last.stderr.contains("removed") {
            self.history.violated(
                "nodes",
                format!("{} left without saying why: {last:?}", node.name),
            );
        }
        self.proxied.removed.push(node);
    }
}
