//! Bulk ingestion, which ADBC calls `adbc_ingest`.
//!
//! It is carried out as the statements that a user would write, so it has their checks and needs
//! their roles. The rows go in as a series of INSERTs. With autocommit each is a transaction, and a
//! failure says how many rows the earlier ones wrote.

use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;
use withy_model::{
    Column, Error, Reason, Result, Role, Table, TableId, TableSpec, Type, Value, limits,
};

use super::statements::{Caller, Flight};
use super::transactions::Transaction;
use super::upload::Rows;

use crate::plan::{CATALOG, SCHEMA, Scope, Strategy};
use crate::sql::Request;
use crate::types::type_of;

/// An INSERT is sent once it has this many values, so that its text stays within the limit of a
/// statement.
const INSERT_VALUES: usize = 50_000;
const INSERT_BYTES: usize = 2 << 20;

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn check(command: &CommandStatementIngest) -> Result<()> {
    let is_ours = |given: &Option<String>, ours: &str| {
        given
            .as_deref()
            .is_none_or(|name| name.is_empty() || name.eq_ignore_ascii_case(ours))
    };
    if !is_ours(&command.catalog, CATALOG) || !is_ours(&command.schema, SCHEMA) {
        return Err(Error::invalid(format!(
            "all tables are in {CATALOG}.{SCHEMA}; name no other catalog or schema"
        )));
    }
    if command.temporary {
        return Err(Error::invalid(
            "a temporary table is not supported; a table lasts until it is dropped",
        ));
    }
    if !command.options.is_empty() {
        return Err(Error::invalid(
            "ingestion takes no options; use CREATE TABLE, and then append",
        ));
    }
    Ok(())
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => matches!(
            other,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Null
        ),
    }
}

/// The column that a new table gets for a field.
fn column_of(field: &FieldRef) -> Result<Column> {
    let mut column = Column::new(field.name().as_str(), type_of(field));
    column.not_null = !field.is_nullable();
    if column.ty == Type::Text && !is_text(field.data_type()) {
        return Err(column.blame(Error::invalid(
            "no type of column holds its values; cast it to text or to a number",
        )));
    }
    Ok(column)
}

/// A value as a parameter of an INSERT. These types go as text, which is read straight into the
/// column. Otherwise each would be a cast that has to be planned.
fn parameter(value: Value, ty: Type) -> Value {
    match (&value, ty) {
        (Value::Float(_), Type::Float)
        | (Value::Decimal(_), Type::Decimal { .. })
        | (Value::Date(_), Type::Date)
        | (Value::Timestamp(_), Type::Timestamp) => Value::Text(value.to_string()),
        _ => value,
    }
}

struct Ingest {
    flight: Flight,
    transaction: Option<OwnedMutexGuard<Transaction>>,
    caller: Caller,
    table: String,
    /// The columns of the upload.
    columns: Vec<Column>,
    written: i64,
}

impl Ingest {
    async fn execute(&mut self, text: String, values: Vec<Value>) -> Result<i64> {
        let request = Request::new(text, values, self.caller.rights.clone());
        let answer = self
            .flight
            .execute(self.transaction.as_deref_mut(), request, &self.caller)
            .await?;
        Ok(answer.written.unwrap_or(0) as i64)
    }

    async fn scope(&self) -> Result<Scope> {
        Scope::new(
            &self.flight.statements.executor.context,
            Strategy::Auto,
            &self.caller.rights,
        )
        .await
    }

