//! A node inside a Rust program: `cargo run --example embedded`.
//!
//! It is a whole node. Other programs reach it at its address, and other nodes can join it.

use futures::TryStreamExt;
use withy_client::{Condition, Row, Scan, TableSpec, Update, Value, parse_columns};
use withy_node::{Config, Node};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut config = Config::new(folder.path().to_path_buf());
    config.listen = Some("127.0.0.1:0".to_owned());
    let node = Node::start(config).await?;
    println!("{} is serving on {}", node.name(), node.address());
    let client = node.client().await?;

    client.put("greeting", "hello").await?;
    if let Some(entry) = client.get("greeting").await? {
        println!("greeting = {}", String::from_utf8_lossy(&entry.value));
    }

    let columns = parse_columns("name text, visits int not null default 0")?;
    let towns = client
        .create_table(TableSpec::new("towns", columns, &["name"]))
        .await?;
    for name in ["Leeds", "Lincoln", "York"] {
        let row = Row::from([("name", Value::from(name))]);
        towns.put(row, Condition::absent()).await?;
    }
    let visit = Update::default().plus("visits", 1);
    towns
        .update(vec!["Leeds".into()], visit, Condition::default())
        .await?;

    let mut rows = towns.scan(Scan::default().prefix("L"));
    while let Some(row) = rows.try_next().await? {
        println!("{}", serde_json::to_string(&row)?);
    }

    node.stop().await;
    Ok(())
}
