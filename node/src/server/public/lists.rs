//! Paging through the lists of tables, indexes and partitions.

use prost::Message;
use withy_model::{Error, Result};
use withy_proto::peer::Position;

use crate::gateway::page_token;
use crate::gateway::scanner::PAGE_BYTES;

/// A request's `page_size`, in which 0 means that none was given.
pub(super) fn page_size(given: i32) -> Result<Option<usize>> {
    let size = usize::try_from(given).map_err(|_| Error::invalid("page_size is negative"))?;
    Ok((size != 0).then_some(size))
}

/// One page of a list, and the token for the next. Each item comes with its sort key, in order.
/// `list` ties the token to this list.
pub(super) fn page_of<M: Message>(
    items: impl Iterator<Item = (Vec<u8>, M)>,
    list: u64,
    size: i32,
    token: &str,
) -> Result<(Vec<M>, String)> {
    let most = page_size(size)?;
    let start = page_token::open(list, token)?
        .and_then(|position| position.cut)
        .unwrap_or_default();
    let mut page = Vec::new();
    let mut bytes = 0;
    for (key, item) in items.filter(|(key, _)| **key >= *start) {
        bytes += item.encoded_len() + 5;
        if !page.is_empty() && (Some(page.len()) == most || bytes > PAGE_BYTES) {
            let next = Position {
                bucket: 0,
                cut: Some(key.into()),
            };
            return Ok((page, page_token::seal(list, 0, next)));
        }
        page.push(item);
    }
    Ok((page, String::new()))
}
