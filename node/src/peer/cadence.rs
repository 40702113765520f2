//! When a leader's next request goes to one follower.
//!
//! What nobody waits for is held back a moment, so that it shares a message and a sync with what comes next: the news
//! that writes were committed, and writes for a follower whose last entry was committed without it. So enough followers
//! for a majority are never kept waiting. If one of them stalls, this one is needed again, and takes its place.

use std::time::Duration;

use futures::{Stream, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;
use tokio::time::{sleep, timeout};
use withy_store::raft::{self, LogId, Types};

const COMMIT_DELAY: Duration = Duration::from_millis(20);
const SPARE_DELAY: Duration = Duration::from_millis(5);
/// A request this large gains nothing from more company, and its follower may have to catch up.
const FULL_BYTES: usize = 64 << 10;
const FULL_ENTRIES: usize = 16;

type Request = AppendEntriesRequest<Types>;

/// It holds nothing back until it has noted a request.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Cadence {
    delays_commits: bool,
    is_spare: bool,
    /// An entry other than writes, such as a snapshot's pin, of whose commit the follower has yet to hear.
    awaited: Option<u64>,
}

impl Cadence {
    /// The last request that Raft made. It makes each only when it is asked, of all that the follower lacks by then.
    pub async fn next(&self, requests: &mut (impl Stream<Item = Request> + Unpin)) -> Option<Request> {
        if self.is_spare {
            sleep(SPARE_DELAY).await;
        }
        let request = requests.next().await?;
        if self.delays_commits && request.entries.is_empty() {
            return timeout(COMMIT_DELAY, requests.next()).await.ok().flatten().or(Some(request));
        }
        Some(request)
    }

    /// `applied` is what the leader had applied when the follower answered.
    pub fn note(&mut self, request: &Request, applied: Option<LogId>) {
        let entries = &request.entries;
        let reshaping = entries.iter().rfind(|entry| !raft::holds_writes(entry)).map(|entry| entry.log_id.index);
        self.awaited = reshaping.or(self.awaited).filter(|&index| request.leader_commit.next_index() <= index);
        self.delays_commits = self.awaited.is_none();
        self.is_spare = self.awaited.is_none()
            && entries.last().is_some_and(|last| last.log_id.index < applied.next_index())
            && entries.len() < FULL_ENTRIES
            && entries.iter().map(raft::size_of).sum::<usize>() < FULL_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;
    use withy_model::ReplicaId;
    use withy_proto::store::{Writes, command};
    use withy_store::raft::{Entry, Vote};

    use super::*;

    fn id(index: u64) -> Option<LogId> {
        Some(LogId::new(Vote::new(1, ReplicaId(1)).leader_id, index))
    }

    /// Its entries start at index 10.
    fn request(commands: Vec<command::Kind>, committed: u64) -> Request {
        let entry = |(kind, index): (command::Kind, _)| Entry {
            log_id: id(index).unwrap(),
            payload: EntryPayload::Normal(kind.into()),
        };
        let (vote, entries) = (Vote::new(1, ReplicaId(1)), commands.into_iter().zip(10..).map(entry).collect());
        Request { vote, prev_log_id: id(9), entries, leader_commit: id(committed) }
    }

    fn writes(count: usize) -> Vec<command::Kind> {
        vec![command::Kind::Writes(Writes::default()); count]
    }

    #[test]
    fn a_follower_waits_only_while_commits_do_without_it_and_it_lacks_little() {
        let mut cadence = Cadence::default();
        for (entries, applied, is_spare) in
            [(1, 9, false), (1, 10, true), (3, 12, true), (3, 11, false), (16, 25, false)]
        {
            cadence.note(&request(writes(entries), 9), id(applied));
            assert_eq!(cadence, Cadence { delays_commits: true, is_spare, awaited: None }, "{entries}, {applied}");
        }
    }

    #[test]
    fn nothing_waits_until_the_follower_knows_that_a_pin_is_committed() {
        let mut cadence = Cadence::default();
        cadence.note(&request([writes(1), vec![command::Kind::Pin(Default::default())]].concat(), 9), id(11));
        cadence.note(&request(Vec::new(), 10), id(11));
        assert_eq!(cadence, Cadence { awaited: Some(11), ..Cadence::default() });
        cadence.note(&request(Vec::new(), 11), id(11));
        assert_eq!(cadence, Cadence { delays_commits: true, ..Cadence::default() });
    }
}
