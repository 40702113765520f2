//! Arrow Flight SQL on a node's own port.

mod ingest;
mod metadata;
mod parameters;

use std::sync::Arc;

use arrow_flight::FlightInfo;
use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::TryStreamExt;
use tonic::Code;
use tonic::transport::Channel;
use withy_client::{Row, Value};
use withy_query::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use withy_query::datafusion::arrow::datatypes::{DataType, Schema};

use super::answer::lines_of;
use super::layouts::{hashed, one_copy, spread};
use super::reference::{arrow_type, batch_lines};
use crate::harness::{Cluster, create_items, create_table, put_all};

type Flight = FlightSqlServiceClient<Channel>;

async fn start() -> (Cluster, Flight) {
    let cluster = spread(one_copy(2)).await;
    create_items(&cluster.client().await, "items", hashed(&[]), 100).await;
    let flight = Flight::new(cluster.nodes[1].channel().await);
    (cluster, flight)
}

async fn fetch(flight: &mut Flight, info: FlightInfo) -> Result<Vec<RecordBatch>, FlightError> {
    let mut batches = Vec::new();
    for endpoint in info.endpoint {
        let stream = flight
            .do_get(endpoint.ticket.expect("an endpoint has a ticket"))
            .await?;
        batches.extend(stream.try_collect::<Vec<_>>().await?);
    }
    Ok(batches)
}

async fn fetch_lines(flight: &mut Flight, info: FlightInfo) -> Vec<String> {
    batch_lines(&fetch(flight, info).await.unwrap())
}

pub(super) async fn query(
    flight: &mut Flight,
    statement: &str,
) -> Result<Vec<RecordBatch>, FlightError> {
    let info = flight.execute(statement.to_owned(), None).await?;
    fetch(flight, info).await
}

fn parameters(int: i64, text: &str) -> RecordBatch {
    let int: ArrayRef = Arc::new(Int64Array::from(vec![int]));
    let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
    RecordBatch::try_from_iter([("$1", int), ("$2", text)]).unwrap()
}

fn names(schema: &Schema) -> Vec<&str> {
    schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

#[tokio::test]
async fn queries_return_every_type_and_fail_with_their_codes() {
    let (cluster, mut flight) = start().await;
    let join = "select b.note, count(*) from items a join items b on a.size = b.id group by 1 order by 1 limit 2";
    assert_eq!(
        batch_lines(&query(&mut flight, join).await.unwrap()),
        ["item 0|10", "item 1|10"]
    );

    let columns = "a int, b bool, c float, d decimal(6,2), e text, f bytes, g date, h timestamp, i uuid, j json";
    let table = create_table(
        &cluster.client().await,
        "kinds",
        columns,
        &["a"],
        hashed(&[]),
    )
    .await;
    let cells = "1|true|0.5|-12.30|é|AAE=|1969-12-31|2024-02-29T12:00:00Z|00000000-0000-4000-8000-000000000001|[1]";
    let columns = table.definition().columns();
    let row: Row = columns
        .iter()
        .zip(cells.split('|'))
        .map(|(column, text)| (column.name.as_str(), Value::parse(text, column.ty).unwrap()))
        .collect();
    put_all(&table, [row]).await;
    let info = flight
        .execute("select * from kinds".to_owned(), None)
        .await
        .unwrap();
    let promised = info.clone().try_decode_schema().unwrap();
    let batches = fetch(&mut flight, info).await.unwrap();
    assert_eq!(batch_lines(&batches), [cells]);
    let expected: Vec<DataType> = columns.iter().map(|column| arrow_type(column.ty)).collect();
    for schema in [Arc::new(promised), batches[0].schema()] {
        assert_eq!(
            schema
                .fields()
                .iter()
                .map(|it| it.data_type().clone())
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(schema.field(8).metadata()["withy.type"], "uuid");
    }

    for (statement, code) in [
        ("select * from ghosts", Code::NotFound),
        ("select 1 +", Code::InvalidArgument),
    ] {
        let outcome = query(&mut flight, statement).await;
        assert!(
            matches!(&outcome, Err(FlightError::Tonic(status)) if status.code() == code),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn prepared_statements_take_parameters_and_updates_count_their_rows() {
    let (cluster, mut flight) = start().await;
    for (first, second) in [("$1", "$2"), ("?", "?")] {
        let statement = format!(
            "select id, note from items where size = {first} and note < {second} order by id"
        );
        let mut prepared = flight.prepare(statement, None).await.unwrap();
        assert_eq!(names(prepared.dataset_schema().unwrap()), ["id", "note"]);
        assert_eq!(prepared.parameter_schema().unwrap().fields().len(), 2);
        prepared
            .set_parameters(parameters(1, "").slice(0, 0))
            .unwrap();
        assert!(
            prepared
                .execute()
                .await
                .unwrap_err()
                .to_string()
                .contains("no row of parameters")
        );
        for (size, expected) in [
            (1, ["1|item 1", "11|item 11"]),
            (0, ["0|item 0", "10|item 10"]),
        ] {
            prepared.set_parameters(parameters(size, "item 2")).unwrap();
            let info = prepared.execute().await.unwrap();
            assert_eq!(
                fetch_lines(&mut flight, info).await,
                expected,
                "with {first}"
            );
        }
        prepared.close().await.unwrap();
    }

    flight
        .execute_update(
            "create table words (id int primary key, word text)".to_owned(),
            None,
        )
        .await
        .unwrap();
    let inserted = flight
        .execute_update(
            "insert into words values (1, 'one'), (2, 'two')".to_owned(),
            None,
        )
        .await;
    assert_eq!(inserted.unwrap(), 2);
    let mut insert = flight
        .prepare("insert into words values ($1, $2)".to_owned(), None)
        .await
        .unwrap();
    insert.set_parameters(parameters(3, "it's")).unwrap();
    assert_eq!(insert.execute_update().await.unwrap(), 1);
    assert_eq!(
        lines_of(&cluster.client().await, "select * from words").await,
        ["1|one", "2|two", "3|it's"]
    );
}

#[tokio::test]
async fn a_statement_that_names_an_unknown_transaction_is_refused() {
    let (cluster, mut flight) = start().await;
    let insert = "insert into items (id) values (1000)";
    let transaction = || Some(b"mine".to_vec().into());
    let mut prepared = flight
        .prepare(insert.to_owned(), transaction())
        .await
        .unwrap();
    let refusals = [
        flight
            .execute(insert.to_owned(), transaction())
            .await
            .map(drop),
        flight
            .execute_update(insert.to_owned(), transaction())
            .await
            .map(drop),
        prepared.execute().await.map(drop),
    ];
    for refusal in refusals {
        assert!(refusal.unwrap_err().to_string().contains("transaction_id"));
    }
    assert_eq!(
        lines_of(&cluster.client().await, "select count(*) from items").await,
        ["100"]
    );
}

#[tokio::test]
async fn a_dictionary_column_arrives_as_it_was_promised() {
    let (_cluster, mut flight) = start().await;
    let statement =
        "select arrow_cast(note, 'Dictionary(Int32, Utf8)') as note from items where id = 1";
    let prepared = flight.prepare(statement.to_owned(), None).await.unwrap();
    assert_eq!(
        prepared.dataset_schema().unwrap().field(0).data_type(),
        &DataType::Utf8
    );
    let info = flight.execute(statement.to_owned(), None).await.unwrap();
    let promised = info.clone().try_decode_schema().unwrap();
    let batches = fetch(&mut flight, info).await.unwrap();
    assert_eq!(promised.fields(), batches[0].schema().fields());
    assert_eq!(batch_lines(&batches), ["item 1"]);
}
