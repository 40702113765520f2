//! Reading from sled. It has no point-in-time views, so a view sees later writes.
//!
//! The view of a bare `sled::Db` has values as they are stored, which is also how a folder of
//! format 1 is read.

use std::io;

use withy_model::KeyRange;

use super::{backwards, chunks};
use crate::engine::{Pairs, Slice, View, bounds};

/// A view that puts chunked values together again, and hides the keys of the chunks.
pub(super) struct WholeValues(pub sled::Db);

impl View for WholeValues {
    fn is_frozen(&self) -> bool {
        false
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        chunks::read(&self.0, key, View::get(&self.0, key)?)
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        let keys = keys.intersect(&KeyRange {
            start: chunks::END.to_vec(),
            end: None,
        });
        let whole = |(key, stored): (Slice, Slice)| {
            Ok(chunks::read(&self.0, &key, Some(stored))?.map(|it| (key, it)))
        };
        Box::new(
            View::range(&self.0, &keys, reverse)
                .filter_map(move |pair| pair.and_then(whole).transpose()),
        )
    }
}

impl View for sled::Db {
    fn is_frozen(&self) -> bool {
        false
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Slice>> {
        Ok(sled::Tree::get(self, key)?.map(|value| Slice::new(&value)))
    }

    fn range(&self, keys: &KeyRange, reverse: bool) -> Pairs<'_> {
        if reverse {
            return backwards::range(self, keys);
        }
        let pairs = sled::Tree::range::<&[u8], _>(self, bounds(keys));
        Box::new(
            pairs.map(|pair| Ok(pair.map(|(key, value)| (Slice::new(&key), Slice::new(&value)))?)),
        )
    }
}
