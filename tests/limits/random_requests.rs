//! Fuzzing of the public API: no request makes a node panic, stop or answer `INTERNAL`.
//!
//! Requests are generated from the protobuf descriptors, so a new method or field is tried too.
//! Most values are chosen to pass the first validation, and the others are edge cases.

use std::collections::HashMap;
use std::time::Duration;

use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use withy_client::Partitioning;
use withy_proto::v1;

use crate::harness::{PATIENCE, Setup, create_items, create_sample, index_sizes, seeded_rng};

const CALLS_A_METHOD: usize = 150;
const INT_VALUE: i32 = 3;
const DEEPEST: usize = 6;
/// A watch never ends, and a lock may wait. Such a call is given up after this long.
const ENDLESS_CALL_TIME: Duration = Duration::from_millis(50);

const TABLES: &[&str] = &[
    "items",
    "items",
    "ranged",
    "towns",
    "log",
    "every type",
    "everywhere",
    "kv",
    "fresh",
];
const INDEXES: &[&str] = &[
    "items_local",
    "items_hash",
    "items_range",
    "by_code",
    "by_name",
    "by_line",
    "fresh",
];
const COLUMNS: &[&str] = &[
    "id", "id", "size", "note", "key", "value", "_id", "name", "region", "price", "day", "seen",
];
const TYPES: &[&str] = &[
    "int",
    "text",
    "float",
    "decimal(38,38)",
    "decimal(0,0)",
    "date",
    "timestamp",
    "uuid",
    "json",
];
const TEXTS: &[&str] = &[
    "",
    "0",
    "-1",
    "1e400",
    "NaN",
    "-0.0",
    "\0",
    "é\u{202e}",
    "null",
    "[[",
    "{}",
    "now()",
    "9999-12-31",
    "n0",
    "east",
    "0000-00-00",
    "99999999999999999999999999999999999999",
    "00000000-0000-4000-8000-000000000001",
    "CAE",
    "select $1",
];
const STATEMENTS: &[&str] = &[
    "select * from items where id = $1",
    "select size / $1, id * 9223372036854775807 from items order by note limit 3",
    "select * from items a join ranged b on a.size = b.id where b.id > $1",
    "insert into items (id, size) values ($1, $2)",
    "explain analyze select count(distinct note) from ranged",
];
const NUMBERS: &[i64] = &[
    0,
    1,
    1,
    2,
    3,
    7,
    -1,
    255,
    65_536,
    i32::MAX as i64,
    i32::MIN as i64,
    i64::MAX,
    i64::MIN,
];
const FLOATS: &[f64] = &[
    0.0,
    -0.0,
    1.0,
    -1.5,
    f64::NAN,
    f64::INFINITY,
    f64::MAX,
    f64::MIN_POSITIVE,
];

struct Maker {
    messages: HashMap<String, DescriptorProto>,
    rng: StdRng,
}

impl Maker {
    fn learn(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.learn(&name, &message.nested_type);
            self.messages.insert(name, message.clone());
        }
    }

    fn message(&mut self, name: &str, depth: usize) -> Vec<u8> {
        let mut out = Vec::new();
        let fields = self.messages[name].field.clone();
        let chosen = fields
            .iter()
            .filter(|it| it.oneof_index.is_some())
            .collect::<Vec<_>>()
            .choose(&mut self.rng)
            .map(|it| it.number());
        // Most keys here are ints, so most values are.
        let chosen = if name == ".withy.v1.Value" && self.rng.random() {
            Some(INT_VALUE)
        } else {
            chosen
        };
        let density = *[0.1, 0.3, 0.6].choose(&mut self.rng).unwrap();
        for field in &fields {
            let is_naming = ["table", "name", "index", "left", "right", "column"]
                .contains(&field.name())
                || name.ends_with("Entry");
            let count = match field.label() {
                _ if depth > DEEPEST => 0,
                _ if ["key_values", "on", "set", "row"].contains(&field.name())
                    && self.rng.random() =>
                {
                    1
                }
                _ if field.oneof_index.is_some() && !field.proto3_optional() => {
                    usize::from(chosen == field.number)
                }
                Label::Repeated if self.rng.random_bool(density + 0.15) => {
                    *[1, 1, 1, 2, 3].choose(&mut self.rng).unwrap()
                }
                Label::Repeated => 0,
                _ => self
                    .rng
                    .random_bool(if is_naming { 0.95 } else { density })
                    .into(),
            };
            (0..count).for_each(|_| self.field(name, field, depth, &mut out));
        }
        out
    }

    fn field(
        &mut self,
        message: &str,
        field: &FieldDescriptorProto,
        depth: usize,
        out: &mut Vec<u8>,
    ) {
        let tag = field.number() as u32;
        let rng = &mut self.rng;
        let bytes = match field.r#type() {
            Type::Message => self.message(field.type_name(), depth + 1),
            Type::String | Type::Bytes if rng.random_ratio(1, 100) => {
                vec![b'x'; *[256, 4_097, 70_000].choose(rng).unwrap()]
            }
            Type::String | Type::Bytes => {
                let words = match field.name() {
                    _ if rng.random_ratio(1, 20) => TEXTS,
                    "left" | "right" if message.ends_with(".Key") => COLUMNS,
                    "index" => INDEXES,
                    "name" if message.contains("Index") => INDEXES,
                    "table" | "tables" | "left" | "right" => TABLES,
                    "name" if message.contains("Table") => TABLES,
                    "name" | "key" if field.r#type() == Type::String => COLUMNS,
                    name if name.contains("column") || name == "include" => COLUMNS,
                    "type" => TYPES,
                    "sql" => STATEMENTS,
                    _ => TEXTS,
                };
                words.choose(rng).unwrap().as_bytes().to_vec()
            }
            Type::Double | Type::Fixed64 | Type::Sfixed64 => {
                encode_key(tag, WireType::SixtyFourBit, out);
                return out.put_f64_le(*FLOATS.choose(rng).unwrap());
            }
            other => {
                let number = if other == Type::Enum {
                    rng.random_range(0..7)
                } else {
                    *NUMBERS.choose(rng).unwrap()
                };
                encode_key(tag, WireType::Varint, out);
                return encode_varint(number as u64, out);
            }
        };
        encode_key(tag, WireType::LengthDelimited, out);
        encode_varint(bytes.len() as u64, out);
        out.extend(bytes);
    }
}

