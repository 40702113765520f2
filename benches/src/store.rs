//! The interface that a store implements to be measured by the load generator.

use futures::future::try_join_all;
use withy_model::{Error, Result};

/// A value, with a number that changes at every write to its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub value: Vec<u8>,
    pub version: u64,
}

/// A store of text keys with byte values. Clones share it. A store that implements only `read` and
/// `write` refuses the workloads that need more.
pub trait Store: Clone + Send + Sync + 'static {
    fn read(&self, key: &str) -> impl Future<Output = Result<Option<Stored>>> + Send;

    fn write(&self, key: &str, value: Vec<u8>) -> impl Future<Output = Result<()>> + Send;

    /// Writes if the key is still at `version`, and says whether it was.
    fn write_if(
        &self,
        _key: &str,
        _value: Vec<u8>,
        _version: u64,
    ) -> impl Future<Output = Result<bool>> + Send {
        async { Err(Error::invalid("this store has no conditional writes")) }
    }

    /// The first `rows` keys from `start` on, in order, with their values.
    fn read_from(
        &self,
        _start: &str,
        _rows: usize,
    ) -> impl Future<Output = Result<Vec<(String, Vec<u8>)>>> + Send {
        async { Err(Error::invalid("this store has no scans")) }
    }

    /// Writes many rows by the fastest means. It is never timed.
    fn write_all(&self, rows: Vec<(String, Vec<u8>)>) -> impl Future<Output = Result<()>> {
        async move {
            let writes = rows
                .iter()
                .map(|(key, value)| self.write(key, value.clone()));
            try_join_all(writes).await?;
            Ok(())
        }
    }
}
