//! Paged scans: the sizes of pages, the tokens that resume a scan, and which partitions are read.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::TryStreamExt;
use prost::Message;
use tonic::Code;
use withy_client::{Partitioning, Row, Value};
use withy_model::limits::ROW_BYTES;
use withy_proto::peer::{PageToken, Position};
use withy_proto::v1;

use crate::harness::{Cluster, Setup, create_table, on_both_engines, put_all};

on_both_engines!(pages_of_large_rows_add_up);

/// More than any scan here needs.
const MOST_PAGES: usize = 200;

/// Every page of a scan, each from another node than the one before.
async fn pages_of(cluster: &Cluster, mut request: v1::ScanRequest) -> Vec<v1::ScanResponse> {
    let mut pages = Vec::new();
    for node in cluster.nodes.iter().cycle().take(MOST_PAGES) {
        let mut kv = node.kv().await.max_decoding_message_size(2 * ROW_BYTES);
        let page = kv.scan(request.clone()).await.unwrap().into_inner();
        request.page_token.clone_from(&page.next_page_token);
        pages.push(page);
        if request.page_token.is_empty() {
            return pages;
        }
    }
    panic!("the pages of {request:?} do not end");
}

fn column_of(pages: &[v1::ScanResponse], name: &str) -> Vec<Value> {
    pages
        .iter()
        .flat_map(|page| &page.rows)
        .map(|row| Value::try_from(row.columns[name].clone()).unwrap())
        .collect()
}

fn scan_of(table: &str) -> v1::ScanRequest {
    v1::ScanRequest {
        table: table.to_owned(),
        ..Default::default()
    }
}

async fn pages_of_large_rows_add_up(engine: &str) {
    let cluster = Setup::nodes(3).engine(engine).start().await;
    let client = cluster.client().await;
    let sizes = [ROW_BYTES, 1, ROW_BYTES / 2, ROW_BYTES / 2, 0, ROW_BYTES - 1];
    let blob = |id: usize| Value::Bytes(vec![id as u8; sizes[id]]);
    let row = |id: usize| Row::from([("id", Value::Int(id as i64)), ("blob", blob(id))]);

    for partitioning in [
        Partitioning::Hash(Vec::new()),
        Partitioning::Range(vec![Value::Int(4)]),
    ] {
        let name = format!("by_{partitioning}");
        let table = create_table(&client, &name, "id int, blob bytes", &["id"], partitioning).await;
        put_all(&table, (0..sizes.len()).map(row)).await;
        for (page_size, reverse) in [
            (1, false),
            (1, true),
            (2, false),
            (2, true),
            (1_000, false),
            (1_000, true),
        ] {
            let context = format!("{name}, pages of {page_size}, reverse: {reverse}");
            let pages = pages_of(
                &cluster,
                v1::ScanRequest {
                    page_size,
                    reverse,
                    ..scan_of(&name)
                },
            )
            .await;
            for page in &pages {
                assert!(page.rows.len() <= page_size as usize, "{context}");
                assert!(
                    page.rows.len() == 1 || page.encoded_len() <= 4 << 20,
                    "{context}"
                );
            }
            let mut ids: Vec<usize> = (0..sizes.len()).collect();
            if reverse {
                ids.reverse();
            }
            let expected: Vec<_> = ids.iter().map(|&id| Value::Int(id as i64)).collect();
            assert_eq!(column_of(&pages, "id"), expected, "{context}");
            assert!(
                column_of(&pages, "blob")
                    .into_iter()
                    .eq(ids.into_iter().map(blob)),
                "{context}"
            );
        }
    }
}

#[tokio::test]
async fn scans_are_pruned_streamed_and_resumed() {
    let cluster = Setup::nodes(3).flag("--partitions", "16").start().await;
    let client = cluster.client().await;
    for (name, partitioning) in [
        ("hashed", Partitioning::Hash(vec!["shop".to_owned()])),
        (
            "ranged",
            Partitioning::Range([10, 20, 30].map(Value::Int).to_vec()),
        ),
    ] {
        let table = create_table(
            &client,
            name,
            "shop int, sale int",
            &["shop", "sale"],
            partitioning,
        )
        .await;
        put_all(
            &table,
            (0..200).map(|sale| {
                Row::from([("shop", Value::Int(sale / 5)), ("sale", Value::Int(sale))])
            }),
        )
        .await;
    }
    only_partitions_that_can_match_are_read(&cluster).await;
    a_stream_can_be_resumed_from_any_page(&cluster).await;
    a_token_of_another_scan_is_refused(&cluster).await;
    an_edited_token_reaches_no_row_outside_its_scan(&cluster).await;
}

fn sales(range: std::ops::Range<i64>) -> Vec<Value> {
    range.map(Value::Int).collect()
}

fn shop(number: i64) -> Vec<v1::Value> {
    vec![Value::Int(number).into()]
}

