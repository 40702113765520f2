//! A set of a file's line numbers, as a bitmap.

#[derive(Clone, Default)]
pub(crate) struct LineSet(Vec<u64>);

impl LineSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, line: u64) -> bool {
        let is_new = !self.contains(line);
        let word = (line / 64) as usize;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (line % 64);
        is_new
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, line: u64) -> bool {
        self.0
            .get((line / 64) as usize)
            .is_some_and(|word| word & (1 << (line % 64)) != 0)
    }
}
