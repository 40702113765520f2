//! The signals that ask the process to end. Once listened for, none is missed and none ends it by itself.

use std::io;

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals(Vec<(u8, Signal)>);

impl Signals {
    pub fn listen(kinds: &[SignalKind]) -> io::Result<Self> {
        let streams = kinds.iter().map(|&kind| signal(kind).map(|stream| (kind.as_raw_value() as u8, stream)));
        streams.collect::<io::Result<_>>().map(Self)
    }

    /// Waits for one, and returns its number.
    pub async fn next(&mut self) -> u8 {
        let waits: Vec<_> = self.0.iter_mut().map(|(_, stream)| Box::pin(stream.recv())).collect();
        let place = select_all(waits).await.1;
        self.0[place].0
    }
}
