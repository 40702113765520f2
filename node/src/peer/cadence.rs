//! When a follower hears of a commit.
//!
//! Few wait for a follower to hear that writes were committed, so that news is held back a moment for the next entry
//! to carry. Any other entry, such as a snapshot's pin, may have a reader waiting at the follower.

use std::time::Duration;

use futures::{Stream, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;
use tokio::time::timeout;
use withy_store::raft::{self, Types};

const COMMIT_DELAY: Duration = Duration::from_millis(20);

type Request = AppendEntriesRequest<Types>;

/// It holds nothing back until it has noted a request.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Cadence {
    delays_commits: bool,
    /// An entry other than writes, of whose commit the follower has yet to hear.
    awaited: Option<u64>,
}

impl Cadence {
    /// The last request that Raft made. It makes each only when it is asked, of all that the follower lacks by then.
    pub async fn next(&self, requests: &mut (impl Stream<Item = Request> + Unpin)) -> Option<Request> {
        let request = requests.next().await?;
        if self.delays_commits && request.entries.is_empty() {
            return timeout(COMMIT_DELAY, requests.next()).await.ok().flatten().or(Some(request));
        }
        Some(request)
    }

    pub fn note(&mut self, request: &Request) {
        let reshaping = request.entries.iter().rfind(|entry| !raft::holds_writes(entry)).map(|it| it.log_id.index);
        self.awaited = reshaping.or(self.awaited).filter(|&index| request.leader_commit.next_index() <= index);
        self.delays_commits = self.awaited.is_none();
    }
}

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;
    use withy_model::ReplicaId;
    use withy_proto::store::command::Kind;
    use withy_store::raft::{Entry, LogId, Vote};

    use super::*;

    /// Its entries start at index 10.
    fn request(commands: Vec<Kind>, committed: u64) -> Request {
        let vote = Vote::new(1, ReplicaId(1));
        let id = |index| LogId::new(vote.leader_id, index);
        let entry = |(kind, index): (Kind, _)| Entry { log_id: id(index), payload: EntryPayload::Normal(kind.into()) };
        let entries = commands.into_iter().zip(10..).map(entry).collect();
        Request { vote, prev_log_id: Some(id(9)), entries, leader_commit: Some(id(committed)) }
    }

    #[test]
    fn nothing_waits_until_the_follower_knows_that_a_pin_is_committed() {
        let mut cadence = Cadence::default();
        cadence.note(&request(vec![Kind::Writes(Default::default())], 9));
        assert!(cadence.delays_commits);
        cadence.note(&request(vec![Kind::Writes(Default::default()), Kind::Pin(Default::default())], 9));
        cadence.note(&request(Vec::new(), 10));
        assert_eq!(cadence, Cadence { delays_commits: false, awaited: Some(11) });
        cadence.note(&request(Vec::new(), 11));
        assert_eq!(cadence, Cadence { delays_commits: true, awaited: None });
    }
}
