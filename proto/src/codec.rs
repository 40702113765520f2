//! Protobuf over gRPC, where a request with an unknown field is refused.
//!
//! Protobuf skips such a field. A node would then write a row without the expiry or the condition
//! that a newer client gave it. Replies are not checked, since an older client loses nothing by
//! what it does not read.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{Message, Name};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;
use withy_model::Error;

use crate::{ALL_FILES, status_of};

/// The codec of every generated service and client, as `build.rs` sets it. It encodes `T` and
/// decodes `U`.
pub struct StrictCodec<T, U>(PhantomData<(T, U)>);
pub struct StrictDecoder<U>(PhantomData<U>);

/// The descriptors of all `.proto` files. A type's name is its full one with a dot in front, as in
/// a descriptor.
#[derive(Default)]
struct Schema {
    messages: HashMap<String, DescriptorProto>,
    /// The types that some method takes as its input.
    requests: Vec<String>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    let files = FileDescriptorSet::decode(ALL_FILES).unwrap_or_default();
    for file in files.file {
        let methods = file.service.iter().flat_map(|service| &service.method);
        schema
            .requests
            .extend(methods.map(|method| method.input_type().to_owned()));
        schema.add(&format!(".{}", file.package()), &file.message_type);
    }
    schema
});

impl Schema {
    fn add(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.messages.insert(name, message.clone());
        }
    }

    /// The first unknown field, at any depth, in bytes that are known to decode: the name of the
    /// message that holds it, and its number.
    fn unknown_field(&self, type_name: &str, mut bytes: &[u8]) -> Option<(&str, u32)> {
        let message = self.messages.get(type_name)?;
        while let Ok((number, wire_type)) = decode_key(&mut bytes) {
            let Some(field) = message
                .field
                .iter()
                .find(|field| field.number() as u32 == number)
            else {
                return Some((message.name(), number));
            };
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
                continue;
            }
            let length = decode_varint(&mut bytes).ok()? as usize;
            if let Some(found) = self.unknown_field(field.type_name(), bytes.split_off(..length)?) {
                return Some(found);
            }
        }
        None
    }
}

fn decode<U: Name + Default>(bytes: Bytes) -> Result<U, Status> {
    let message = U::decode(bytes.clone()).map_err(|cause| Status::internal(cause.to_string()))?;
    // Nearly every message encodes to the length that it came with, and then nothing was skipped.
    if message.encoded_len() == bytes.len() {
        return Ok(message);
    }
    let name = format!(".{}", U::full_name());
    if !SCHEMA.requests.contains(&name) {
        return Ok(message);
    }
    match SCHEMA.unknown_field(&name, &bytes) {
        Some((holder, number)) => Err(status_of(Error::invalid(format!(
            "this release does not know field {number} of {holder}; upgrade the cluster, or leave \
             it out"
        )))),
        None => Ok(message),
    }
}

impl<T, U> Default for StrictCodec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Name + Default + Send + 'static> Codec for StrictCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = StrictDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        StrictDecoder(PhantomData)
    }
}

impl<U: Name + Default> Decoder for StrictDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(buffer.copy_to_bytes(buffer.remaining())).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    /// Field 99, holding the number 1.
    const UNKNOWN: [u8; 3] = [0x98, 0x06, 1];

    #[test]
    fn a_request_with_an_unknown_field_is_refused_at_any_depth() {
        let known = v1::PutRequest {
            key: b"k".to_vec(),
            ..Default::default()
        };
        let mut put = known.encode_to_vec();
        put.extend(UNKNOWN);
        let wrap = |number: u32, inner: Vec<u8>| {
            let mut outer = Vec::new();
            prost::encoding::bytes::encode(number, &inner, &mut outer);
            outer
        };
        let number_of = |message: &str, field: &str| {
            let fields = &SCHEMA.messages[&format!(".withy.v1.{message}")].field;
            fields
                .iter()
                .find(|it| it.name() == field)
                .unwrap()
                .number() as u32
        };
        let batch = wrap(
            number_of("BatchWriteRequest", "writes"),
            wrap(number_of("Write", "put"), put.clone()),
        );
        let refusals = [
            decode::<v1::PutRequest>(put.into()).unwrap_err(),
            decode::<v1::BatchWriteRequest>(batch.into()).unwrap_err(),
        ];
        for refusal in refusals {
            assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
            assert!(
                refusal.message().contains("field 99 of PutRequest"),
                "{refusal}"
            );
        }
    }

    #[test]
    fn a_default_that_is_spelled_out_and_a_reply_with_an_unknown_field_pass() {
        let empty_first_field = Bytes::from_static(&[0x0a, 0]);
        assert_eq!(
            decode::<v1::GetTableRequest>(empty_first_field).unwrap(),
            v1::GetTableRequest::default()
        );
        assert_eq!(
            decode::<v1::PutResponse>(Bytes::from_static(&UNKNOWN)).unwrap(),
            v1::PutResponse::default()
        );
    }
}
