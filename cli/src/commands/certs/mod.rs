//! `withy certs`: makes and renews what `withy start --certs-dir` needs.

mod authority;
mod command;

pub use command::{Args, run};
