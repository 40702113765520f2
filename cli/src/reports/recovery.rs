//! What a recovery from a lost majority would lose, or did lose.
//!
//! A *stranded* group is one that has lost its majority. It is rebuilt from its most advanced
//! surviving replica.

use std::io;

use serde_json::{Value as Json, json};
use withy_client::{Recovery, StrandedGroup};
use withy_model::{GroupId, Value};

use crate::output::{self, Output, counted, progress};

pub fn print(recovery: &Recovery, dead: &[String], output: Output) -> io::Result<()> {
    let Recovery {
        recovered,
        groups,
        lost_partitions,
        ..
    } = recovery;
    let names = dead.join(",");
    let done = *recovered;
    match output {
        Output::Json => {
            let groups: Vec<Json> = groups.iter().map(fields).collect();
            output::line(
                json!({"recovered": done, "groups": groups, "lost_partitions": lost_partitions}),
            )?;
        }
        Output::Csv => {
            // The partitions with no survivor make one more row, with no group.
            let lost =
                (!lost_partitions.is_empty()).then(|| json!({"partitions": lost_partitions}));
            output.list(
                &["group", "survivor", "last_write", "partitions"],
                groups.iter().map(fields).chain(lost),
            )?;
        }
        Output::Table => {
            print_groups(groups, done)?;
            output::line(losses(lost_partitions, done))?;
        }
    }
    let ending = if done {
        format!(
            "The cluster is recovered, with {names} barred for good. `withy status` shows how it \
             is."
        )
    } else {
        let word = shlex::try_quote(&names).unwrap_or_default();
        format!(
            "Nothing was changed. To go on, and bar {names} for good: withy cluster recover --dead \
             {word} --yes"
        )
    };
    if output == Output::Table {
        return output::paragraph(format_args!("\n{ending}"));
    }
    if !done {
        progress::notice(ending);
    }
    Ok(())
}

fn fields(group: &StrandedGroup) -> Json {
    let mut object = json!(group);
    object["last_write"] = json!(group.last_write_micros.map(Value::Timestamp));
    object
}

fn print_groups(groups: &[StrandedGroup], done: bool) -> io::Result<()> {
    if groups.is_empty() {
        return output::line("No group is stranded with a survivor.");
    }
    let count = counted(groups.len() as u64, "stranded group");
    let (rebuilt, lost) = if done {
        ("Rebuilt", "are lost")
    } else {
        ("This would rebuild", "would be lost")
    };
    output::line(format_args!(
        "{rebuilt} {count}. Writes that had not reached a group's survivor {lost}.\n"
    ))?;
    let rows = groups.iter().map(|it| {
        let holds = match GroupId(it.group) {
            GroupId::META => "the catalog and the lookup table".to_owned(),
            GroupId::REPLICATED => "the replicated tables".to_owned(),
            _ => counted(it.partitions.len() as u64, "partition"),
        };
        let time = it
            .last_write_micros
            .map_or_else(|| "none".to_owned(), |at| Value::Timestamp(at).to_string());
        json!({"group": it.group, "holds": holds, "survivor": it.survivor, "last_write": time})
    });
    Output::Table.list(&["group", "holds", "survivor", "last_write"], rows)?;
    output::line("")
}

/// Names every partition, however many, since this may be the only record of them.
fn losses(partitions: &[u32], done: bool) -> String {
    if partitions.is_empty() {
        return "Every partition has a survivor.".to_owned();
    }
    let ids: Vec<String> = partitions.iter().map(ToString::to_string).collect();
    let count = counted(ids.len() as u64, "partition");
    let lost = if done { "are lost" } else { "would be lost" };
    format!(
        "All rows {lost} of {count} with no survivor: {}",
        ids.join(", ")
    )
}
