//! Users' functions in WebAssembly: in SQL, by `withy call`, and in backups.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use withy_client::{Client, Function, Partitioning, Reason, Result, Role, Type, Value};

use super::answer::{ask, lines_of};
use crate::harness::{Setup, assert_refused, create_items};

const MANY: &str = include_str!("many.wat");
const HITS: &str = include_str!("../../../examples/hits.wat");

/// `signature` is as in `name int,int float`.
async fn create(client: &Client, module: &str, signature: &str) -> Result<()> {
    let words: Vec<_> = signature.split([' ', ',']).collect();
    let mut types: Vec<Type> = words[1..].iter().map(|it| it.parse().unwrap()).collect();
    let function = Function {
        name: words[0].to_owned(),
        returns: types.pop().unwrap(),
        arguments: types,
        module: module.into(),
    };
    client.create_function(function).await
}

#[tokio::test]
async fn sql_calls_a_function_of_any_type_where_the_rows_lie() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 300).await;
    for signature in [
        "glue text,text text",
        "glue_bytes bytes,bytes bytes",
        "either bool,float,float float",
        "is_odd int bool",
        "calls int int",
        "answer int",
    ] {
        create(&client, MANY, signature).await.unwrap();
    }
    let each = "select GLUE('wi', 'thé'), glue('', ''), glue('a', null), glue_bytes(x'00', x'ff'), either(false, 1, 2.5), answer()";
    assert_eq!(lines_of(&client, each).await, ["withé||NULL|AP8=|2.5|42"]);
    let spread = ask(
        &client,
        "select count(*), sum(calls(id)) from items where is_odd(id)",
    )
    .await
    .unwrap();
    assert_eq!(spread.lines, ["150|150"], "a call leaves nothing behind");
    assert_eq!(spread.stats.nodes_contacted, 3);
    lines_of(&client, "update items set size = answer() where is_odd(id)").await;
    let clause = ask(&client, "select is_odd(distinct id) from items").await;
    assert_refused(clause, Reason::InvalidArgument, "scalar function");

    let view =
        "create view odd as select count(*) as found from items where is_odd(id) and size = 42";
    lines_of(&client, view).await;
    assert_refused(
        client.drop_function("is_odd").await,
        Reason::Refused,
        "view odd",
    );
    cluster.run("backup saved").await.exits(0);
    client.drop_function("calls").await.unwrap();
    assert_refused(
        ask(&client, "select calls(1)").await,
        Reason::InvalidArgument,
        "no function calls",
    );
    let other = r#"(module (func (export "calls") (param i64) (result i64) (i64.const 2)))"#;
    create(&client, other, "calls int int").await.unwrap();
    assert_eq!(
        lines_of(&client, "select sum(calls(id)) from items").await,
        ["600"]
    );

    let target = Setup::nodes(1).start().await;
    target
        .run(&format!("restore {}", cluster.path("saved").display()))
        .await
        .exits(0);
    assert_eq!(
        lines_of(&target.client().await, "select found, calls(7) from odd").await,
        ["150|1"]
    );
}

#[tokio::test]
async fn a_function_that_misbehaves_fails_its_call_and_nothing_else() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    for (signature, call, reason, words) in [
        (
            "share int int",
            "share(0)",
            Reason::InvalidArgument,
            "function share: it trapped",
        ),
        (
            "endless int",
            "endless()",
            Reason::LimitExceeded,
            "out of fuel",
        ),
        (
            "greedy int",
            "greedy()",
            Reason::LimitExceeded,
            "64 MiB of memory",
        ),
        (
            "deep int",
            "deep()",
            Reason::LimitExceeded,
            "nested too deeply",
        ),
        (
            "wild bytes",
            "wild()",
            Reason::InvalidArgument,
            "outside its memory",
        ),
        (
            "garbled text",
            "garbled()",
            Reason::InvalidArgument,
            "not UTF-8",
        ),
    ] {
        create(&client, MANY, signature).await.unwrap();
        assert_refused(ask(&client, format!("select {call}")).await, reason, words);
    }
    let output = cluster
        .run_with_input(
            "call share --output json",
            b"[4]\n[0]\n\n[null]\n[\"-6\"]\n",
        )
        .await;
    let output = output.exits(2).says("call 2: function share: it trapped");
    let results: Vec<_> = output
        .rows()
        .iter()
        .map(|it| it["result"].as_i64())
        .collect();
    assert_eq!(results, [Some(3), None, None, Some(-2)]);
    let output = cluster
        .run_with_input("call share --output json", b"[4]\n[1, 2]\n[3]\n")
        .await;
    assert_eq!(
        output
            .exits(2)
            .says("line 2: share(int) takes 1")
            .rows()
            .len(),
        1
    );
    cluster.run_with_input("call nothing", b"").await.exits(1);
}

