//! Reading and writing the rows of one typed table.

mod bulk;
mod handle;

pub use handle::TableClient;
