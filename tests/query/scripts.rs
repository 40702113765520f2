//! Runs the sqllogictest scripts in `scripts/`, which pin what SQL returns, refuses and plans.
//!
//! They share a cluster of three nodes, and each drops its tables. An error reads
//! `REASON: message`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use async_trait::async_trait;
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, Runner, default_column_validator, default_normalizer,
    default_validator, parse_file,
};
use withy_client::{Client, Column, Sql, Type, Value};

use super::case::Mismatches;
use super::layouts::{one_copy, spread};

struct Session(Client);

impl Session {
    async fn answer(&self, statement: &str) -> withy_client::Result<DBOutput<DefaultColumnType>> {
        let mut result = self.0.sql(Sql::new(statement)).await?;
        let types: Vec<DefaultColumnType> = result.columns().iter().map(letter).collect();
        let mut rows: Vec<Vec<String>> = Vec::new();
        while let Some(row) = result.next().await? {
            rows.push(row.values().iter().map(cell).collect());
        }
        Ok(if types.is_empty() {
            DBOutput::StatementComplete(0)
        } else {
            DBOutput::Rows { types, rows }
        })
    }
}

#[async_trait]
impl AsyncDB for Session {
    type Error = io::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, statement: &str) -> io::Result<DBOutput<DefaultColumnType>> {
        self.answer(statement)
            .await
            .map_err(|error| io::Error::other(format!("{}: {error}", error.reason.name())))
    }

    async fn shutdown(&mut self) {}
}

fn letter(column: &Column) -> DefaultColumnType {
    match column.ty {
        Type::Int => DefaultColumnType::Integer,
        Type::Float | Type::Decimal { .. } => DefaultColumnType::FloatingPoint,
        _ => DefaultColumnType::Text,
    }
}

/// A blank line would end a script's record.
fn cell(value: &Value) -> String {
    Some(value.to_string())
        .filter(|text| !text.trim().is_empty())
        .unwrap_or_else(|| "(empty)".to_owned())
}

#[tokio::test]
async fn the_scripts_give_their_recorded_output() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/query/scripts");
    let mut scripts: Vec<PathBuf> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    scripts.retain(|path| path.extension().is_some_and(|extension| extension == "slt"));
    scripts.sort();
    assert!(!scripts.is_empty());

    let mut mismatches = Mismatches::default();
    for script in scripts {
        let mut runner =
            Runner::new(|| std::future::ready(Ok::<_, io::Error>(Session(client.clone()))));
        if env::var_os("WITHY_UPDATE_SCRIPTS").is_some_and(|value| value == "1") {
            let update = runner.update_test_file(
                &script,
                " ",
                default_validator,
                default_normalizer,
                default_column_validator,
            );
            update.await.unwrap();
            continue;
        }
        for record in parse_file::<DefaultColumnType>(&script).unwrap() {
            if let Err(error) = runner.run_async(record).await {
                mismatches.add(error.display(false));
            }
        }
    }
}
