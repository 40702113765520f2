//! Two tables whose every answer is known: items, and an owner for every ten of them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use withy_model::Value;

pub const ITEM_COLUMNS: &str = "id int, owner int, amount int, note text";
pub const OWNER_COLUMNS: &str = "id int, region int";
pub const JOIN: &str = "select sum(amount + region) from items join owners on owner = owners.id";
pub const ITEMS_OF_AN_OWNER: i64 = 10;

#[derive(Clone, Copy)]
pub struct Items {
    pub count: i64,
}

impl Items {
    fn owners(self) -> i64 {
        self.count / ITEMS_OF_AN_OWNER
    }

    pub fn row(self, id: i64) -> [Value; 4] {
        let note = format!(
            "{:032x}",
            (id as u128 + 1).wrapping_mul(0x2545_f491_4f6c_dd1d_9e37_79b9_7f4a_7c15)
        );
        [
            id.into(),
            (id % self.owners()).into(),
            (id % 1_000).into(),
            note.into(),
        ]
    }

    /// The sum of all amounts.
    pub fn total(self) -> i64 {
        (0..self.count).map(|id| id % 1_000).sum()
    }

    /// The answer to [`JOIN`].
    pub fn joined_total(self) -> i64 {
        let regions: i64 = (0..self.count).map(|id| id % self.owners() % 7).sum();
        self.total() + regions
    }

    pub fn write_csv(self, items: &Path, owners: &Path) -> io::Result<()> {
        let mut items = BufWriter::new(File::create(items)?);
        let mut owners = BufWriter::new(File::create(owners)?);
        writeln!(items, "id,owner,amount,note")?;
        for [id, owner, amount, note] in (0..self.count).map(|id| self.row(id)) {
            writeln!(items, "{id},{owner},{amount},{note}")?;
        }
        writeln!(owners, "id,region")?;
        for id in 0..self.owners() {
            writeln!(owners, "{id},{}", id % 7)?;
        }
        items.flush().and(owners.flush())
    }
}
