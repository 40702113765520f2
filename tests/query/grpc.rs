//! The `Query` service, called as by a program that has only the `.proto` files.

use futures::TryStreamExt;
use tonic::Status;
use withy_client::Value;
use withy_proto::v1;
use withy_query::datafusion::arrow::array::RecordBatch;
use withy_query::datafusion::arrow::ipc::reader::StreamReader;

use super::answer::lines_of;
use super::layouts::{hashed, one_copy, spread};
use super::reference::batch_lines;
use crate::harness::{Node, create_items, fill};

fn request(statement: &str) -> v1::SqlRequest {
    v1::SqlRequest {
        sql: statement.to_owned(),
        ..Default::default()
    }
}

/// Checks that only the first message has columns, and that the last alone has stats.
async fn messages(node: &Node, request: v1::SqlRequest) -> Result<Vec<v1::QueryResponse>, Status> {
    let messages: Vec<v1::QueryResponse> = node
        .queries()
        .await
        .sql(request)
        .await?
        .into_inner()
        .try_collect()
        .await?;
    assert!(
        messages[1..]
            .iter()
            .all(|message| message.columns.is_empty())
    );
    assert_eq!(
        messages.iter().position(|message| message.stats.is_some()),
        Some(messages.len() - 1)
    );
    Ok(messages)
}

#[tokio::test]
async fn results_come_as_named_rows_or_as_arrow_in_messages_of_the_default_size() {
    let cluster = spread(one_copy(2)).await;
    let client = cluster.client().await;
    let node = &cluster.nodes[1];
    create_items(&client, "items", hashed(&[]), 100).await;
    let statement = "select id, note from items where id < 2 order by id";

    let named = messages(node, request(statement)).await.unwrap();
    let columns: Vec<String> = named[0]
        .columns
        .iter()
        .map(|it| format!("{} {}", it.name, it.r#type))
        .collect();
    assert_eq!(columns, ["id int", "note text"]);
    let rows = named.iter().flat_map(|message| &message.rows);
    let notes: Vec<Value> = rows
        .map(|row| Value::try_from(row.columns["note"].clone()).unwrap())
        .collect();
    assert_eq!(notes, [Value::from("item 0"), Value::from("item 1")]);

    let as_arrow = async |statement: &str| -> Vec<RecordBatch> {
        let request = v1::SqlRequest {
            format: v1::ResultFormat::Arrow.into(),
            ..request(statement)
        };
        let stream: Vec<u8> = messages(node, request)
            .await
            .unwrap()
            .iter()
            .flat_map(|it| it.arrow.to_vec())
            .collect();
        StreamReader::try_new(stream.as_slice(), None)
            .unwrap()
            .map(|batch| batch.unwrap())
            .collect()
    };
    assert_eq!(
        batch_lines(&as_arrow(statement).await),
        ["0|item 0", "1|item 1"]
    );
    assert!(batch_lines(&as_arrow("select id from items where id < 0").await).is_empty());

    // The client refuses a message over 4 MiB, and these rows are three times that.
    fill(&client, "filled", hashed(&[]), 12_000).await;
    let all = "select * from filled order by id";
    assert_eq!(
        messages(node, request(all))
            .await
            .unwrap()
            .iter()
            .map(|it| it.rows.len())
            .sum::<usize>(),
        12_000
    );
    assert_eq!(
        as_arrow(all)
            .await
            .iter()
            .map(RecordBatch::num_rows)
            .sum::<usize>(),
        12_000
    );
}

#[tokio::test]
async fn a_write_that_is_sent_again_with_its_id_takes_effect_once() {
    let cluster = spread(one_copy(2)).await;
    let statements = [
        "create table keyed (id int primary key)",
        "create table unkeyed (id int)",
        "insert into keyed values (1), (2), (3)",
        "insert into unkeyed values (1), (2), (3)",
        "create table passing (id int)",
        "drop table passing",
    ];
    for (number, statement) in statements.into_iter().enumerate() {
        let request_id = format!("abcd0000-0000-4000-8000-00000000000{number}");
        for node in &cluster.nodes {
            let sent = messages(
                node,
                v1::SqlRequest {
                    request_id: request_id.clone(),
                    ..request(statement)
                },
            )
            .await;
            assert!(sent.is_ok(), "{statement} on {}: {sent:?}", node.name);
        }
    }
    let client = cluster.client().await;
    for table in ["keyed", "unkeyed"] {
        assert_eq!(
            lines_of(&client, format!("select id from {table}")).await,
            ["1", "2", "3"],
            "{table}"
        );
    }
}
