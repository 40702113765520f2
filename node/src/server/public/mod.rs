//! The gRPC services that clients call.
//!
//! The messages of `Kv` and `Catalog` go no further into the node than this. Of those of `Cluster`,
//! `control` takes three requests as they are, and builds the reports.

mod busy;
mod catalog;
mod cluster;
mod decode;
mod encode;
mod health;
mod kv;
mod lists;
mod metadata;
mod partitions;
mod watch;

use tonic::{Response, Status};
use withy_model::Result;
use withy_proto::status_of;

pub(crate) use self::catalog::CatalogService;
pub(crate) use self::cluster::ClusterService;
pub(crate) use self::health::HealthService;
pub(crate) use self::kv::KvService;

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status_of)
}
