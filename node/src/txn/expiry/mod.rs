//! Expiry: rows that go when their time has run out.
//!
//! A row is *due* once a majority of its group's clocks have passed its `_expires`. It then goes by
//! an ordinary write, which tests that time again when it is applied. So indexes, snapshots, caches
//! and watches follow, nothing that was seen as gone comes back, and a deposed leader cannot remove a
//! row that was renewed.
//!
//! The [`Sweeper`] does that unasked. A request that would meet a due row does it first, so no reader
//! depends on the sweeper's pace.

mod expirer;
mod sweeper;
mod writes;

pub(crate) use self::expirer::Expirer;
pub(crate) use self::sweeper::Sweeper;
pub(super) use self::writes::prepare;
