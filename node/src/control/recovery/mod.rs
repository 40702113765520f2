//! Disaster recovery: going on after a majority of some groups is gone for good. It may lose
//! writes.
//!
//! A group without a majority is *stranded*. Each is forced to a new configuration on its most
//! advanced surviving replica, as in etcd's `--force-new-cluster`. Groups stopped at different
//! times, so they may then disagree about partitions and tables, and `reconcile` decides. The dead
//! nodes are removed last, and every earlier step is idempotent, so a recovery that was cut short
//! is finished by the same command.

mod procedure;
mod reconcile;
mod survivors;

pub(crate) use self::procedure::Recovery;
