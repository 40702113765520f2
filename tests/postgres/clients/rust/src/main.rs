//! What `tokio-postgres` must be able to do. It sends and reads every value in binary, and checks each type.

use std::fmt::Debug;

use chrono::{DateTime, NaiveDate};
use serde_json::json;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Error, NoTls};
use uuid::Uuid;

async fn there_and_back<T>(db: &Client, ty: &str, values: &[T]) -> Result<(), Error>
where
    T: ToSql + FromSqlOwned + Sync + Clone + Debug + PartialEq,
{
    let create = format!("drop table if exists t; create table t (id int primary key, value {ty})");
    db.batch_execute(&create).await?;
    let insert = db.prepare("insert into t values ($1, $2)").await?;
    let select = db.prepare("select value from t where id = $1").await?;
    for (id, value) in (0_i64..).zip(values.iter().cloned().map(Some).chain([None])) {
        assert_eq!(db.execute(&insert, &[&id, &value]).await?, 1);
        assert_eq!(
            db.query_one(&select, &[&id]).await?.get::<_, Option<T>>(0),
            value,
            "{ty}"
        );
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let url = std::env::var("WITHY_URL").unwrap();
    let (mut db, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let days =
        [(1, 1, 1), (9999, 12, 31)].map(|(y, m, d)| NaiveDate::from_ymd_opt(y, m, d).unwrap());
    let times = [-62_135_596_800_000_000, -1, 253_402_300_799_999_999]
        .map(|it| DateTime::from_timestamp_micros(it).unwrap());
    there_and_back(&db, "boolean", &[true, false]).await?;
    there_and_back(&db, "float8", &[f64::INFINITY, f64::MIN, 5e-324]).await?;
    there_and_back(&db, "text", &[String::new(), "é'\\😀".to_owned()]).await?;
    there_and_back(&db, "bytea", &[Vec::new(), Vec::from_iter(0..=255_u8)]).await?;
    there_and_back(&db, "date", &days).await?;
    there_and_back(&db, "timestamptz", &times).await?;
    there_and_back(&db, "uuid", &[Uuid::nil(), Uuid::max()]).await?;
    there_and_back(&db, "json", &[json!({"a": [1, null]}), json!("text")]).await?;
    there_and_back(&db, "bigint", &[i64::MIN, i64::MAX]).await?;
    let price = db
        .query_one("select ($1::text::numeric(9,5))::text", &[&"0.00001"])
        .await?;
    assert_eq!(price.get::<_, &str>(0), "0.00001");

    let insert = db.prepare("insert into t values ($1, 0)").await?;
    let (first, second, third) = tokio::join!(
        db.execute(&insert, &[&7_i64]),
        db.execute(&insert, &[&7_i64]),
        db.execute(&insert, &[&8_i64])
    );
    assert_eq!((first?, third?), (1, 1));
    assert_eq!(
        second.unwrap_err().code(),
        Some(&SqlState::UNIQUE_VIOLATION)
    );

    let transaction = db.transaction().await?;
    let some = transaction
        .bind(
            "select id from t where id = any($1) order by id",
            &[&vec![1_i64, 7, 8, 9]],
        )
        .await?;
    assert_eq!(transaction.query_portal(&some, 2).await?.len(), 2);
    assert_eq!(
        transaction.query_portal(&some, 2).await?[0].get::<_, i64>(0),
        8
    );
    transaction.commit().await?;
    println!("all checked");
    Ok(())
}
