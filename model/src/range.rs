//! Ranges of encoded keys.

use crate::{Error, Result, Table, Type, Value, key, limits};

/// The keys from `start` up to, and without, `end`. The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Vec<u8>,
    /// `None` is no bound.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// The keys that start with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let end =
            prefix.iter().rposition(|&byte| byte != 0xff).map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self { start: prefix.to_vec(), end }
    }

    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end <= self.start)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        Self { start: (&self.start).max(&other.start).clone(), end: self.end.iter().chain(&other.end).min().cloned() }
    }

    /// The parts of this range that lie in none of `others`, in order.
    pub fn without<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        others.into_iter().filter(|other| !other.is_empty()).fold(vec![self.clone()], |parts, other| {
            let below = Self { start: Vec::new(), end: Some(other.start.clone()) };
            let above = other.end.clone().map(|start| Self { start, end: None });
            let sides = |part: &Self| [Some(part.intersect(&below)), above.as_ref().map(|it| part.intersect(it))];
            parts.iter().flat_map(sides).flatten().filter(|part| !part.is_empty()).collect()
        })
    }

    /// The same range among keys that have `prefix` in front.
    pub fn under(&self, prefix: &[u8]) -> Self {
        let end = self.end.as_ref().map(|end| [prefix, end].concat()).or_else(|| Self::prefix(prefix).end);
        Self { start: [prefix, &self.start].concat(), end }
    }

    /// What a scan has left once it reaches `cut`: the keys from it on, or in `reverse` the keys below it.
    pub fn resumed(&self, cut: &[u8], reverse: bool) -> Self {
        self.intersect(&match reverse {
            false => Self { start: cut.to_vec(), end: None },
            true => Self { start: Vec::new(), end: Some(cut.to_vec()) },
        })
    }

    /// The cut from which a scan's next row is the one at `key`.
    pub fn cut_before(key: &[u8], reverse: bool) -> Vec<u8> {
        if reverse { [key, &[0]].concat() } else { key.to_vec() }
    }

    /// Whether this range holds the keys that a scan of `scanned` meets first.
    pub fn opens(&self, scanned: &Self, reverse: bool) -> bool {
        match (reverse, &scanned.end) {
            (false, _) => self.contains(&scanned.start),
            (true, None) => self.end.is_none(),
            (true, Some(end)) => self.start < *end && self.end.as_ref().is_none_or(|own| end <= own),
        }
    }
}

impl Table {
    /// The keys whose leading columns are `equal`, and whose next ones start with `prefix` and lie in `from..to`.
    pub fn key_range(&self, equal: &[Value], prefix: Option<Value>, from: &[Value], to: &[Value]) -> Result<KeyRange> {
        let mut shared = self.encode_key_prefix(equal)?;
        if let Some(prefix) = prefix {
            let next = self.key_columns().nth(equal.len());
            let Some(column) = next.filter(|column| matches!(column.ty, Type::Text | Type::Bytes)) else {
                return Err(Error::invalid("a prefix needs the next column of the key to be text or bytes"));
            };
            match column.admit_any_length(prefix)? {
                long if long.size_bytes() > limits::KEY_BYTES => {
                    return Err(Error::limit("the prefix is over the limit of 4 KiB for a key"));
                }
                Value::Text(text) => key::escape(text.as_bytes(), &mut shared),
                Value::Bytes(bytes) => key::escape(&bytes, &mut shared),
                _ => {}
            }
        }
        let start = self.encode_key_prefix([equal, from].concat())?;
        let end = (!to.is_empty()).then(|| self.encode_key_prefix([equal, to].concat())).transpose()?;
        Ok(KeyRange::prefix(&shared).intersect(&KeyRange { start, end }))
    }
}