#[tokio::test]
async fn a_module_that_does_not_suit_is_refused_and_only_an_admin_stores_one() {
    let cluster = Setup::nodes(1).secure().start().await;
    let client = cluster.client().await;
    let with =
        |part: &str| format!(r#"(module {part} (func (export "f") (result i64) (i64.const 1)))"#);
    for (module, signature, words) in [
        ("(module".to_owned(), "f int", "not valid WebAssembly"),
        (
            with(r#"(import "env" "open" (func))"#),
            "f int",
            "imports env.open",
        ),
        (with(""), "g int", "a function g"),
        (with(""), "f float", "[] -> [f64], but has [] -> [i64]"),
        (with(""), "f text", "export its memory"),
        (with(""), "f date", "not date"),
        (with("(memory 2000)"), "f int", "64 MiB"),
        (
            with("(func $s (loop $l (br $l))) (start $s)"),
            "f int",
            "fuel",
        ),
        (with(""), "F int", "a to z"),
    ] {
        assert_refused(
            create(&client, &module, signature).await,
            Reason::InvalidArgument,
            words,
        );
    }
    assert_refused(
        create(&client, &" ".repeat(2 << 20), "f int").await,
        Reason::LimitExceeded,
        "1 MiB",
    );
    create(&client, MANY, "answer int").await.unwrap();
    for taken in [
        "answer int",
        "upper int",
        "trim int",
        "cast int",
        "pg_backend_pid int",
        "format_type int",
    ] {
        assert_refused(
            create(&client, MANY, taken).await,
            Reason::AlreadyExists,
            "already",
        );
    }
    let options = cluster.options(&cluster.token(Role::Write).await);
    let writer = Client::connect_with(cluster.endpoints(), options)
        .await
        .unwrap();
    assert_eq!(lines_of(&writer, "select answer()").await, ["42"]);
    assert_refused(
        create(&writer, HITS, "hits int,int int").await,
        Reason::PermissionDenied,
        "admin",
    );
    assert_refused(
        writer.drop_function("answer").await,
        Reason::PermissionDenied,
        "admin",
    );
}

#[tokio::test]
async fn pi_is_estimated_while_a_node_is_killed() {
    const CALLS: i64 = 120;
    const POINTS: i64 = 100_000;
    let mut cluster = Setup::nodes(3).start().await;
    std::fs::write(cluster.path("hits.wat"), HITS).unwrap();
    cluster
        .run("function create hits --wasm hits.wat --args int,int --returns int")
        .await
        .exits(0);
    let client = cluster.client().await;
    let function = client.function("hits").await.unwrap();
    let calls =
        |count| stream::iter((0..count).map(|seed| vec![Value::Int(seed), Value::Int(POINTS)]));

    let only = cluster.nodes[1].name.clone();
    let on_one = client
        .call(&function, calls(CALLS), &[&only])
        .await
        .unwrap();
    let on_one: Vec<_> = on_one.try_collect().await.unwrap();
    assert!(on_one.iter().all(|it| it.node == only));

    let mut spread = client.call(&function, calls(CALLS), &[]).await.unwrap();
    let mut results = Vec::new();
    let mut nodes = BTreeSet::new();
    while let Some(called) = spread.next().await {
        let called = called.unwrap();
        if nodes.insert(called.node.clone()) && called.node == only {
            cluster.nodes[1].kill();
        }
        results.push(called.result);
    }
    assert_eq!(nodes.len(), 3);
    assert_eq!(
        results,
        Vec::from_iter(on_one.into_iter().map(|it| it.result))
    );
    let hits =
        |result: &Result<Value>| result.as_ref().unwrap().to_string().parse::<f64>().unwrap();
    let pi = 4.0 * results.iter().map(hits).sum::<f64>() / (CALLS * POINTS) as f64;
    assert!((pi - std::f64::consts::PI).abs() < 0.003, "{pi}");
}
