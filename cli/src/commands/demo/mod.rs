//! `withy demo`: a tour of a temporary cluster, which is removed however the tour ends.

mod cluster;
mod command;
mod sample;
mod tour;

pub use command::{Args, run};
