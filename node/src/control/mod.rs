//! Administration: the catalog, the placement of replicas, index builds, verification and recovery.
//!
//! A request here edits the cluster's state, on whichever node got it. What then takes time is a
//! `replica::Job` on the meta group's leader, which keeps its progress in that state too: the
//! [`Controller`] for placement, the [`IndexBuilder`] and the [`ImportReaper`]. Verification and
//! recovery run inside their requests, the second because there may be no leader.

mod catalog;
mod import_reaper;
mod index_builder;
mod operator;
pub(crate) mod placement;
pub(crate) mod purge;
mod recovery;
pub(crate) mod split;
pub(crate) mod status;
mod verify;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::import_reaper::ImportReaper;
pub(crate) use self::index_builder::IndexBuilder;
pub(crate) use self::operator::Operator;
pub(crate) use self::placement::Controller;
pub(crate) use self::recovery::Recovery;
pub(crate) use self::verify::Verifier;