async fn only_partitions_that_can_match_are_read(cluster: &Cluster) {
    for (request, expected, partitions) in [
        (scan_of("hashed"), 0..200, 16),
        (
            v1::ScanRequest {
                equal: shop(7),
                ..scan_of("hashed")
            },
            35..40,
            1,
        ),
        (scan_of("ranged"), 0..200, 4),
        (
            v1::ScanRequest {
                equal: shop(7),
                ..scan_of("ranged")
            },
            35..40,
            1,
        ),
        (
            v1::ScanRequest {
                from: shop(10),
                to: shop(20),
                ..scan_of("ranged")
            },
            50..100,
            1,
        ),
        (
            v1::ScanRequest {
                from: shop(15),
                to: shop(25),
                ..scan_of("ranged")
            },
            75..125,
            2,
        ),
    ] {
        let pages = pages_of(cluster, request.clone()).await;
        assert_eq!(column_of(&pages, "sale"), sales(expected), "{request:?}");
        assert_eq!(
            pages.iter().map(|page| page.partitions_read).sum::<u32>(),
            partitions,
            "{request:?}"
        );
    }
}

async fn a_stream_can_be_resumed_from_any_page(cluster: &Cluster) {
    let mut kv = cluster.nodes[1].kv().await;
    for table in ["hashed", "ranged"] {
        let stream = kv
            .stream_scan(v1::ScanRequest {
                page_size: 30,
                ..scan_of(table)
            })
            .await
            .unwrap()
            .into_inner();
        let pages: Vec<v1::ScanResponse> = stream.try_collect().await.unwrap();
        assert_eq!(column_of(&pages, "sale"), sales(0..200));
        assert!(pages.iter().all(|page| page.rows.len() <= 30));
        assert_eq!(pages.last().unwrap().next_page_token, "");

        let rest = v1::ScanRequest {
            page_token: pages[1].next_page_token.clone(),
            ..scan_of(table)
        };
        assert_eq!(
            column_of(&pages_of(cluster, rest).await, "sale"),
            column_of(&pages[2..], "sale")
        );
    }
}

async fn a_token_of_another_scan_is_refused(cluster: &Cluster) {
    let mut kv = cluster.nodes[0].kv().await;
    let first = v1::ScanRequest {
        page_size: 3,
        ..scan_of("hashed")
    };
    let second = v1::ScanRequest {
        page_token: kv
            .scan(first.clone())
            .await
            .unwrap()
            .into_inner()
            .next_page_token,
        ..first
    };
    assert_eq!(
        column_of(
            &[kv.scan(second.clone()).await.unwrap().into_inner()],
            "sale"
        ),
        sales(3..6)
    );
    for request in [
        v1::ScanRequest {
            table: "ranged".to_owned(),
            ..second.clone()
        },
        v1::ScanRequest {
            reverse: true,
            ..second.clone()
        },
        v1::ScanRequest {
            from: shop(1),
            ..second.clone()
        },
        v1::ScanRequest {
            page_token: "not a token".to_owned(),
            ..second.clone()
        },
    ] {
        let refusal = kv.scan(request).await.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{refusal:?}");
        assert!(refusal.message().contains("token"), "{refusal:?}");
    }
}

async fn an_edited_token_reaches_no_row_outside_its_scan(cluster: &Cluster) {
    let mut kv = cluster.nodes[0].kv().await;
    let cuts = [
        None,
        Some(vec![]),
        Some(vec![0]),
        Some(vec![0x80, 0, 0]),
        Some(vec![0xff; 40]),
    ];
    for (table, unordered, reverse) in [
        ("hashed", true, false),
        ("hashed", false, true),
        ("ranged", false, false),
    ] {
        let first = v1::ScanRequest {
            from: shop(15),
            to: shop(25),
            page_size: 20,
            unordered,
            reverse,
            ..scan_of(table)
        };
        let token = kv
            .scan(first.clone())
            .await
            .unwrap()
            .into_inner()
            .next_page_token;
        let token = PageToken::decode(&*BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        for (bucket, cut) in [0, 15, 16, u32::MAX]
            .into_iter()
            .flat_map(|bucket| cuts.clone().map(|cut| (bucket, cut)))
        {
            let edited = PageToken {
                position: Some(Position {
                    bucket,
                    cut: cut.map(Into::into),
                }),
                ..token
            };
            let page_token = BASE64_URL_SAFE_NO_PAD.encode(edited.encode_to_vec());
            let found = column_of(
                &pages_of(
                    cluster,
                    v1::ScanRequest {
                        page_token,
                        ..first.clone()
                    },
                )
                .await,
                "sale",
            );
            assert!(
                found.iter().all(|sale| sales(75..125).contains(sale)),
                "{edited:?}: {found:?}"
            );
        }
    }
}
