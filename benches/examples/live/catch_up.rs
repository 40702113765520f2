//! Reading a history from its start, against the 64 clients that wrote it. Nobody watches while
//! they write, so the changes come from the stored history.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use withy_client::{Watch, WatchEvent};

use crate::cluster::{Figures, Result};
use crate::puts::CLIENTS;
use crate::sequence::{Reader, Writer, join};
use crate::system::{Events, Session, System};

pub const WRITTEN: &str = "history written, puts a second";
pub const READ: &str = "history read, events a second";

const PREFIX: &str = "history/";

pub async fn measure(system: &System, duration: Duration, figures: &mut Figures) -> Result<()> {
    let session = system.connect(System::LEADER).await?;
    let Session::Withy(client) = session.clone() else {
        return Err("catching up is measured on withy alone".into());
    };
    let watch = Watch::default().prefix(PREFIX);
    let mut first = client.watch(watch.clone()).await?;
    let WatchEvent::Progress(start) = first.next().await? else {
        return Err("a watch did not begin with a mark of progress".into());
    };
    drop(first);

    let writer = Writer::new(session, PREFIX, None);
    let written = writer.flood(CLIENTS, duration, |_| true).await?;
    let total = writer.finish().await?;

    let began = Instant::now();
    let watcher = client.watch(watch.after(start.cursor)).await?;
    let mut watchers = JoinSet::new();
    watchers.spawn(Reader::new(Events::Withy(Box::new(watcher))).drain());
    join(watchers, "an event of every put").await?;
    let read = total as f64 / began.elapsed().as_secs_f64();
    figures.add(WRITTEN, system.subject.name(), written);
    figures.add(READ, system.subject.name(), read);
    Ok(())
}
