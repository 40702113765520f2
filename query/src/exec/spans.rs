//! Turning constraints on a primary key or an index's term into the spans that hold their rows.

use bytes::Bytes;
use withy_indexer::Bounds;
use withy_model::{Index, KeyRange, Table, Value};
use withy_proto::peer::Span;

/// The rows whose leading columns equal one of `prefixes`, and whose next column lies in
/// `from..to`.
#[derive(Debug, Default)]
pub(crate) struct KeyConstraint {
    /// They all have the same length.
    pub prefixes: Vec<Vec<Value>>,
    pub from: Option<Value>,
    pub to: Option<Value>,
}

/// The span of the table's rows whose keys lie in a range.
pub(crate) fn span_of(keys: KeyRange) -> Span {
    Span {
        start: keys.start.into(),
        end: keys.end.map(Bytes::from),
        ..Span::default()
    }
}

impl KeyConstraint {
    /// How many leading columns it fixes. If no row can match, it is `usize::MAX`, as if it fixed
    /// them all.
    pub fn width(&self) -> usize {
        self.prefixes.first().map_or(usize::MAX, Vec::len)
    }

    /// Whether it has a bound on the column that follows the prefixes.
    pub fn is_bounded(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The spans to read, in `index` or else in the table itself. They do not overlap.
    ///
    /// A prefix that cannot be encoded is skipped, since no row has it. A bound that cannot be
    /// encoded is left out.
    pub fn spans(&self, table: &Table, index: Option<&Index>) -> Vec<Span> {
        let range = |equal: &[Value], from: &[Value], to: &[Value]| match index {
            Some(index) => {
                let bounds = Bounds {
                    equal: equal.to_vec(),
                    prefix: None,
                    from: from.to_vec(),
                    to: to.to_vec(),
                };
                withy_indexer::key_range(index, &bounds)
            }
            None => table.key_range(equal, None, from, to),
        };
        let bounded = |equal: &Vec<Value>| {
            range(equal, self.from.as_slice(), self.to.as_slice())
                .or_else(|_| range(equal, &[], &[]))
                .ok()
        };
        let mut ranges: Vec<_> = self
            .prefixes
            .iter()
            .filter_map(bounded)
            .filter(|keys| !keys.is_empty())
            .collect();
        ranges.sort_by(|one, other| one.start.cmp(&other.start));
        ranges.dedup();
        if index.is_none() && self.width() == table.key().len() && !ranges.is_empty() {
            return vec![Span {
                keys: ranges.into_iter().map(|keys| keys.start.into()).collect(),
                ..Span::default()
            }];
        }
        ranges
            .into_iter()
            .map(|keys| Span {
                index: index.map_or(0, |it| it.id().0),
                ..span_of(keys)
            })
            .collect()
    }
}