    /// Creates or replaces the table, if `command` says so.
    async fn define(&mut self, command: &CommandStatementIngest) -> Result<()> {
        let options = command.table_definition_options.unwrap_or_default();
        let if_present = options.if_exists();
        let if_absent = options.if_not_exist();
        if if_present == TableExistsOption::Unspecified
            || if_absent == TableNotExistOption::Unspecified
        {
            return Err(Error::invalid(
                "an ingestion must say what to do if its table exists, and if it does not",
            ));
        }
        let exists = self.scope().await?.find(&self.table).is_some();
        if exists && if_present == TableExistsOption::Fail {
            let message = format!(
                "there is already a table {}; append to it, or replace it",
                self.table
            );
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        let creates = if exists {
            if_present == TableExistsOption::Replace
        } else {
            if_absent == TableNotExistOption::Create
        };
        if !creates {
            return Ok(());
        }
        // The new definition is checked before the old table is dropped.
        let no_key: [&str; 0] = [];
        Table::new(
            TableId::KV,
            1,
            TableSpec::new(self.table.as_str(), self.columns.clone(), &no_key),
        )?;
        let name = quoted(&self.table);
        if exists {
            self.execute(format!("DROP TABLE IF EXISTS {name}"), Vec::new())
                .await?;
        }
        let mut definitions = Vec::new();
        for column in &self.columns {
            let constraint = if column.not_null { " NOT NULL" } else { "" };
            definitions.push(format!(
                "{} {}{constraint}",
                quoted(&column.name),
                column.ty
            ));
        }
        let condition = if if_present == TableExistsOption::Append {
            "IF NOT EXISTS "
        } else {
            ""
        };
        self.execute(
            format!(
                "CREATE TABLE {condition}{name} ({})",
                definitions.join(", ")
            ),
            Vec::new(),
        )
        .await?;
        Ok(())
    }

    /// Runs one INSERT. `values` holds whole rows, end to end.
    async fn insert(&mut self, values: Vec<Value>) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = self
            .columns
            .iter()
            .map(|column| quoted(&column.name))
            .collect();
        let row = format!("({})", vec!["?"; names.len()].join(","));
        let rows = vec![row; values.len() / names.len()].join(",");
        let text = format!(
            "INSERT INTO {} ({}) VALUES {rows}",
            quoted(&self.table),
            names.join(",")
        );
        self.written += self.execute(text, values).await?;
        Ok(())
    }

    /// A transaction does not wait for a silent client, since it may hold rows.
    async fn read(&mut self, upload: &mut Rows) -> Result<Option<Vec<Vec<Value>>>> {
        let Some(transaction) = &mut self.transaction else {
            return upload.read().await;
        };
        let read = timeout(limits::IDLE_TRANSACTION, upload.read()).await;
        read.unwrap_or_else(|_| {
            transaction.expire();
            let message = format!(
                "the transaction was idle for {:?}",
                limits::IDLE_TRANSACTION
            );
            Err(Error::new(Reason::TransactionFailed, message))
        })
    }

    /// Writes `first`, and then the rest of `upload`.
    async fn fill(&mut self, first: Option<Vec<Vec<Value>>>, mut upload: Rows) -> Result<()> {
        let table = self.scope().await?.table(&self.table)?;
        let positions = table.positions(self.columns.iter().map(|column| column.name.as_str()))?;
        let most_values = INSERT_VALUES.min(limits::BATCH_ROWS * positions.len());
        let mut values = Vec::new();
        let mut bytes = 0;
        let mut next = first;
        while let Some(rows) = next {
            for row in rows {
                for (value, &position) in row.into_iter().zip(&positions) {
                    let column = &table.columns()[position];
                    bytes += column.name.len() + value.size_bytes();
                    values.push(parameter(value, column.ty));
                }
                if values.len() >= most_values || bytes >= INSERT_BYTES {
                    self.insert(std::mem::take(&mut values)).await?;
                    bytes = 0;
                }
            }
            next = self.read(&mut upload).await?;
        }
        self.insert(values).await
    }
}

/// Returns how many rows it wrote.
pub(super) async fn run(
    flight: Flight,
    caller: Caller,
    command: CommandStatementIngest,
    mut upload: Rows,
) -> Result<i64> {
    caller.role.require(Role::Write, "ingestion")?;
    check(&command)?;
    let first = upload.read().await?;
    let schema = upload.schema().filter(|schema| !schema.fields().is_empty());
    let schema = schema.ok_or_else(|| Error::invalid("the data to ingest has no columns"))?;
    let columns = schema
        .fields()
        .iter()
        .map(column_of)
        .collect::<Result<Vec<_>>>()?;
    let id = command.transaction_id.as_deref().unwrap_or_default();
    let mut ingest = Ingest {
        transaction: flight.transactions.take(id, None).await?,
        flight,
        caller,
        table: command.table.clone(),
        columns,
        written: 0,
    };
    ingest.define(&command).await?;
    let outcome = ingest.fill(first, upload).await;
    if let (Err(error), Some(transaction)) = (&outcome, &mut ingest.transaction) {
        transaction.fail(error);
        ingest.written = 0;
    }
    match (outcome, ingest.written) {
        (Ok(()), written) => Ok(written),
        (Err(error), 0) => Err(error),
        (Err(error), written) => {
            Err(error.context(format!("the first {written} rows are written; of the rest")))
        }
    }
}
