//! The types that prepared statements declare, which are all that JDBC can bind.

use std::sync::Arc;

use withy_query::datafusion::arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use withy_query::datafusion::arrow::datatypes::DataType::{
    self, Binary, Boolean, Date32, Decimal128, Float64, Int64, Utf8,
};
use withy_query::datafusion::arrow::datatypes::TimeUnit;

use super::{fetch_lines, parameters, start};

const KINDS: &str = "create table kinds \
    (a int primary key, b bool, c float, d decimal(6,2), e text, f bytes, g date, h timestamp, i uuid, j json)";

#[tokio::test]
async fn a_parameter_has_the_type_of_what_it_meets() {
    let (_cluster, mut flight) = start().await;
    flight.execute_update(KINDS.to_owned(), None).await.unwrap();
    let instant = || DataType::Timestamp(TimeUnit::Millisecond, Some("+00:00".into()));
    let cases = [
        (
            "insert into kinds values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            vec![
                Int64,
                Boolean,
                Float64,
                Decimal128(38, 2),
                Utf8,
                Binary,
                Date32,
                instant(),
                Utf8,
                Utf8,
            ],
        ),
        (
            "insert into kinds (g, a) select ?, id from items where size > ?",
            vec![Date32, Int64],
        ),
        (
            "select a from kinds where $2 < c and \"G\" between $1 and $3",
            vec![Date32, Float64, Date32],
        ),
        (
            "select a from kinds where a in (?, ?) and e like ? limit ? offset ?",
            vec![Int64, Int64, Utf8, Int64, Int64],
        ),
        (
            "select a from kinds where (g, a) > (?, ?)",
            vec![Date32, Int64],
        ),
        (
            "select a from kinds where a = any(?)",
            vec![DataType::new_list(Int64, true)],
        ),
        (
            "with w as (select h as seen from kinds) select seen from w where seen < ?",
            vec![instant()],
        ),
        (
            "select id from items where exists (select 1 from kinds where a = id and b = ?)",
            vec![Boolean],
        ),
        (
            "select e from kinds group by e having count(*) > ?",
            vec![Int64],
        ),
        (
            "select coalesce(c, ?), case when b then a else ? end from kinds",
            vec![Float64, Int64],
        ),
        (
            "select a * cast(? as double precision), ? from kinds",
            vec![Float64, Utf8],
        ),
    ];
    for (statement, expected) in cases {
        let prepared = flight.prepare(statement.to_owned(), None).await.unwrap();
        let fields = prepared.parameter_schema().unwrap().fields();
        assert_eq!(
            fields
                .iter()
                .map(|field| field.data_type().clone())
                .collect::<Vec<_>>(),
            expected,
            "{statement}"
        );
        // JDBC takes a statement with no columns for a write.
        let has_columns = !prepared.dataset_schema().unwrap().fields().is_empty();
        assert_eq!(has_columns, !statement.starts_with("insert"), "{statement}");
    }
}

#[tokio::test]
async fn a_timestamp_is_bound_in_its_declared_unit() {
    let (_cluster, mut flight) = start().await;
    flight.execute_update(KINDS.to_owned(), None).await.unwrap();
    let mut insert = flight
        .prepare("insert into kinds (a, h) values (1, ?)".to_owned(), None)
        .await
        .unwrap();
    let declared = Arc::new(insert.parameter_schema().unwrap().clone());
    let instant: ArrayRef =
        Arc::new(TimestampMillisecondArray::from(vec![86_400_000]).with_timezone("+00:00"));
    insert
        .set_parameters(RecordBatch::try_new(declared, vec![instant]).unwrap())
        .unwrap();
    assert_eq!(insert.execute_update().await.unwrap(), 1);
    let info = flight
        .execute("select h from kinds".to_owned(), None)
        .await
        .unwrap();
    assert_eq!(
        fetch_lines(&mut flight, info).await,
        ["1970-01-02T00:00:00Z"]
    );
}

#[tokio::test]
async fn a_parameter_is_never_a_position() {
    let (_cluster, mut flight) = start().await;
    let cases = [
        (
            "select id from items where id < 3 order by ?, ?, id desc",
            vec!["2", "1", "0"],
        ),
        ("select count(*) from items group by ?, ?", vec!["100"]),
    ];
    for (statement, expected) in cases {
        let mut prepared = flight.prepare(statement.to_owned(), None).await.unwrap();
        for number in [1, 7, -1] {
            prepared.set_parameters(parameters(number, "id")).unwrap();
            let info = prepared.execute().await.unwrap();
            assert_eq!(
                fetch_lines(&mut flight, info).await,
                expected,
                "{statement} with {number}"
            );
        }
    }
}
