//! A watch as a stream of `Kv`.

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::Status;
use withy_model::{ClusterId, Error, Result, Table};
use withy_proto::v1::{self, watch_event};
use withy_proto::{WatchResponse, decode_all, encode_all, status_of};

use super::{decode, encode};
use crate::watch::cursor::Cursor;
use crate::watch::{Change, EventSink, Op, Start, WatchRequest, Watcher};

/// A message takes no more events once it is this large.
const MESSAGE_BYTES: usize = 512 << 10;
/// The size of the field `last`, which is encoded after all others.
const LAST_FIELD_BYTES: usize = 2;

pub(super) fn request(message: v1::WatchRequest, cluster: ClusterId) -> Result<WatchRequest> {
    let start = match (message.initial, message.after.as_str()) {
        (false, "") => Start::Now,
        (true, "") => Start::Initial,
        (false, cursor) => Start::After(Cursor::from_text(cursor, cluster)?),
        (true, _) => return Err(Error::invalid("give either initial or after")),
    };
    Ok(WatchRequest {
        table: message.table,
        bounds: decode::bounds(message.equal, message.prefix, message.from, message.to)?,
        filters: decode_all(message.filters)?,
        start,
    })
}

/// The first message says that the watch has begun. Each later one is made when the one before was
/// taken.
pub(super) fn responses(
    watcher: Watcher,
    cluster: ClusterId,
) -> BoxStream<'static, Result<WatchResponse, Status>> {
    let first = Events::new(cluster).finish(watcher.cursor());
    let rest = stream::try_unfold(watcher, move |mut watcher| async move {
        let mut events = Events::new(cluster);
        watcher.next(&mut events).await.map_err(status_of)?;
        Ok(Some((events.finish(watcher.cursor()), watcher)))
    });
    stream::iter([Ok(first)]).chain(rest).boxed()
}

/// The events of one message.
struct Events {
    cluster: ClusterId,
    encoded: Vec<Bytes>,
    bytes: usize,
}

impl Events {
    fn new(cluster: ClusterId) -> Self {
        Self {
            cluster,
            encoded: Vec::new(),
            bytes: 0,
        }
    }

    fn finish(self, cursor: Cursor) -> WatchResponse {
        WatchResponse {
            events: self.encoded,
            cursor: cursor.to_text(self.cluster),
            complete_version: if cursor.is_initial {
                0
            } else {
                cursor.place.tick.saturating_sub(1)
            },
        }
    }

    /// The event, with `last` set.
    fn encode(&self, table: &Table, change: &Change) -> Result<Bytes> {
        let key = &change.place.key;
        let row = |(version, body): &(u64, Bytes)| encode::row_of(table, key, *version, body);
        let cursor = Cursor {
            table: table.id(),
            is_initial: change.op == Op::Row,
            place: change.place.following(),
        };
        let op = match change.op {
            Op::Put => watch_event::Op::Put,
            Op::Delete => watch_event::Op::Delete,
            Op::Expire => watch_event::Op::Expire,
            Op::Row => watch_event::Op::Row,
        };
        let event = v1::WatchEvent {
            op: op.into(),
            key_values: encode_all(table.decode_key_prefix(key)),
            row: change.new.as_ref().map(row).transpose()?,
            old: change.old.as_ref().map(row).transpose()?,
            version: change.new.as_ref().map_or(change.place.tick, |it| it.0),
            cursor: cursor.to_text(self.cluster),
            last: true,
        };
        Ok(event.encode_to_vec().into())
    }
}

impl EventSink for Events {
    fn push(&mut self, table: &Table, change: &Change, is_last: bool) -> Result<()> {
        let mut event = match change.encoded.get() {
            Some(shared) => shared.clone(),
            None => {
                let own = self.encode(table, change)?;
                change.encoded.get_or_init(|| own).clone()
            }
        };
        if !is_last {
            event.truncate(event.len() - LAST_FIELD_BYTES);
        }
        self.bytes += event.len();
        self.encoded.push(event);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    fn is_full(&self) -> bool {
        self.bytes >= MESSAGE_BYTES
    }
}
