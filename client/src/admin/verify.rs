//! The consistency check: comparing the replicas of each group, and each index with its table.

use std::time::Duration;

use withy_model::{Result, Value};
use withy_proto::decode_all;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::connection::{Connection, method};
use crate::retry::{CallKind, Effect};
use crate::routing::{Destination, Target};

/// In effect no limit, since a node answers only once it has read all of the data. One that dies
/// meanwhile is noticed by the channel's keepalive pings.
const VERIFY_TIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// What a verify found.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether nothing differed.
    pub clean: bool,
    /// The first 100 differences.
    pub differences: Vec<Difference>,
    pub difference_count: u64,
    pub repaired_count: u64,
    /// The groups whose replicas were compared.
    pub groups: u32,
    /// The indexes that were compared with their tables.
    pub indexes: u32,
    /// The entries that those indexes should have.
    pub entries: u64,
    /// What was left out, such as a replica on a node that is down, for people.
    pub notes: Vec<String>,
}

/// One thing that differs. A field that does not concern its kind is empty or 0.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// `replica`, `missing_entry`, `wrong_entry` or `stray_entry`. Later releases may add kinds.
    pub kind: String,
    pub table: String,
    pub index: String,
    /// For a replica: its node's name.
    pub node: String,
    /// For a replica: the partition.
    pub partition: u32,
    /// For an entry: the key of its row.
    pub key: Vec<Value>,
    pub repaired: bool,
    /// All of it in one line, for people.
    pub summary: String,
}

pub(crate) async fn run(
    connection: &Connection,
    table: Option<&str>,
    repair: bool,
) -> Result<Verification> {
    let request = v1::VerifyRequest {
        table: table.unwrap_or_default().to_owned(),
        repair,
    };
    let effect = if repair {
        Effect::Writes
    } else {
        Effect::Reads
    };
    let send = |target: Target, request, _| method!(ClusterClient::verify)(target.channel, request);
    let kind = CallKind::Long(VERIFY_TIME);
    let it = connection
        .call_as(kind, Destination::AnyNode, effect, request, send)
        .await?;
    let differences = it.differences.into_iter().map(difference_from);
    Ok(Verification {
        clean: it.clean,
        differences: differences.collect::<Result<_>>()?,
        difference_count: it.difference_count,
        repaired_count: it.repaired_count,
        groups: it.groups,
        indexes: it.indexes,
        entries: it.entries,
        notes: it.notes,
    })
}

fn difference_from(it: v1::Difference) -> Result<Difference> {
    let v1::Difference {
        kind,
        table,
        index,
        node,
        partition,
        key,
        repaired,
        summary,
    } = it;
    Ok(Difference {
        kind,
        table,
        index,
        node,
        partition,
        key: decode_all(key)?,
        repaired,
        summary,
    })
}
