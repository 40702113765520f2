//! Catches Unix signals, so that a command can clean up before it ends.
//!
//! From the moment that a signal is listened for, it is not missed, and it does not end the process
//! by itself.

use std::io;

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A stream for each signal that is listened for, with the signal's number.
pub struct Signals(Vec<(u8, Signal)>);

impl Signals {
    pub fn listen(kinds: &[SignalKind]) -> io::Result<Self> {
        let mut streams = Vec::new();
        for &kind in kinds {
            streams.push((kind.as_raw_value() as u8, signal(kind)?));
        }
        Ok(Self(streams))
    }

    /// Waits for any of the signals, and returns its number.
    pub async fn next(&mut self) -> u8 {
        let waits: Vec<_> = self
            .0
            .iter_mut()
            .map(|(_, stream)| Box::pin(stream.recv()))
            .collect();
        let place = select_all(waits).await.1;
        self.0[place].0
    }
}
