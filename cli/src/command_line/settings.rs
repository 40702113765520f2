//! Layered configuration for `withy start`. A flag that was not typed comes from its `WITHY_*`
//! variable, or else from the `--config` file.
//!
//! Both are turned into command-line words, so every flag has both forms, and clap checks all three
//! sources in the same way.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use toml::{Table, Value};

/// A flag's value, from a variable or the file.
struct Setting {
    value: OsString,
    /// Names the variable, or the key and its file, for error messages.
    origin: String,
}

/// The ids of the global flags that say how to call a cluster. A node has no use for them.
const CLIENT_FLAGS: [&str; 4] = ["endpoints", "timeout", "ca_cert", "token"];

/// The words to append to the command line. `start` is clap's definition of that command, and
/// `typed` is what the command line gave for it.
pub fn flags(start: &Command, typed: &ArgMatches) -> Result<Vec<OsString>, String> {
    let is_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
    // If it were ignored, `--endpoints` in place of `--join` would found a second cluster.
    if let Some(id) = CLIENT_FLAGS.into_iter().find(|&id| is_typed(id)) {
        let flag = id.replace('_', "-");
        return Err(format!(
            "--{flag} is for clients, and not for `withy start`, which has --join and --certs-dir"
        ));
    }
    let known: BTreeMap<&str, &Arg> = start
        .get_arguments()
        .filter(|it| !it.is_hide_set())
        .filter_map(|it| Some((it.get_long()?, it)))
        .collect();
    let file = match typed.get_one::<PathBuf>("config") {
        Some(path) => Some(path.clone()),
        None => variable("config").map(|setting| PathBuf::from(setting.value)),
    };
    let mut in_file = match file {
        Some(path) => read_file(&path, &known)?,
        None => BTreeMap::new(),
    };
    let mut words = Vec::new();
    for (name, flag) in known {
        if is_typed(flag.get_id().as_str()) {
            continue;
        }
        let Some(setting) = variable(name).or(in_file.remove(name)) else {
            continue;
        };
        let mut word = OsString::from(format!("--{name}"));
        if flag.get_action().takes_values() {
            word.push("=");
            word.push(&setting.value);
        } else if !is_on(&setting)? {
            continue;
        }
        check_word(start, &word, &setting.origin)?;
        words.push(word);
    }
    Ok(words)
}

/// Reads the setting of a flag that takes no value.
fn is_on(setting: &Setting) -> Result<bool, String> {
    let text = setting.value.to_string_lossy().trim().to_lowercase();
    match text.as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{} must be true or false", setting.origin)),
    }
}

/// Has clap parse one word alone, so that an error can name the `origin` of a value that nobody
/// typed.
fn check_word(start: &Command, word: &OsStr, origin: &str) -> Result<(), String> {
    let words = [OsStr::new("start"), word];
    let Err(refusal) = start.clone().try_get_matches_from(words) else {
        return Ok(());
    };
    let text = refusal.to_string();
    let first_line = text.lines().next().unwrap_or_default();
    let cause = first_line.trim_start_matches("error: ");
    Err(format!("{origin}: {cause}"))
}

/// The setting in the environment variable of `flag`. An empty variable counts as unset.
fn variable(flag: &str) -> Option<Setting> {
    let origin = format!("WITHY_{}", flag.to_uppercase().replace('-', "_"));
    let value = std::env::var_os(&origin).filter(|value| !value.is_empty())?;
    Some(Setting { value, origin })
}

/// The settings in a TOML file, by the names of their flags. A key that is not one of the `known`
/// flags is refused, and an empty value counts as unset.
fn read_file(
    path: &Path,
    known: &BTreeMap<&str, &Arg>,
) -> Result<BTreeMap<String, Setting>, String> {
    let file = path.display();
    let text =
        std::fs::read_to_string(path).map_err(|cause| format!("cannot read {file}: {cause}"))?;
    let table: Table = text.parse().map_err(|cause| format!("{file}: {cause}"))?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let name = key.to_lowercase().replace('_', "-");
        let place = format!("{key} in {file}");
        if name == "config" || !known.contains_key(name.as_str()) {
            let names: Vec<_> = known
                .keys()
                .copied()
                .filter(|name| *name != "config")
                .collect();
            return Err(format!(
                "{place} is no setting; those are {}",
                names.join(", ")
            ));
        }
        let text = spell(&value)
            .ok_or_else(|| format!("{place} must be text, a number, true, false or a list"))?;
        if text.is_empty() {
            continue;
        }
        let setting = Setting {
            value: text.into(),
            origin: place.clone(),
        };
        if settings.insert(name, setting).is_some() {
            return Err(format!("{place} is set twice"));
        }
    }
    Ok(settings)
}

/// A TOML value as it would be typed after a flag. A list gets commas between its items.
fn spell(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
        Value::Array(items) => {
            let texts: Vec<String> = items.iter().map(spell).collect::<Option<_>>()?;
            Some(texts.join(","))
        }
        Value::Datetime(_) | Value::Table(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::command_line::Arguments;

    #[test]
    fn a_flag_for_clients_is_refused_before_or_after_start() {
        let command = Arguments::command();
        let start = command.find_subcommand("start").unwrap();
        for flag in ["--endpoints", "--timeout", "--ca-cert", "--token"] {
            for words in [
                ["withy", "start", flag, "1s"],
                ["withy", flag, "1s", "start"],
            ] {
                let typed = command.clone().try_get_matches_from(words).unwrap();
                let refusal = flags(start, typed.subcommand_matches("start").unwrap()).unwrap_err();
                assert!(refusal.starts_with(flag), "{refusal}");
            }
        }
    }
}
