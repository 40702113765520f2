//! Half-open ranges of encoded keys, which compare as bytes.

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
        let end = prefix
            .iter()
            .rposition(|&byte| byte != 0xff)
            .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self {
            start: prefix.to_vec(),
            end,
        }
    }

    fn starting_at(start: &[u8]) -> Self {
        Self {
            start: start.to_vec(),
            end: None,
        }
    }

    fn below(end: &[u8]) -> Self {
        Self {
            start: Vec::new(),
            end: Some(end.to_vec()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end <= self.start)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        Self {
            start: (&self.start).max(&other.start).clone(),
            end: self.end.iter().chain(&other.end).min().cloned(),
        }
    }

    /// The parts of this range that lie in none of `others`, in order.
    pub fn without<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut parts = vec![self.clone()];
        for other in others.into_iter().filter(|other| !other.is_empty()) {
            let mut remaining = Vec::new();
            for part in &parts {
                remaining.push(part.intersect(&Self::below(&other.start)));
                if let Some(end) = &other.end {
                    remaining.push(part.intersect(&Self::starting_at(end)));
                }
            }
            remaining.retain(|part| !part.is_empty());
            parts = remaining;
        }
        parts
    }

    /// The same range among keys that have `prefix` in front.
    pub fn under(&self, prefix: &[u8]) -> Self {
        let end = self
            .end
            .as_ref()
            .map(|end| [prefix, end].concat())
            .or_else(|| Self::prefix(prefix).end);
        Self {
            start: [prefix, &self.start].concat(),
            end,
        }
    }

    /// What is left of a scan of this range that resumes at `cut`: the keys from `cut` on, or in
    /// `reverse` the keys below it.
    pub fn resumed(&self, cut: &[u8], reverse: bool) -> Self {
        if reverse {
            self.intersect(&Self::below(cut))
        } else {
            self.intersect(&Self::starting_at(cut))
        }
    }

    /// The `cut` for [`Self::resumed`] that makes `key` the scan's next key.
    pub fn cut_before(key: &[u8], reverse: bool) -> Vec<u8> {
        if reverse {
            [key, &[0]].concat()
        } else {
            key.to_vec()
        }
    }

    /// Whether a scan of `scanned` begins in this range.
    pub fn opens(&self, scanned: &Self, reverse: bool) -> bool {
        match (reverse, &scanned.end) {
            (false, _) => self.contains(&scanned.start),
            (true, None) => self.end.is_none(),
            (true, Some(end)) => {
                self.start < *end && self.end.as_ref().is_none_or(|own| end <= own)
            }
        }
    }
}
