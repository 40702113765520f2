//! Named locks with leases and fencing numbers.
//!
//! A lock is a queue of places in the cluster, and the first place holds it. A place lasts for a
//! time to live after the call that took or renewed it was *sent*. A holder counts that time on its
//! own monotonic clock and gives up a little before, so it knows of a loss before the lock can pass
//! on. A process that stalls cannot know in time: only the fencing number, or a transaction that is
//! conditional on the place, guards against that.

mod claim;
mod guard;
mod options;
mod queue;
mod term;

pub use guard::LockGuard;
pub use options::LockOptions;
pub(crate) use queue::{acquire, acquire_until};
