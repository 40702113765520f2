//! Secondary indexes: creating and dropping them, and looking rows up through them.

mod handle;
pub(crate) mod lifecycle;

pub use handle::IndexClient;
pub use lifecycle::IndexStatus;
