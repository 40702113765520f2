//! Values in PostgreSQL's binary formats.

use withy_model::cast::nearest_float;
use withy_model::{Decimal, Type, Value};
use withy_query::sessions::Datum;

use super::{Base, Format, Ty, changed_result, numeric, text};
use crate::failure::{Failure, Outcome};

/// From 1970 to 2000, from which PostgreSQL counts.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
const JSONB_VERSION: u8 = 1;

pub(super) fn malformed() -> Failure {
    Failure::new("22P03", "a value's binary form does not suit its type")
}

/// `datum` is not NULL.
pub(super) fn write(datum: &Datum, ty: Ty, out: &mut Vec<u8>) -> Outcome<()> {
    use Base::*;
    let value = match (datum, ty.base) {
        (Datum::List(items), _) if ty.is_array => {
            return write_array(items, ty.base.into(), 1, out);
        }
        (Datum::List(items), Int2Vector) => return write_array(items, Int2.into(), 0, out),
        (
            Datum::Duration {
                months,
                days,
                micros,
                ..
            },
            Time | Interval,
        ) => {
            out.extend(micros.to_be_bytes());
            out.extend(
                [days, months]
                    .into_iter()
                    .filter(|_| ty.base == Interval)
                    .flat_map(|it| it.to_be_bytes()),
            );
            return Ok(());
        }
        (Datum::Value(value), _) if !ty.is_array => value,
        _ => return Err(changed_result()),
    };
    match (value, ty.base) {
        (&Value::Bool(flag), Bool) => out.push(flag.into()),
        (&Value::Int(int), Int2 | Int4 | Int8 | Oid) => {
            out.extend(&text::fitting(int, ty.base)?.to_be_bytes()[8 - ty.size() as usize..])
        }
        (&Value::Int(int), Float4 | Float8) => {
            write(&Datum::Value(Value::Float(int as f64)), ty, out)?
        }
        (&Value::Decimal(decimal), Float8) => out.extend(nearest_float(decimal).to_be_bytes()),
        (&Value::Float(float), Float4) => out.extend((float as f32).to_be_bytes()),
        (&Value::Float(float), Float8) => out.extend(float.to_be_bytes()),
        (&Value::Int(int), Numeric) => numeric::write(
            Decimal {
                units: int.into(),
                scale: 0,
            },
            out,
        ),
        (&Value::Decimal(decimal), Numeric) => numeric::write(decimal, out),
        (Value::Bytes(bytes), Bytea) => out.extend(bytes),
        (&Value::Date(days), Date) => out.extend((days - EPOCH_DAYS).to_be_bytes()),
        (&Value::Timestamp(micros), Timestamp | Timestamptz) => {
            out.extend((micros - EPOCH_MICROS).to_be_bytes())
        }
        (Value::Uuid(uuid), Uuid) => out.extend(uuid.as_bytes()),
        (Value::Text(text), Char) => out.push(text.bytes().next().unwrap_or(0)),
        (
            Value::Text(text) | Value::Json(text),
            Text | Varchar | Bpchar | Name | Unknown | Json | Jsonb,
        ) => {
            out.extend((ty.base == Jsonb).then_some(JSONB_VERSION));
            out.extend(text.as_bytes());
        }
        _ => return Err(changed_result()),
    }
    Ok(())
}

fn write_array(items: &[Datum], item: Ty, lower_bound: u32, out: &mut Vec<u8>) -> Outcome<()> {
    let has_null = items.contains(&Datum::Value(Value::Null));
    let header = [
        u32::from(!items.is_empty()),
        has_null.into(),
        item.oid(),
        items.len() as u32,
        lower_bound,
    ];
    out.extend(
        header[..if items.is_empty() { 3 } else { 5 }]
            .iter()
            .flat_map(|it| it.to_be_bytes()),
    );
    items
        .iter()
        .try_for_each(|it| Format::Binary.write(it, item, out))
}

