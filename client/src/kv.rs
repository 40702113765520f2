//! Gets, puts and deletes on the built-in table `kv`, whose keys are text and whose values are
//! bytes. They all go through the batcher.

use std::time::Duration;

use withy_model::{Result, Value, check_ttl, levels};
use withy_proto::{decode_time, encode_duration, v1};

use crate::admin::status::require_level;
use crate::batcher::{Batcher, Mutation};
use crate::connection::Connection;
use crate::routing::{Destination, KV, RouteCache, Shape};
use crate::rows::Condition;

/// A value of `kv`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    pub value: Vec<u8>,
    /// Rises with every write to the key.
    pub version: u64,
    /// When it expires, in microseconds since 1970.
    pub expiry: Option<i64>,
}

fn destination(routes: &RouteCache, key: &str) -> Result<Destination> {
    let encoded = KV.encode_key(vec![Value::from(key)])?;
    Ok(routes.for_row(&KV, &encoded))
}

pub(crate) async fn get(
    routes: &RouteCache,
    batcher: &Batcher,
    key: &str,
) -> Result<Option<Entry>> {
    let destination = destination(routes, key)?;
    let request = v1::GetRequest {
        key: key.into(),
        ..Default::default()
    };
    let found = batcher.get(Shape::of(&KV), destination, request).await?;
    let Some(found) = found else {
        return Ok(None);
    };
    Ok(Some(Entry {
        value: found.value,
        version: found.version,
        expiry: found.expire_time.map(decode_time).transpose()?,
    }))
}

/// Returns the value's version.
pub(crate) async fn put(
    connection: &Connection,
    batcher: &Batcher,
    key: &str,
    value: Vec<u8>,
    ttl: Option<Duration>,
    condition: Condition,
) -> Result<u64> {
    if let Some(ttl) = ttl {
        check_ttl(ttl)?;
        require_level(connection, levels::EXPIRY).await?;
    }
    let destination = destination(connection.routes(), key)?;
    let put = Mutation::Put(v1::PutRequest {
        key: key.into(),
        value,
        ttl: ttl.map(encode_duration),
        condition: condition.into_message(),
        ..Default::default()
    });
    let written = batcher.write(Shape::of(&KV), destination, put).await?;
    Ok(written.version)
}

/// Returns whether the key had a value.
pub(crate) async fn delete(routes: &RouteCache, batcher: &Batcher, key: &str) -> Result<bool> {
    let destination = destination(routes, key)?;
    let delete = Mutation::Delete(v1::DeleteRequest {
        key: key.into(),
        ..Default::default()
    });
    let written = batcher.write(Shape::of(&KV), destination, delete).await?;
    Ok(written.version != 0)
}
