//! Parses the process's arguments into a command and the global flags.
//!
//! clap does the parsing. Around it, negative numbers are kept from being taken for flags, and
//! `withy start` gets the flags that were not typed from the environment and its config file.

mod arguments;
mod settings;

pub use arguments::Arguments;
