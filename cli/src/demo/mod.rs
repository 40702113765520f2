//! The parts of `withy demo`: a cluster of child processes, sample data, and the tour.

mod cluster;
pub mod sample;
pub mod tour;

pub use cluster::Cluster;
