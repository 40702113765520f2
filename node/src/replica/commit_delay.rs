//! Piggybacking the commit index on the next entries, to save a follower an empty AppendEntries.
//!
//! Few wait for a follower to hear that writes were committed, so that news is held back for a
//! moment, or until a snapshot opens. Any other entry may have a reader waiting at the follower, so
//! nothing is held back until the follower knows that such an entry is committed.

use std::time::Duration;

use futures::{Stream, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;
use tokio::sync::watch;
use tokio::time::timeout;
use withy_store::raft::{self, Types};

/// The longest that an empty request is held back.
const COMMIT_DELAY: Duration = Duration::from_millis(20);

type Request = AppendEntriesRequest<Types>;

/// The state of one stream to one follower. It holds nothing back until it has noted a request.
#[derive(Default)]
pub(super) struct CommitDelay {
    delays_commits: bool,
    /// The index of an entry other than writes, of whose commit the follower has yet to hear.
    awaited: Option<u64>,
    /// The first entry of whose commit the follower has not heard.
    first_uncommitted: u64,
}

impl CommitDelay {
    /// The next request to send, which is always the last that Raft made. Raft makes each only when
    /// it is asked, of all that the follower lacks by then, so a later one replaces an empty one.
    /// `wanted` is the highest index that a reader may be waiting for.
    pub async fn next(
        &self,
        requests: &mut (impl Stream<Item = Request> + Unpin),
        wanted: &watch::Receiver<u64>,
    ) -> Option<Request> {
        let request = requests.next().await?;
        if !self.delays_commits || !request.entries.is_empty() {
            return Some(request);
        }
        let mut wanted = wanted.clone();
        tokio::select! {
            biased;
            later = timeout(COMMIT_DELAY, requests.next()) => later.ok().flatten().or(Some(request)),
            _ = wanted.wait_for(|&index| index >= self.first_uncommitted) => Some(request),
        }
    }

    /// Notes a request that was sent.
    pub fn note(&mut self, request: &Request) {
        if let Some(entry) = request.entries.iter().rfind(|it| !raft::holds_writes(it)) {
            self.awaited = Some(entry.log_id.index);
        }
        self.first_uncommitted = request.leader_commit.next_index();
        self.awaited = self
            .awaited
            .filter(|&index| index >= self.first_uncommitted);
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
        let entry = |(kind, index): (Kind, _)| Entry {
            log_id: id(index),
            payload: EntryPayload::Normal(kind.into()),
        };
        let entries = commands.into_iter().zip(10..).map(entry).collect();
        Request {
            vote,
            prev_log_id: Some(id(9)),
            entries,
            leader_commit: Some(id(committed)),
        }
    }

    #[test]
    fn nothing_waits_until_the_follower_knows_that_a_pin_is_committed() {
        let writes = || Kind::Writes(Default::default());
        let mut delay = CommitDelay::default();
        delay.note(&request(vec![writes()], 9));
        assert!(delay.delays_commits);

        delay.note(&request(vec![writes(), Kind::Pin(Default::default())], 9));
        delay.note(&request(Vec::new(), 10));
        assert!(!delay.delays_commits);
        assert_eq!(delay.awaited, Some(11));

        delay.note(&request(Vec::new(), 11));
        assert!(delay.delays_commits);
        assert_eq!(delay.awaited, None);
    }
}
