//! PostgreSQL's types: those of withy's columns and results, and those of the catalog.

pub(crate) mod array;
pub(crate) mod binary;
mod numeric;
pub(crate) mod text;

use withy_model::{Column, Decimal, Type, Value};
use withy_query::sessions::{Datum, SqlType};

use crate::failure::{Failure, Outcome, ROUTINE};

/// What `pg_type` says of a type.
pub(crate) struct Facts {
    pub name: &'static str,
    /// As `format_type` spells it.
    pub sql_name: &'static str,
    pub oid: u32,
    /// That of its arrays.
    pub array_oid: u32,
    /// -1 if it varies.
    pub size: i16,
    pub category: &'static str,
}

macro_rules! base_types {
    ($($variant:ident $name:literal $sql_name:literal $oid:literal $array_oid:literal $size:literal $category:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Base { $($variant),* }

        impl Base {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn facts(self) -> Facts {
                match self {
                    $(Self::$variant => Facts {
                        name: $name, sql_name: $sql_name, oid: $oid, array_oid: $array_oid, size: $size, category: $category,
                    }),*
                }
            }
        }
    };
}

base_types! {
    Bool "bool" "boolean" 16 1000 1 "B";
    Bytea "bytea" "bytea" 17 1001 -1 "U";
    Char "char" "\"char\"" 18 1002 1 "Z";
    Name "name" "name" 19 1003 64 "S";
    Int8 "int8" "bigint" 20 1016 8 "N";
    Int2 "int2" "smallint" 21 1005 2 "N";
    Int2Vector "int2vector" "int2vector" 22 1006 -1 "A";
    Int4 "int4" "integer" 23 1007 4 "N";
    Regproc "regproc" "regproc" 24 1008 4 "N";
    Text "text" "text" 25 1009 -1 "S";
    Oid "oid" "oid" 26 1028 4 "N";
    Json "json" "json" 114 199 -1 "U";
    Float4 "float4" "real" 700 1021 4 "N";
    Float8 "float8" "double precision" 701 1022 8 "N";
    Unknown "unknown" "unknown" 705 0 -2 "X";
    Bpchar "bpchar" "character" 1042 1014 -1 "S";
    Varchar "varchar" "character varying" 1043 1015 -1 "S";
    Date "date" "date" 1082 1182 4 "D";
    Time "time" "time without time zone" 1083 1183 8 "D";
    Timestamp "timestamp" "timestamp without time zone" 1114 1115 8 "D";
    Timestamptz "timestamptz" "timestamp with time zone" 1184 1185 8 "D";
    Interval "interval" "interval" 1186 1187 16 "T";
    Numeric "numeric" "numeric" 1700 1231 -1 "N";
    Regclass "regclass" "regclass" 2205 2210 4 "N";
    Regtype "regtype" "regtype" 2206 2211 4 "N";
    Record "record" "record" 2249 2287 -1 "P";
    Uuid "uuid" "uuid" 2950 2951 16 "U";
    Jsonb "jsonb" "jsonb" 3802 3807 -1 "U";
    Regnamespace "regnamespace" "regnamespace" 4089 4090 4 "N";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ty {
    pub base: Base,
    pub is_array: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Text,
    Binary,
}

/// A column of a result.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    pub ty: Ty,
}

impl From<Base> for Ty {
    fn from(base: Base) -> Self {
        Self {
            base,
            is_array: false,
        }
    }
}

impl From<SqlType> for Ty {
    fn from(ty: SqlType) -> Self {
        Self::from(match ty {
            SqlType::Stored(Type::Bool) => Base::Bool,
            SqlType::Stored(Type::Int) => Base::Int8,
            SqlType::Stored(Type::Float) => Base::Float8,
            SqlType::Stored(Type::Decimal { .. }) => Base::Numeric,
            SqlType::Stored(Type::Text) => Base::Text,
            SqlType::Stored(Type::Bytes) => Base::Bytea,
            SqlType::Stored(Type::Date) => Base::Date,
            SqlType::Stored(Type::Timestamp) => Base::Timestamptz,
            SqlType::Stored(Type::Uuid) => Base::Uuid,
            SqlType::Stored(Type::Json) => Base::Json,
            SqlType::SmallInt => Base::Int2,
            SqlType::Integer => Base::Int4,
            SqlType::Real => Base::Float4,
            SqlType::LocalTimestamp => Base::Timestamp,
            SqlType::Time => Base::Time,
            SqlType::Interval => Base::Interval,
            SqlType::List(item) => return Self::array_of(Self::from(*item).base),
        })
    }
}

impl Ty {
    pub fn array_of(base: Base) -> Self {
        Self {
            base,
            is_array: true,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let both = Base::ALL
            .iter()
            .flat_map(|&base| [base.into(), Self::array_of(base)]);
        both.filter(|it| it.oid() != 0)
    }

    pub fn oid(self) -> u32 {
        let facts = self.base.facts();
        if self.is_array {
            facts.array_oid
        } else {
            facts.oid
        }
    }

    pub fn size(self) -> i16 {
        if self.is_array {
            -1
        } else {
            self.base.facts().size
        }
    }

    pub fn with_oid(oid: u32) -> Option<Self> {
        Self::all().find(|it| it.oid() == oid)
    }

    /// Any of a type's names, perhaps with a schema, a size or `[]`.
    pub fn named(name: &str) -> Option<Self> {
        let lower = name.to_lowercase();
        let name = lower.trim_start_matches("pg_catalog.");
        let item = name.trim_end_matches("[]");
        let plain = match item.split('(').next()?.trim() {
            "int" => "int4",
            "float" => "float8",
            "decimal" => "numeric",
            "char" => "bpchar",
            other => other,
        };
        let has_name = |base: &&Base| [base.facts().name, base.facts().sql_name].contains(&plain);
        Some(Self {
            base: *Base::ALL.iter().find(has_name)?,
            is_array: item != name,
        })
    }

    /// A stored column's type, and its modifier as `pg_attribute` has it.
    pub fn of_column(column: &Column) -> (Self, i64) {
        const HEADER: i64 = 4;
        match (column.ty, column.max_chars) {
            (_, Some(chars)) => (Base::Varchar.into(), i64::from(chars) + HEADER),
            (Type::Decimal { precision, scale }, _) => (
                Base::Numeric.into(),
                (i64::from(precision) << 16 | i64::from(scale)) + HEADER,
            ),
            (ty, _) => (SqlType::Stored(ty).into(), -1),
        }
    }

    pub fn sql_name(self, modifier: i64) -> String {
        let size = match (self.base, modifier - 4) {
            (Base::Varchar | Base::Bpchar, chars @ 0..) => format!("({chars})"),
            (Base::Numeric, digits @ 0..) => format!("({},{})", digits >> 16, digits & 0xffff),
            _ => String::new(),
        };
        format!(
            "{}{size}{}",
            self.base.facts().sql_name,
            if self.is_array { "[]" } else { "" }
        )
    }

    /// A value that stands in for a parameter while a statement is described.
    pub fn example(self) -> Datum {
        Datum::Value(match self.base {
            _ if self.is_array => return Datum::List(vec![Self::from(self.base).example()]),
            Base::Bool => Value::Bool(true),
            Base::Int2 | Base::Int4 | Base::Int8 | Base::Oid => Value::Int(1),
            Base::Float4 | Base::Float8 => Value::Float(1.0),
            Base::Numeric => Value::Decimal(Decimal { units: 1, scale: 0 }),
            Base::Bytea => Value::Bytes(vec![1]),
            Base::Date => Value::Date(0),
            Base::Timestamp | Base::Timestamptz => Value::Timestamp(0),
            Base::Uuid => Value::Uuid(uuid::Uuid::nil()),
            Base::Time => Value::from("00:00"),
            _ => Value::from("1"),
        })
    }
}

impl Format {
    pub fn code(self) -> i16 {
        i16::from(self == Self::Binary)
    }

    /// That of the value at `place`. A list of none means text, and of one that it holds for all.
    pub fn at(formats: &[Self], place: usize) -> Self {
        formats
            .get(place)
            .or(formats.first())
            .copied()
            .unwrap_or(Self::Text)
    }

    /// Appends a value with its length in front.
    pub fn write(self, datum: &Datum, ty: Ty, out: &mut Vec<u8>) -> Outcome<()> {
        let start = out.len();
        out.extend((-1_i32).to_be_bytes());
        match (datum, self) {
            (Datum::Value(Value::Null), _) => return Ok(()),
            (_, Self::Text) => out.extend(text::format(datum, ty).as_bytes()),
            (_, Self::Binary) => binary::write(datum, ty, out)?,
        }
        let length = (out.len() - start - 4) as i32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    pub fn read(self, bytes: Option<&[u8]>, ty: Ty) -> Outcome<Datum> {
        match (bytes, self) {
            (None, _) => Ok(Datum::Value(Value::Null)),
            (Some(bytes), Self::Text) => text::parse(text::utf8(bytes)?, ty),
            (Some(bytes), Self::Binary) => binary::read(bytes, ty),
        }
    }
}

/// Drivers know this error by its routine, and prepare the statement again.
pub(crate) fn changed_result() -> Failure {
    let failure = Failure::new(
        crate::failure::FEATURE_NOT_SUPPORTED,
        "cached plan must not change result type",
    );
    failure.with(ROUTINE, "RevalidateCachedQuery")
}

/// A parameter as withy's SQL takes it. An array becomes a JSON array.
pub(crate) fn as_value(datum: Datum) -> Value {
    let item = |datum: Datum| match as_value(datum) {
        Value::Null => "null".to_owned(),
        Value::Float(float) if float.is_finite() => format!("{float:e}"),
        plain @ (Value::Bool(_) | Value::Int(_) | Value::Decimal(_)) => plain.to_string(),
        other => serde_json::Value::String(withy_model::cast::text_of(&other)).to_string(),
    };
    match datum {
        Datum::Value(value) => value,
        Datum::Duration { text, .. } => Value::Text(text),
        Datum::List(items) => Value::Json(format!(
            "[{}]",
            Vec::from_iter(items.into_iter().map(item)).join(",")
        )),
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded::config())]

    #[test]
    fn what_is_read_from_any_bytes_is_written_so_that_it_reads_the_same(
        bytes in proptest::collection::vec(proptest::sample::select(&b"\0\0\0\0\x01\x02\x7f\xff19-.e{},\"\\x"[..]), 0..20),
    ) {
        for ty in Ty::all().filter(|it| !matches!(it.base, Base::Time | Base::Interval | Base::Char)) {
            for format in [Format::Text, Format::Binary] {
                let Ok(datum) = format.read(Some(&bytes), ty) else { continue };
                let mut written = Vec::new();
                format.write(&datum, ty, &mut written).unwrap();
                let again = format.read(Some(&written[4..]), ty).unwrap();
                assert_eq!(text::format(&again, ty), text::format(&datum, ty), "{ty:?}");
            }
        }
    }
}
