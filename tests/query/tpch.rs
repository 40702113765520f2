//! The 22 queries of TPC-H give what plain DataFusion does. Their text and data come from `tpchgen`.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::q_and_a::queries;
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};
use withy_client::Partitioning::{self, Replicated};
use withy_client::Strategy::{Auto, Repartition};
use withy_client::{Client, Column, Row, TableSpec, Type};
use withy_query::datafusion::arrow::array::RecordBatch;
use withy_query::datafusion::arrow::datatypes::DataType;

use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::{hashed, one_copy};
use super::reference::{Reference, batch_rows};
use crate::harness::put_all;

/// The scale, and at that scale the number of orders, and the line items' count and total price.
const SIZE: (f64, u64, &str) = if cfg!(has_time) {
    (0.1, 150_000, "600572|21615929280.24")
} else {
    (0.01, 15_000, "60175|2152189760.47")
};
const SCALE: f64 = SIZE.0;
const BATCHES_AT_ONCE: usize = 3;

/// For each query, the values of `:1`, `:2` and so on, and an ending that breaks ties and sets the
/// limit.
const QUERIES: [(&str, &str); 22] = [
    ("90", ""),
    ("15,BRASS,EUROPE", " limit 100"),
    ("BUILDING,1995-03-15", ", l_orderkey limit 10"),
    ("1993-07-01", ""),
    ("ASIA,1994-01-01", ", n_name"),
    ("1994-01-01,0.06,24", ""),
    ("FRANCE,GERMANY", ""),
    ("BRAZIL,AMERICA,ECONOMY ANODIZED STEEL", ""),
    ("green", ""),
    ("1993-10-01", ", c_custkey limit 20"),
    ("GERMANY,0.001", ", ps_partkey"),
    ("MAIL,SHIP,1994-01-01", ""),
    ("special,requests", ""),
    ("1995-09-01", ""),
    ("1996-01-01", ""),
    ("Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9", ""),
    ("Brand#23,MED BAG", ""),
    ("300", ", o_orderkey limit 100"),
    ("Brand#12,Brand#23,Brand#34,1,10,20", ""),
    ("forest,1994-01-01,CANADA", ""),
    ("SAUDI ARABIA", " limit 100"),
    ("13,31,23,29,30,18,17", ""),
];

struct Source {
    name: &'static str,
    key: &'static [&'static str],
    partitioning: Partitioning,
    batches: Vec<RecordBatch>,
}

#[tokio::test]
async fn the_queries_equal_plain_datafusion_and_orders_meet_their_lines_under_every_strategy() {
    let sources = generate();
    let cases = cases(&sources).await;
    let mut cluster = one_copy(1).start().await;
    for source in sources {
        load(&cluster.client().await, source).await;
    }

    let join = "select count(*), sum(l_extendedprice) from orders join lineitem on o_orderkey = l_orderkey";
    let (_, orders, totals) = SIZE;
    let join = Case::new(join, [totals])
        .shuffling(0, &[Auto])
        .shuffling(orders, &[Repartition]);
    let mut mismatches = Mismatches::default();
    for nodes in [1, 3, 5] {
        cluster.grow_to(nodes).await;
        let client = cluster.client().await;
        mismatches.setting = format!("{nodes} nodes,");
        mismatches
            .check(
                &client,
                &join,
                if nodes == 3 {
                    &STRATEGIES[..]
                } else {
                    &STRATEGIES[1..]
                },
            )
            .await;
        if nodes == 3 {
            for (number, case) in (1..).zip(&cases) {
                mismatches.setting = format!("Q{number},");
                mismatches.check(&client, case, &[Auto]).await;
            }
        }
    }
}

