//! How long writes stop when a leader is killed: the longest time between two acknowledgements of
//! any one key.
//!
//! The load is an open loop: writes start at a fixed pace whether or not earlier ones were
//! answered, so one that was lost with the leader does not add its own timeout to the figure.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};
use futures::{StreamExt, stream};
use tokio::time::{sleep, timeout};
use withy_benches::Store;

use crate::cluster::{Process, Result, Withy};
use crate::etcd::Etcd;

pub const FIGURE: &str = "writes resume after a leader's kill -9, s";

const PACE: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// The most writes in flight for one key: enough that waiting writes never hold up the pace.
const MAX_IN_FLIGHT: usize = 32;
/// How long writes go on before the kill, and at least after it.
const MARGIN: Duration = Duration::from_secs(1);
const RESUME_TIMEOUT: Duration = Duration::from_secs(60);

/// Writes through a member that survives.
pub async fn of_etcd(etcd: &mut Etcd) -> Result<Duration> {
    let (leader, _) = etcd.leader().await?;
    let survivor = etcd.members[(leader + 1) % etcd.members.len()]
        .store
        .clone();
    let keys = ["probe".to_owned()];
    longest_gap(&survivor, &keys, &mut etcd.members[leader].process).await
}

/// Writes a key of every group, and kills the node that leads the most of them.
pub async fn of_withy(withy: &mut Withy) -> Result<Duration> {
    withy.wait_for_leaders().await?;
    let client = withy.client().await?;
    let kv = client.table("kv").await?;
    let groups: BTreeSet<_> = kv
        .partitions()
        .await?
        .iter()
        .map(|partition| partition.group)
        .collect();
    let mut probes = BTreeMap::new();
    for key in (0..10_000).map(|number| format!("probe-{number}")) {
        let partition = kv.locate(vec![key.as_str().into()]).await?;
        probes.insert(partition.group, (key, partition.leader));
        if probes.len() == groups.len() {
            break;
        }
    }
    if probes.len() < groups.len() {
        return Err("some group holds none of the keys that were tried".into());
    }
    let (keys, leaders): (Vec<String>, Vec<Option<String>>) = probes.into_values().unzip();
    let led_by = |name: &str| {
        leaders
            .iter()
            .filter(|leader| leader.as_deref() == Some(name))
            .count()
    };
    let victim = withy
        .nodes
        .iter_mut()
        .max_by_key(|node| led_by(&node.name))
        .filter(|node| led_by(&node.name) > 0);
    let victim = victim.ok_or("no node leads a group of kv")?;
    longest_gap(&client, &keys, &mut victim.process).await
}

async fn longest_gap(
    store: &impl Store,
    keys: &[String],
    leader: &mut Process,
) -> Result<Duration> {
    for key in keys {
        store.write(key, Vec::new()).await?;
    }
    let killed = Cell::new(None);
    let kill = async {
        sleep(MARGIN).await;
        leader.kill();
        killed.set(Some(Instant::now()));
    };
    let probes = join_all(keys.iter().map(|key| probe(store, key, &killed)));
    let (gaps, ()) = timeout(RESUME_TIMEOUT, join(probes, kill))
        .await
        .map_err(|_| format!("writes did not resume in {RESUME_TIMEOUT:?}"))?;
    Ok(gaps.into_iter().max().unwrap_or_default())
}

/// Writes `key` at a steady pace, and returns the longest gap between two acknowledgements. It ends
/// at an acknowledgement that is too late to have come from the dead leader.
async fn probe(store: &impl Store, key: &str, killed: &Cell<Option<Instant>>) -> Duration {
    let ticks = stream::repeat(PACE).then(sleep);
    let mut writes = pin!(
        ticks
            .map(|()| timeout(WRITE_TIMEOUT, store.write(key, vec![0; 200])))
            .buffer_unordered(MAX_IN_FLIGHT)
    );
    let mut last = Instant::now();
    let mut longest = Duration::ZERO;
    while killed.get().is_none_or(|at| last < at + MARGIN) {
        if let Some(Ok(Ok(()))) = writes.next().await {
            longest = longest.max(last.elapsed());
            last = Instant::now();
        }
    }
    longest
}
