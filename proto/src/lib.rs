//! The messages of withy, generated from the `.proto` files beside this crate, and their
//! conversions to the model.
//!
//! [`v1`] is the public API. [`store`] and [`peer`] are for nodes alone.

mod alteration;
mod codec;
mod files;
mod function;
mod placement;
mod status;
mod table;
mod time;
mod value;
mod watch;

#[allow(clippy::large_enum_variant)]
mod generated {
    pub mod v1 {
        tonic::include_proto!("withy.v1");
    }
    pub mod store {
        pub mod v1 {
            tonic::include_proto!("withy.store.v1");
        }
    }
    pub mod peer {
        pub mod v1 {
            tonic::include_proto!("withy.peer.v1");
        }
    }
}

pub use generated::v1;
#[doc(hidden)]
pub use generated::{peer::v1 as peer, store::v1 as store};
pub use status::{error_of, stale_route, stale_route_hint, status_of};
pub use time::{decode_duration, decode_time, encode_duration, encode_time};
pub use value::{decode_all, encode_all};
pub use watch::WatchResponse;

/// The public API as an encoded `FileDescriptorSet`, for server reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

/// The same, with the calls between nodes.
#[doc(hidden)]
pub const ALL_FILES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/all.bin"));

/// The header that holds the id of the cluster that the caller expects.
pub const CLUSTER_HEADER: &str = "withy-cluster";
/// The header in which a node that has many reads under way tells how many.
pub const BUSY_HEADER: &str = "withy-busy";
/// The header with which a client that routes requests itself asks not to be forwarded.
pub const DIRECT_HEADER: &str = "withy-direct";
/// The header in which a client names the keys that it gives values for: a list of `ORIGIN:KEY_VERSION`
/// from the definitions that it holds, separated by commas.
pub const KEYS_HEADER: &str = "withy-keys";
