//! The `withy` command as scripts use it: arguments, settings, output and exit statuses.

mod commands;
mod index_commands;
mod live_commands;
mod settings;
