//! SQL that writes: isolation, queueing, constraints, and statements that are large.

mod stream;

mod contention;
mod effects;
mod idle;
mod large;
mod scripts;