fn generate() -> [Source; 8] {
    fn source(
        name: &'static str,
        key: &'static [&'static str],
        partitioning: Partitioning,
        batches: impl Iterator<Item = RecordBatch>,
    ) -> Source {
        Source {
            name,
            key,
            partitioning,
            batches: batches.collect(),
        }
    }
    let supplies = PartSuppArrow::new(PartSuppGenerator::new(SCALE, 1, 1));
    let lines = LineItemArrow::new(LineItemGenerator::new(SCALE, 1, 1));
    [
        source(
            "region",
            &["r_regionkey"],
            Replicated,
            RegionArrow::new(RegionGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "nation",
            &["n_nationkey"],
            Replicated,
            NationArrow::new(NationGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "supplier",
            &["s_suppkey"],
            hashed(&[]),
            SupplierArrow::new(SupplierGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "customer",
            &["c_custkey"],
            hashed(&[]),
            CustomerArrow::new(CustomerGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "part",
            &["p_partkey"],
            hashed(&[]),
            PartArrow::new(PartGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "partsupp",
            &["ps_partkey", "ps_suppkey"],
            hashed(&["ps_partkey"]),
            supplies,
        ),
        source(
            "orders",
            &["o_orderkey"],
            hashed(&[]),
            OrderArrow::new(OrderGenerator::new(SCALE, 1, 1)),
        ),
        source(
            "lineitem",
            &["l_orderkey", "l_linenumber"],
            hashed(&["l_orderkey"]),
            lines,
        ),
    ]
}

async fn load(client: &Client, source: Source) {
    let ty = |arrow: &DataType| match *arrow {
        DataType::Int32 | DataType::Int64 => Type::Int,
        DataType::Decimal128(precision, scale) => Type::Decimal {
            precision,
            scale: scale as u8,
        },
        DataType::Date32 => Type::Date,
        _ => Type::Text,
    };
    let schema = source.batches[0].schema();
    let columns: Vec<Column> = schema
        .fields()
        .iter()
        .map(|it| Column::new(it.name(), ty(it.data_type())))
        .collect();
    let names: Arc<[String]> = columns.iter().map(|column| column.name.clone()).collect();
    let spec = TableSpec::new(source.name, columns, source.key).partitioned(source.partitioning);
    let table = client.create_table(spec).await.unwrap();
    let put = |batch: RecordBatch| {
        let rows = batch_rows(&batch)
            .into_iter()
            .map(|values| Row::new(names.clone(), values).unwrap());
        put_all(&table, rows.collect::<Vec<_>>())
    };
    stream::iter(source.batches)
        .for_each_concurrent(BATCHES_AT_ONCE, put)
        .await;
}

async fn cases(sources: &[Source]) -> Vec<Case> {
    let reference = Reference::new();
    sources
        .iter()
        .for_each(|source| reference.add_batches(source.name, source.batches.clone()));
    let mut cases = Vec::new();
    for (number, (values, ending)) in (1..).zip(QUERIES) {
        let statement = fill_in(&template(number), values) + ending;
        let expected = reference.lines(&with_fine_means(&statement)).await;
        assert!(
            expected.first().is_some_and(|line| line != "NULL"),
            "Q{number} finds nothing: {statement}"
        );
        cases.push(Case::new(statement, expected).ordered());
    }
    cases
}

/// One statement on one line, in SQL that DataFusion reads.
fn template(number: i32) -> String {
    let text = queries::query(number)
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let statements: Vec<&str> = text.split(';').collect();
    match number {
        1 => statements[0].replace("day (3)", "day"),
        15 => {
            let (head, view) = statements[0]
                .trim_start_matches("create view ")
                .split_once(" as ")
                .unwrap();
            format!("with {head} as ({view}) {}", statements[1]).replace("revenue:s", "revenues")
        }
        _ => statements[0].to_owned(),
    }
}

/// DataFusion cuts a mean off after four more places than its argument has, where withy rounds it
/// to 16.
fn with_fine_means(statement: &str) -> String {
    ["l_quantity", "l_extendedprice", "l_discount"].iter().fold(
        statement.to_owned(),
        |text, column| {
            text.replace(
                &format!("avg({column}) as"),
                &format!("cast(avg(cast({column} as decimal(30,13))) as decimal(38,16)) as"),
            )
        },
    )
}

fn fill_in(template: &str, values: &str) -> String {
    let values: Vec<&str> = values.split(',').collect();
    // Backwards, since `:10` begins with `:1`.
    let places = values.iter().enumerate().rev();
    places.fold(template.to_owned(), |text, (place, value)| {
        text.replace(&format!(":{}", place + 1), value)
    })
}
