//! Bulk ingestion.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::{
    CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption,
};
use futures::stream;
use withy_query::datafusion::arrow::array::{
    ArrayRef, DurationSecondArray, Int64Array, RecordBatch,
};

use super::{Flight, batch_lines, query, start};

fn command(
    table: &str,
    if_absent: TableNotExistOption,
    if_present: TableExistsOption,
) -> CommandStatementIngest {
    let options = TableDefinitionOptions {
        if_not_exist: if_absent.into(),
        if_exists: if_present.into(),
    };
    CommandStatementIngest {
        table: table.to_owned(),
        table_definition_options: Some(options),
        ..Default::default()
    }
}

fn numbers(column: &str, values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    RecordBatch::try_from_iter([(column, values)]).unwrap()
}

async fn ingest(
    flight: &mut Flight,
    command: CommandStatementIngest,
    batch: RecordBatch,
) -> Result<i64, String> {
    let outcome = flight
        .execute_ingest(command, stream::iter([Ok::<_, FlightError>(batch)]))
        .await;
    outcome.map_err(|error| error.to_string())
}

async fn lines(flight: &mut Flight, statement: &str) -> Vec<String> {
    batch_lines(&query(flight, statement).await.unwrap())
}

#[tokio::test]
async fn a_table_is_created_appended_to_and_replaced() {
    let (_cluster, mut flight) = start().await;
    let creating = |if_present| command("Loaded", TableNotExistOption::Create, if_present);
    assert_eq!(
        ingest(
            &mut flight,
            creating(TableExistsOption::Fail),
            numbers("n", 0..3)
        )
        .await,
        Ok(3)
    );
    assert_eq!(
        ingest(
            &mut flight,
            creating(TableExistsOption::Append),
            numbers("N", 3..5)
        )
        .await,
        Ok(2)
    );

    let replacing = || creating(TableExistsOption::Replace);
    let spans: ArrayRef = Arc::new(DurationSecondArray::from(vec![1]));
    let refusals = [
        (
            creating(TableExistsOption::Fail),
            numbers("n", [9]),
            "already a table",
        ),
        (
            creating(TableExistsOption::Append),
            numbers("other", [9]),
            "no column",
        ),
        (
            creating(TableExistsOption::Unspecified),
            numbers("n", [9]),
            "must say",
        ),
        (
            command(
                "ghosts",
                TableNotExistOption::Fail,
                TableExistsOption::Append,
            ),
            numbers("n", [9]),
            "no table",
        ),
        (replacing(), numbers("_id", [9]), "reserved"),
        (
            replacing(),
            RecordBatch::try_from_iter([("span", spans)]).unwrap(),
            "cast it",
        ),
        (
            CommandStatementIngest {
                temporary: true,
                ..replacing()
            },
            numbers("n", [9]),
            "temporary",
        ),
        (
            CommandStatementIngest {
                schema: Some("other".to_owned()),
                ..replacing()
            },
            numbers("n", [9]),
            "withy.public",
        ),
    ];
    for (command, batch, words) in refusals {
        let refusal = ingest(&mut flight, command, batch).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_eq!(
        lines(&mut flight, "select count(*), sum(n) from loaded").await,
        ["5|10"]
    );

    assert_eq!(
        ingest(&mut flight, replacing(), numbers("m", [7])).await,
        Ok(1)
    );
    assert_eq!(lines(&mut flight, "select m from loaded").await, ["7"]);
}

#[tokio::test]
async fn many_rows_take_several_transactions_and_a_failure_counts_those_written() {
    let (_cluster, mut flight) = start().await;
    let append = || {
        command(
            "items",
            TableNotExistOption::Fail,
            TableExistsOption::Append,
        )
    };
    assert_eq!(
        ingest(&mut flight, append(), numbers("id", 100..10_200)).await,
        Ok(10_100)
    );
    let with_taken_key = numbers("id", (20_000..30_010).chain([5]));
    let refusal = ingest(&mut flight, append(), with_taken_key)
        .await
        .unwrap_err();
    assert!(
        refusal.contains("the first 10000 rows are written") && refusal.contains("key (5)"),
        "{refusal}"
    );
    assert_eq!(
        lines(&mut flight, "select count(*) from items").await,
        ["20200"]
    );
}
