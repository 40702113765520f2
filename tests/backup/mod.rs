//! Backup and restore. A backup is a consistent snapshot of every table. It restores completely
//! into any cluster, or is refused.

mod beside;
mod chosen;
mod expiry;
mod hiding;
mod load;
mod refusals;
mod resuming;
mod s3;
pub mod seaweed;

use tokio::sync::Notify;
use withy_client::Result;
use withy_transfer::{Location, Progress, Summary};

use crate::harness::Cluster;

fn location(cluster: &Cluster, name: &str) -> Location {
    Location::parse(cluster.path(name).to_str().unwrap()).unwrap()
}

/// Ends a backup or a restore as a kill would, once it is done with its first piece.
#[derive(Default)]
struct Cutter(Notify);

impl Cutter {
    fn watch(&self, event: Progress) {
        if matches!(event, Progress::Rows { stage, .. } if stage != "checking") {
            self.0.notify_one();
        }
    }

    async fn cut(&self, work: impl Future<Output = Result<Summary>>) {
        tokio::select! {
            biased;
            () = self.0.notified() => {}
            outcome = Box::pin(work) => panic!("it ended before the cut: {outcome:?}"),
        }
    }
}
