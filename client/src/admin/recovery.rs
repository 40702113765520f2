//! Disaster recovery: rebuilding the Raft groups that have lost their majority. The request needs
//! no majority, but every node that is not named as dead must be up.

use std::time::Duration;

use withy_model::Result;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::connection::{Connection, method};
use crate::retry::{CallKind, Effect};
use crate::routing::{Destination, Target};

/// The least time that a node is given for a recovery, since it answers only once every group is
/// rebuilt.
const RECOVERY_TIME: Duration = Duration::from_secs(5 * 60);

/// What a recovery did, or would do.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether the recovery was carried out, and not only planned.
    pub recovered: bool,
    /// The groups that lost their majority and have a survivor.
    pub groups: Vec<StrandedGroup>,
    /// The partitions that no surviving node holds. They start again with no rows.
    pub lost_partitions: Vec<u32>,
}

/// A group that goes on from one replica. The writes that had not reached that replica are lost.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct StrandedGroup {
    /// Group 1 holds the catalog and the lookup table, and group 2 the replicated tables.
    pub group: u64,
    pub partitions: Vec<u32>,
    /// The name of the node with the most advanced replica.
    pub survivor: String,
    /// When the last write that the survivor applied was made, in microseconds since 1970.
    pub last_write_micros: Option<i64>,
}

/// With [`Effect::Reads`] it is a dry run.
pub(crate) async fn recover(
    connection: &Connection,
    dead: &[impl AsRef<str>],
    effect: Effect,
) -> Result<Recovery> {
    let dead = dead.iter().map(|name| name.as_ref().to_owned()).collect();
    let request = v1::RecoverClusterRequest {
        dead,
        confirm: effect == Effect::Writes,
    };
    let kind = CallKind::Long(RECOVERY_TIME.max(connection.timeout()));
    let send = |target: Target, request, _| {
        method!(ClusterClient::recover_cluster)(target.channel, request)
    };
    let it = connection
        .call_as(kind, Destination::AnyNode, effect, request, send)
        .await?;
    let groups = it.groups.into_iter().map(group_from).collect();
    Ok(Recovery {
        recovered: it.recovered,
        groups,
        lost_partitions: it.lost_partitions,
    })
}

fn group_from(it: v1::StrandedGroup) -> StrandedGroup {
    StrandedGroup {
        group: it.group,
        partitions: it.partitions,
        survivor: it.survivor,
        last_write_micros: (it.last_write_micros != 0).then_some(it.last_write_micros),
    }
}
