//! The flags of `withy start` that were not typed: from `WITHY_*` variables, or else from the `--config` file.
//!
//! Both become flags, so every flag has both forms and is checked in one way.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use toml::{Table, Value};

/// A value, and where it stands.
type Setting = (OsString, String);

/// The ids of the global flags that say how to call a cluster. A node has no use for them.
const CLIENT_FLAGS: [&str; 4] = ["endpoints", "timeout", "ca_cert", "token"];

/// `typed` is what the command line gave for `start`.
pub fn flags(start: &Command, typed: &ArgMatches) -> Result<Vec<OsString>, String> {
    // Were it ignored, `--endpoints` in place of `--join` would found a second cluster.
    if let Some(id) = CLIENT_FLAGS.into_iter().find(|id| typed.value_source(id) == Some(ValueSource::CommandLine)) {
        let flag = id.replace('_', "-");
        return Err(format!("--{flag} is for clients, and not for `withy start`, which has --join and --certs-dir"));
    }
    let known: BTreeMap<&str, &Arg> =
        start.get_arguments().filter(|it| !it.is_hide_set()).filter_map(|it| Some((it.get_long()?, it))).collect();
    let file = typed.get_one::<PathBuf>("config").cloned().or_else(|| variable("config").map(|it| it.0.into()));
    let mut in_file = file.map(|path| read(&path, &known)).transpose()?.unwrap_or_default();
    let mut words = Vec::new();
    for (name, flag) in known {
        let is_typed = typed.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
        let Some((value, place)) = variable(name).or(in_file.remove(name)).filter(|_| !is_typed) else { continue };
        let mut word = OsString::from(format!("--{name}"));
        if flag.get_action().takes_values() {
            word.extend(["=".into(), value]);
        } else {
            match value.to_string_lossy().trim().to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => {}
                "false" | "no" | "off" | "0" => continue,
                _ => return Err(format!("{place} must be true or false")),
            }
        }
        start.clone().try_get_matches_from(["start".into(), word.clone()]).map_err(|refusal| {
            format!("{place}: {}", refusal.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        words.push(word);
    }
    Ok(words)
}

/// An empty one counts as unset.
fn variable(flag: &str) -> Option<Setting> {
    let name = format!("WITHY_{}", flag.to_uppercase().replace('-', "_"));
    std::env::var_os(&name).filter(|value| !value.is_empty()).map(|value| (value, name))
}

fn read(path: &Path, known: &BTreeMap<&str, &Arg>) -> Result<BTreeMap<String, Setting>, String> {
    let file = path.display();
    let text = std::fs::read_to_string(path).map_err(|cause| format!("cannot read {file}: {cause}"))?;
    let table: Table = text.parse().map_err(|cause| format!("{file}: {cause}"))?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let (name, place) = (key.to_lowercase().replace('_', "-"), format!("{key} in {file}"));
        if name == "config" || !known.contains_key(name.as_str()) {
            let names: Vec<_> = known.keys().copied().filter(|name| *name != "config").collect();
            return Err(format!("{place} is no setting; those are {}", names.join(", ")));
        }
        let text = spell(&value).ok_or_else(|| format!("{place} must be text, a number, true, false or a list"))?;
        if !text.is_empty() && settings.insert(name, (text.into(), place.clone())).is_some() {
            return Err(format!("{place} is set twice"));
        }
    }
    Ok(settings)
}

fn spell(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.iter().map(spell).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Datetime(_) | Value::Table(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::arguments::Arguments;

    #[test]
    fn a_flag_for_clients_is_refused_before_or_after_start() {
        let command = Arguments::command();
        let start = command.find_subcommand("start").unwrap();
        for flag in ["--endpoints", "--timeout", "--ca-cert", "--token"] {
            for words in [["withy", "start", flag, "1s"], ["withy", flag, "1s", "start"]] {
                let typed = command.clone().try_get_matches_from(words).unwrap();
                let refusal = flags(start, typed.subcommand_matches("start").unwrap()).unwrap_err();
                assert!(refusal.starts_with(flag), "{refusal}");
            }
        }
    }
}