/// Sends bytes and takes them back as they are.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, bytes: Vec<u8>, into: &mut EncodeBuf<'_>) -> Result<(), Status> {
        into.put_slice(&bytes);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(bytes.copy_to_bytes(bytes.remaining())))
    }
}

async fn send(channel: &Channel, path: &str, bytes: Vec<u8>) -> Result<(), Status> {
    let call = call_to_its_end(channel, path, bytes);
    if path.ends_with("/Watch") || path.ends_with("/Lock") {
        timeout(ENDLESS_CALL_TIME, call).await.unwrap_or(Ok(()))
    } else {
        call.await
    }
}

async fn call_to_its_end(channel: &Channel, path: &str, bytes: Vec<u8>) -> Result<(), Status> {
    let mut grpc = Grpc::new(channel.clone());
    let request = Request::new(bytes);
    grpc.ready().await.unwrap();
    let mut answers = grpc
        .server_streaming(request, path.parse().unwrap(), Raw)
        .await?
        .into_inner();
    while let Some(answer) = answers.message().await? {
        if path.ends_with("/BatchWrite") {
            let results = v1::BatchWriteResponse::decode(answer).unwrap().results;
            let inside = results
                .into_iter()
                .filter_map(|it| it.failure)
                .find(|it| it.reason == "INTERNAL");
            inside.map_or(Ok(()), |failure| Err(Status::internal(failure.message)))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_request_harms_a_node() {
    let mut cluster = Setup::nodes(1).flag("--partitions", "4").start().await;
    let client = cluster.client().await;
    let channel = cluster.nodes[0].channel().await;
    create_sample(&client).await;
    create_items(&client, "items", Partitioning::Hash(Vec::new()), 10).await;
    create_items(&client, "ranged", Partitioning::Range(Vec::new()), 10).await;
    index_sizes(&client, "items").await;

    let mut maker = Maker {
        messages: HashMap::new(),
        rng: seeded_rng(),
    };
    let mut calls = Vec::new();
    let each = std::env::var("WITHY_CALLS").map_or(CALLS_A_METHOD, |count| count.parse().unwrap());
    for file in FileDescriptorSet::decode(withy_proto::FILE_DESCRIPTOR_SET)
        .unwrap()
        .file
    {
        maker.learn(&format!(".{}", file.package()), &file.message_type);
        for (service, method) in file
            .service
            .iter()
            .flat_map(|it| it.method.iter().map(move |method| (it, method)))
        {
            // What changes the tables comes after what needs them, and what takes them away comes
            // last.
            let rank = (
                method.name().starts_with("Drop"),
                service.name() != "Kv" && service.name() != "Query",
            );
            let call = (
                format!("/withy.v1.{}/{}", service.name(), method.name()),
                method.input_type().to_owned(),
            );
            calls.extend((0..each).map(|_| (rank, maker.rng.random::<u64>(), call.clone())));
        }
    }
    calls.sort();
    let mut accepted = HashMap::<String, usize>::new();
    for (_, _, (path, input)) in calls {
        let bytes = maker.message(&input, 0);
        let outcome = timeout(PATIENCE, send(&channel, &path, bytes.clone())).await;
        let is_fault = |status: &tonic::Status| {
            status.code() == Code::Internal || std::error::Error::source(status).is_some()
        };
        let is_broken = matches!(&outcome, Ok(Err(status)) if is_fault(status));
        assert!(
            outcome.is_ok() && !is_broken,
            "{path} {bytes:02x?}: {outcome:?}"
        );
        *accepted.entry(path).or_default() += usize::from(matches!(outcome, Ok(Ok(()))));
    }
    println!("accepted: {accepted:?}");
    let written: usize = ["Put", "Delete", "Update"]
        .iter()
        .map(|it| accepted[&format!("/withy.v1.Kv/{it}")])
        .sum();
    assert!(written > 0, "no write got past the checks");
    assert!(client.verify(None, false).await.unwrap().clean);
    cluster.nodes[0].stop().await;
    cluster.restart(&[0]).await;
    assert!(client.verify(None, false).await.unwrap().clean);
    assert!(!cluster.nodes[0].whole_log().contains("panicked"));
}
