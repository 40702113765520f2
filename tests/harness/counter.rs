//! A table with one counter, and updates with chosen request ids, to show that a repeated write
//! counts once.

use uuid::Uuid;
use withy_client::{Client, Condition, Partitioning, Row, TableClient, Value};
use withy_proto::v1;

use super::{Node, create_table, eventually};

/// The table `counter`, whose one row has the key 1 and a total of 0.
pub async fn create_counter(client: &Client) -> TableClient {
    let hash = Partitioning::Hash(Vec::new());
    let counter = create_table(
        client,
        "counter",
        "id int, total int default 0",
        &["id"],
        hash,
    )
    .await;
    counter
        .put(Row::from([("id", Value::Int(1))]), Condition::absent())
        .await
        .unwrap();
    counter
}

pub async fn total_of(counter: &TableClient) -> Value {
    counter
        .get(vec![Value::Int(1)])
        .await
        .unwrap()
        .unwrap()
        .get("total")
        .unwrap()
        .clone()
}

pub fn request_id(number: u128) -> String {
    Uuid::from_u128(0xabcd_0000_0000_4000_8000_0000_0000_0000 + number).to_string()
}

/// An update that adds 1 to the counter. Those with the same `number` have the same request id.
pub fn add_one(number: u128) -> v1::UpdateRequest {
    v1::UpdateRequest {
        table: "counter".to_owned(),
        key_values: vec![Value::Int(1).into()],
        add: [("total".to_owned(), Value::Int(1).into())].into(),
        request_id: request_id(number),
        ..Default::default()
    }
}

pub async fn send_until_answered(node: &Node, request: &v1::UpdateRequest) -> v1::UpdateResponse {
    let mut kv = node.kv().await;
    eventually("the update is answered", async || {
        Ok(kv.update(request.clone()).await?.into_inner())
    })
    .await
}
