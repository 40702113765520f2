//! Type inference: choosing the type of a new table's column from all of its cells.
//!
//! Each cell is classified as a `Kind`, a [`Profile`] sums those up in constant memory, and
//! [`choose_type`] turns the profile into a type.
//!
//! A column gets a type other than `text` only if every cell keeps its meaning in it, and a column
//! of the key only if every cell keeps its spelling too. Numbers and dates that could be read in
//! two ways are refused.

mod choice;
mod kind;
mod profile;

pub(crate) use choice::choose_type;
pub(crate) use profile::Profile;
