//! Edge cases of filters, in every command that takes one: values that the column's type cannot
//! hold, and JSON's null as against SQL's.

use serde_json::json;
use withy_client::{Comparison, Condition, Filter, Reason, Scan, Txn, Update, Value};

use crate::harness::{Cluster, Setup};

async fn shop() -> Cluster {
    let cluster = Setup::nodes(1).start().await;
    let columns = "id int, price decimal(10,2), sold timestamp, doc json";
    cluster
        .run(&format!("table create shop --columns '{columns}' --key id"))
        .await
        .exits(0);
    for row in [
        json!({"id": 1, "price": "1.00", "sold": "2024-01-30T23:59:59Z"}),
        json!({"id": 2, "price": "1.01", "sold": "2024-01-31T00:00:00Z"}),
        json!({"id": 3}),
    ] {
        cluster
            .run(&format!("put --table shop --row '{row}'"))
            .await
            .exits(0);
    }
    cluster
}

#[tokio::test]
async fn a_bound_need_not_fit_its_column() {
    let cluster = shop().await;
    cluster
        .run("index create by_id --table shop --on id --local")
        .await
        .exits(0);
    let mut commands = vec!["scan --table shop", "find --index by_id"];
    if cfg!(feature = "sql") {
        cluster
            .run("table create ones --columns 'n int' --key n")
            .await
            .exits(0);
        commands.push("join shop ones --on id=n --type left");
    }
    for (filter, count) in [
        ("price < 1000000000", 2),
        ("price < 1.005", 1),
        ("price = 1.005", 0),
        ("price != 1.005", 2),
        ("id > 1.5 and id < 1e30", 2),
        ("sold < 2024-01-31T00:00:00.000000001Z", 2),
    ] {
        for command in &commands {
            let report = cluster
                .report(&format!("{command} --where '{filter}' --count"))
                .await;
            assert_eq!(report["count"], count, "{command}: {filter}");
        }
    }

    let client = cluster.client().await;
    let table = client.table("shop").await.unwrap();
    let day = Value::Date(19_753);
    assert_eq!(day.to_string(), "2024-01-31");
    assert_eq!(
        table
            .count(Scan::default().filter(Filter::new("sold", Comparison::Less, day)))
            .await
            .unwrap(),
        1
    );

    let cheap = || Condition::matches(vec![Filter::new("price", Comparison::Less, 1.005)]);
    let key = |id: i64| vec![Value::Int(id)];
    let raise = || Update::default().plus("price", 1);
    assert_eq!(
        table
            .update(key(2), raise(), cheap())
            .await
            .unwrap_err()
            .reason,
        Reason::ConditionFailed
    );
    for is_committed in [true, false] {
        let txn = Txn::default()
            .when("shop", key(1), cheap())
            .update("shop", key(1), raise());
        assert_eq!(client.txn(txn).await.unwrap().committed, is_committed);
    }
    assert_eq!(
        cluster
            .report("delete --table shop --where 'price >= 1.015'")
            .await["count"],
        1
    );
}

#[tokio::test]
async fn json_null_is_not_sql_null() {
    let cluster = shop().await;
    let table = cluster.client().await.table("shop").await.unwrap();
    let null = Value::Json("null".to_owned());
    let row = [("id", Value::Int(1)), ("doc", null.clone())].into();
    assert_eq!(
        table
            .put(row, Condition::default())
            .await
            .unwrap()
            .get("doc"),
        Some(&null)
    );
    cluster
        .run("update --table shop 2 --set doc=null")
        .await
        .exits(0);
    assert_eq!(
        table
            .get(vec![Value::Int(2)])
            .await
            .unwrap()
            .unwrap()
            .get("doc"),
        Some(&null)
    );

    let csv = cluster
        .run("scan --table shop --columns id,doc --output csv")
        .await
        .exits(0)
        .text();
    assert_eq!(csv.replace('"', ""), "id,doc\n1,null\n2,null\n3,\n");
    assert_eq!(
        cluster
            .rows("scan --table shop --columns id --where 'doc is null'")
            .await,
        [json!({"id": 3})]
    );
    assert_eq!(
        cluster
            .report(r#"scan --table shop --where "doc = 'null'" --count"#)
            .await["count"],
        2
    );
    if cfg!(feature = "sql") {
        cluster
            .run(r#"sql "insert into shop (id, doc) values (4, 'null'), (5, null)""#)
            .await
            .exits(0);
        let missing = cluster
            .rows("sql 'select id from shop where doc is null order by id'")
            .await;
        assert_eq!(missing, [json!({"id": 3}), json!({"id": 5})]);
    }
}
