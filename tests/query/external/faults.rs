//! Files that go, change or are damaged, and a node that dies.

use std::fs::{self, File};

use withy_client::Reason;

use super::Lake;
use crate::harness::Setup;
use crate::query::answer::{ask, lines_of};

const SUM: &str = "select sum(n), max(name) from numbers";

#[tokio::test]
async fn a_missing_changed_or_damaged_file_is_an_error_that_names_it() {
    let lake = Lake::start(Setup::nodes(3)).await;
    lake.add_numbers().await;
    let path = lake.path("numbers/3.parquet");
    let whole = fs::read(&path).unwrap();
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    let put_back = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        File::open(&path).unwrap().set_modified(modified).unwrap();
    };

    fs::remove_file(&path).unwrap();
    lake.refuses(
        "select * from numbers where n = 1",
        Reason::InvalidArgument,
        "3.parquet: it is missing",
    )
    .await;
    fs::write(&path, &whole).unwrap();
    lake.refuses(SUM, Reason::InvalidArgument, "3.parquet: it has changed")
        .await;
    // The caches then have the file, and must notice a change that keeps its size and its time.
    put_back(&whole);
    for _ in 0..3 {
        assert_eq!(lake.lines(SUM).await, ["17997000|n999"]);
    }
    let mut damaged = whole.clone();
    damaged[4..200].fill(0xff);
    put_back(&damaged);
    lake.refuses(
        SUM,
        Reason::InvalidArgument,
        "3.parquet: it is not Parquet, or is damaged",
    )
    .await;
    put_back(&whole);
    assert_eq!(lake.lines(SUM).await, ["17997000|n999"]);

    fs::write(lake.path("numbers/6.parquet"), &whole[..whole.len() / 2]).unwrap();
    lake.refuses(SUM, Reason::InvalidArgument, "6.parquet: it is not Parquet")
        .await;
    fs::write(lake.path("numbers/6.parquet"), &whole).unwrap();
    assert_eq!(lake.lines("select count(*) from numbers").await, ["7000"]);
    fs::remove_file(&path).unwrap();
    lake.lines("create or replace external table numbers stored as parquet location 'numbers'")
        .await;
    assert_eq!(lake.lines(SUM).await, ["17997000|n999"]);
}

#[tokio::test]
async fn the_parts_of_a_node_that_dies_go_to_another() {
    let mut lake = Lake::start(Setup::nodes(3)).await;
    lake.add_numbers().await;
    // It takes long enough on each node for one to be killed in its middle.
    let long =
        "select sum(length(regexp_replace(repeat('ab', 500) || n, '[ab]', '', 'g'))) from numbers";
    let client = withy_client::Client::connect([&lake.cluster.nodes[0].address])
        .await
        .unwrap();
    let mut activity =
        withy_proto::v1::query_client::QueryClient::new(lake.cluster.nodes[2].channel().await);
    let killing = async {
        while activity
            .get_activity(withy_proto::v1::GetActivityRequest {})
            .await
            .unwrap()
            .into_inner()
            .running_tasks
            == 0
        {}
        lake.cluster.nodes[2].kill();
    };
    let mut answer = std::pin::pin!(ask(&client, long));
    tokio::select! {
        early = &mut answer => panic!("it ended before the kill: {:?}", early.map(|it| it.lines)),
        () = killing => {}
    }
    assert_eq!(answer.await.unwrap().lines, ["22890"]);
    assert_eq!(lines_of(&client, SUM).await, ["17997000|n999"]);
}