fn take_int(bytes: &mut &[u8]) -> Option<i32> {
    let (int, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(i32::from_be_bytes(*int))
}

/// Takes a value with its length in front, or `Some(None)` for a NULL. `None` if it is not all there.
pub(crate) fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_int(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn read_array(mut bytes: &[u8], item: Ty) -> Outcome<Datum> {
    let mut next = || take_int(&mut bytes).ok_or_else(malformed);
    let [dimensions, _has_null, oid] = [next()?, next()?, next()?];
    let count = match dimensions {
        _ if oid as u32 != item.oid() => return Err(malformed()),
        0 => 0,
        1 => [next()?, next()?][0],
        _ => return Err(Failure::unsupported("an array of several dimensions")),
    };
    let read = |_| Format::Binary.read(take_value(&mut bytes).ok_or_else(malformed)?, item);
    let items = (0..count).map(read).collect::<Outcome<_>>()?;
    bytes
        .is_empty()
        .then_some(Datum::List(items))
        .ok_or_else(malformed)
}

fn exactly<const N: usize>(bytes: &[u8]) -> Outcome<[u8; N]> {
    bytes.try_into().map_err(|_| malformed())
}

pub(super) fn read(bytes: &[u8], ty: Ty) -> Outcome<Datum> {
    use Base::*;
    let in_range = |value: Value, ty| {
        value
            .coerce(ty)
            .map_err(|error| Failure::new("22008", error.message))
    };
    Ok(Datum::Value(match ty.base {
        _ if ty.is_array => return read_array(bytes, ty.base.into()),
        Bool => Value::Bool(exactly(bytes)? != [0]),
        Int2 => Value::Int(i16::from_be_bytes(exactly(bytes)?).into()),
        Int4 => Value::Int(i32::from_be_bytes(exactly(bytes)?).into()),
        Oid => Value::Int(u32::from_be_bytes(exactly(bytes)?).into()),
        Int8 => Value::Int(i64::from_be_bytes(exactly(bytes)?)),
        Float4 => Value::Float(f32::from_be_bytes(exactly(bytes)?).into()),
        Float8 => Value::Float(f64::from_be_bytes(exactly(bytes)?)),
        Numeric => numeric::read(bytes)?,
        Bytea => Value::Bytes(bytes.to_vec()),
        Uuid => Value::Uuid(uuid::Uuid::from_bytes(exactly(bytes)?)),
        Date => in_range(
            Value::Date(i32::from_be_bytes(exactly(bytes)?).saturating_add(EPOCH_DAYS)),
            Type::Date,
        )?,
        Timestamp | Timestamptz => {
            let micros = i64::from_be_bytes(exactly(bytes)?).saturating_add(EPOCH_MICROS);
            in_range(Value::Timestamp(micros), Type::Timestamp)?
        }
        Time => {
            let micros = u64::from_be_bytes(exactly(bytes)?);
            let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
            Value::Text(format!(
                "{:02}:{:02}:{:02}.{fraction:06}",
                seconds / 3_600,
                seconds / 60 % 60,
                seconds % 60
            ))
        }
        Interval => {
            let all: [u8; 16] = exactly(bytes)?;
            let micros = i64::from_be_bytes(exactly(&all[..8])?);
            let days = i32::from_be_bytes(exactly(&all[8..12])?);
            let months = i32::from_be_bytes(exactly(&all[12..])?);
            Value::Text(format!(
                "{months:+} months {days:+} days {micros:+} microseconds"
            ))
        }
        Jsonb => {
            return text::parse(
                text::utf8(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(malformed)?)?,
                ty,
            );
        }
        Text | Varchar | Bpchar | Name | Char | Unknown | Json => {
            return text::parse(text::utf8(bytes)?, ty);
        }
        _ => {
            return Err(Failure::unsupported(format_args!(
                "{} in binary",
                ty.sql_name(-1)
            )));
        }
    }))
}
