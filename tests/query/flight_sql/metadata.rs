//! What drivers ask about tables, keys and types.

use arrow_flight::sql::{
    CommandGetCrossReference, CommandGetDbSchemas, CommandGetExportedKeys, CommandGetImportedKeys,
    CommandGetPrimaryKeys, CommandGetTables, CommandGetXdbcTypeInfo,
};
use withy_query::datafusion::arrow::array::AsArray;
use withy_query::datafusion::arrow::ipc::convert::try_schema_from_ipc_buffer;

use super::{fetch, fetch_lines, names, start};

#[tokio::test]
async fn the_catalog_its_schema_and_its_tables_are_listed() {
    let (_cluster, mut flight) = start().await;
    let info = flight.get_catalogs().await.unwrap();
    assert_eq!(fetch_lines(&mut flight, info).await, ["withy"]);
    let info = flight
        .get_db_schemas(CommandGetDbSchemas::default())
        .await
        .unwrap();
    let schemas = fetch_lines(&mut flight, info).await;
    assert!(
        schemas.iter().any(|line| line == "withy|public"),
        "{schemas:?}"
    );

    let public = CommandGetTables {
        db_schema_filter_pattern: Some("public".to_owned()),
        ..Default::default()
    };
    let info = flight.get_tables(public.clone()).await.unwrap();
    assert_eq!(
        fetch_lines(&mut flight, info).await,
        ["withy|public|items|TABLE", "withy|public|kv|TABLE"]
    );

    let one = CommandGetTables {
        table_name_filter_pattern: Some("it%".to_owned()),
        include_schema: true,
        ..public
    };
    let info = flight.get_tables(one).await.unwrap();
    let tables = fetch(&mut flight, info).await.unwrap();
    assert_eq!(tables[0].num_rows(), 1);
    let encoded = tables[0]
        .column_by_name("table_schema")
        .unwrap()
        .as_binary::<i32>()
        .value(0);
    let schema = try_schema_from_ipc_buffer(encoded).unwrap();
    assert_eq!(names(&schema), ["id", "size", "note"]);
    assert_eq!(
        schema.field(0).metadata()["ARROW:FLIGHT:SQL:TYPE_NAME"],
        "bigint"
    );
}

#[tokio::test]
async fn a_primary_key_is_listed_in_its_order_and_there_are_no_foreign_keys() {
    let (_cluster, mut flight) = start().await;
    for statement in [
        "create table pairs (a int, b text, primary key (b, a))",
        "create table heap (a int)",
    ] {
        flight
            .execute_update(statement.to_owned(), None)
            .await
            .unwrap();
    }
    let key_of = |table: &str| CommandGetPrimaryKeys {
        table: table.to_owned(),
        ..Default::default()
    };
    let info = flight.get_primary_keys(key_of("pairs")).await.unwrap();
    let expected = [
        "withy|public|pairs|b|pairs_pkey|1",
        "withy|public|pairs|a|pairs_pkey|2",
    ];
    assert_eq!(fetch_lines(&mut flight, info).await, expected);
    let elsewhere = CommandGetPrimaryKeys {
        db_schema: Some("other".to_owned()),
        ..key_of("pairs")
    };
    for request in [key_of("heap"), key_of("ghosts"), elsewhere] {
        let info = flight.get_primary_keys(request).await.unwrap();
        assert!(fetch_lines(&mut flight, info).await.is_empty());
    }

    for info in [
        flight
            .get_imported_keys(CommandGetImportedKeys::default())
            .await
            .unwrap(),
        flight
            .get_exported_keys(CommandGetExportedKeys::default())
            .await
            .unwrap(),
        flight
            .get_cross_reference(CommandGetCrossReference::default())
            .await
            .unwrap(),
    ] {
        assert_eq!(info.clone().try_decode_schema().unwrap().fields().len(), 13);
        assert!(
            fetch(&mut flight, info)
                .await
                .unwrap()
                .iter()
                .all(|batch| batch.num_rows() == 0)
        );
    }
}

#[tokio::test]
async fn create_table_takes_every_type_that_is_listed() {
    let (_cluster, mut flight) = start().await;
    let info = flight
        .get_xdbc_type_info(CommandGetXdbcTypeInfo::default())
        .await
        .unwrap();
    let types = fetch(&mut flight, info).await.unwrap();
    let mut columns = Vec::new();
    for name in types[0].column(0).as_string::<i32>().iter().flatten() {
        let digits = if name == "numeric" { "(9,2)" } else { "" };
        columns.push(format!("\"{name}\" {name}{digits}"));
    }
    assert_eq!(columns.len(), 11);
    flight
        .execute_update(format!("create table kinds ({})", columns.join(", ")), None)
        .await
        .unwrap();
}
