//! Nodes under requests that are too large, too many, too slowly read or malformed.

mod concurrent_calls;
mod random_requests;
mod sizes;
mod slow_readers;
