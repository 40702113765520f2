//! From a lookup to the range of keys that holds its entries.
//!
//! A term is encoded twice: its values in the key encoding, and the result again as the bytes that
//! start an entry's key. Both steps keep order, so a range of terms is a range of keys.

use withy_model::{Error, Index, IndexKind, KeyRange, Result, Type, Value, key};

use crate::decode::term_keys;

/// Whole values of leading columns of the term, and bounds on those after them, as in a scan.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub equal: Vec<Value>,
    pub prefix: Option<Value>,
    pub from: Vec<Value>,
    pub to: Vec<Value>,
}

impl Bounds {
    /// Whether they leave every key in.
    pub fn is_empty(&self) -> bool {
        self.prefix.is_none()
            && [&self.equal, &self.from, &self.to]
                .iter()
                .all(|it| it.is_empty())
    }
}

/// The prefix that an entry's key has if its term starts with `term`.
fn escaped(term: &[u8]) -> Vec<u8> {
    let mut key = Vec::new();
    key::escape(term, &mut key);
    key
}

/// The keys of the entries that lie within `bounds`. A hashed index takes only a whole term.
pub fn key_range(index: &Index, bounds: &Bounds) -> Result<KeyRange> {
    let Bounds {
        equal,
        prefix,
        from,
        to,
    } = bounds;
    let spec = index.spec();
    let is_bounded = prefix.is_some() || !from.is_empty() || !to.is_empty();
    let mut shared = index.encode_lookup(equal)?;
    if equal.len() == index.term().len() && !is_bounded {
        return term_keys(&Index::entry_key(&shared, &[]));
    }
    if spec.kind == IndexKind::GlobalHash {
        return Err(Error::invalid(format!(
            "index {} is hashed, so it finds only whole terms: give --eq for each of ({}), or use \
             an index that is --local or has --partition range",
            spec.name,
            spec.columns.join(", ")
        )));
    }
    if let Some(prefix) = prefix {
        let next = index.term().get(equal.len()).map(|column| column.ty);
        if !matches!(next, Some(Type::Text | Type::Bytes)) {
            return Err(Error::invalid(
                "a prefix needs the next column of the index to be text or bytes",
            ));
        }
        // Without the two bytes that end a value, it is what every longer one starts with.
        shared = index.encode_lookup(&[equal, std::slice::from_ref(prefix)].concat())?;
        shared.truncate(shared.len() - 2);
    } else if is_bounded {
        // NULL is within no bound, so the next value must have the marker of one that is not NULL.
        shared.push(1);
    }
    let bound = |values: &[Value]| {
        index
            .encode_lookup(&[equal, values].concat())
            .map(|term| escaped(&term))
    };
    let end = if to.is_empty() {
        None
    } else {
        Some(bound(to)?)
    };
    let start = bound(from)?;
    Ok(KeyRange::prefix(&escaped(&shared)).intersect(&KeyRange { start, end }))
}
