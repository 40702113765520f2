//! The types of generated expressions, and the values that each takes.

use super::dice::Dice;
use super::spelling::Spelling;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Int,
    /// An integer from -3 to 9, as a position or a count.
    Small,
    Float,
    /// A float whose sums are exact in any order.
    Tame,
    Decimal,
    Text,
    Bool,
    Bytes,
    Date,
    Timestamp,
    Interval,
    Uuid,
    /// PostgreSQL's `json`, which keeps its text.
    Json,
    /// PostgreSQL's `jsonb`, which has the operators.
    Doc,
}

use Kind::*;

pub const KINDS: [Kind; 14] = [
    Int, Small, Float, Tame, Decimal, Text, Bool, Bytes, Date, Timestamp, Interval, Uuid, Json, Doc,
];

/// Those that can be compared, grouped and sorted, each as often as it should be chosen.
pub const ORDERED: [Kind; 17] = [
    Int, Int, Int, Int, Small, Float, Float, Tame, Decimal, Decimal, Text, Text, Bool, Bytes, Date,
    Timestamp, Uuid,
];

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Int => "int",
            Small => "small",
            Float => "float",
            Tame => "tame",
            Decimal => "decimal",
            Text => "text",
            Bool => "bool",
            Bytes => "bytes",
            Date => "date",
            Timestamp => "timestamp",
            Interval => "interval",
            Uuid => "uuid",
            Json => "json",
            Doc => "doc",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.name() == name)
    }

    /// A name that both databases take.
    pub fn type_name(self) -> &'static str {
        match self {
            Int | Small => "bigint",
            Float | Tame => "double precision",
            Decimal => "decimal(10,2)",
            Bool => "boolean",
            Bytes => "bytea",
            Doc => "jsonb",
            Timestamp => "timestamptz",
            Text | Date | Interval | Uuid | Json => self.name(),
        }
    }

    pub fn is_a(self, wanted: Self) -> bool {
        self == wanted || matches!((self, wanted), (Small, Int) | (Tame, Float))
    }

    /// What it can be compared with.
    pub fn peers(self) -> Vec<Self> {
        match self {
            Int | Small | Float | Tame | Decimal => {
                vec![self, self, self, self, Int, Float, Decimal]
            }
            Date | Timestamp => vec![self, self, Date, Timestamp],
            _ => vec![self],
        }
    }

    /// Few, so that rows often match. They are separated by `;`.
    fn usual_values(self) -> &'static str {
        match self {
            Int => "1;0;2;3;-1;4;5;7;10;-7;100",
            Small => "1;0;2;3;4;-1;-3;9",
            Float => "1;0;2;0.5;-1;2.5;0.1;-1.5;3;100;0.3",
            Tame => "1;0;2;0.5;-1;2.5;-0.25;3;100",
            Decimal => "1;0;2;1.5;2.50;-1;0.1;-2.5;3.00;1.15;10.001;0.005;100",
            Text => "a;b;ab;abc;A;;Ab c;1;2;a%;b_",
            Bool => "true;false",
            Bytes => r"a;ab;;\x00;\xff00",
            Date => "2025-06-01;2025-06-02;2024-02-29;2025-01-31;2024-12-30",
            Timestamp => {
                "2025-06-01 00:00:00;2025-06-01 08:00:00;2025-06-02 00:00:00;2024-02-29 23:59:59.5;2025-01-31 12:30:15"
            }
            Interval => "1 day;2 hours;1 month;-3 days;90 minutes;1 year;0 seconds",
            Uuid => "00000000-0000-0000-0000-000000000001;a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            Json => r#"1;"a";[1,2];{"a":null};null"#,
            Doc => concat!(
                r#"{"a":1,"b":"x"};{"b":"x","a":1.0};{"a":"a","b":[1,2]};{"a":{"b":[1,{"a":null}]},"c":true};{"a":1};{"c":true,"b":"x","a":1};"#,
                r#"[1,2,"a"];[[1,2],{"a":1}];[2];"a";1;2.50;true;null;[];{}"#
            ),
        }
    }

    fn edge_values(self) -> &'static str {
        match self {
            Int => {
                "9223372036854775807;-9223372036854775808;2147483647;-2147483648;4294967296;9007199254740993;\
                 9007199254740992;64;-9223372036854775807;32768"
            }
            Float => {
                "NaN;-0;Infinity;-Infinity;NaN;-0;1.7976931348623157e308;-1e308;5e-324;1e-7;9007199254740992;\
                 9223372036854775808;1e15;123456789.125;0.30000000000000004;-0.5"
            }
            Tame => "NaN;-0;Infinity;-Infinity;1048576",
            Decimal => {
                "99999999.99;-99999999.99;9.995;0.000001;-0.5;9223372036854775808;0.123456;\
                 9007199254740993;999.5;99999999999999999999999999999999999999"
            }
            Text => {
                "é;ß;İi;日本語;e\u{301};😀; a ; ;a\nb;it's;a\\b;%;1.5;-2; 7 ;1e3;NaN;true;2025-06-01;a,b,,c;aaa;\u{10fffd}"
            }
            Bytes => r"\xff;\x0000;\x5c;é",
            Date => {
                "0001-01-01;9999-12-31;1970-01-01;1969-12-31;1582-10-10;2262-04-12;1677-09-21;2021-01-03"
            }
            Timestamp => {
                "0001-01-01 00:00:00;9999-12-31 23:59:59.999999;1969-12-31 23:59:59.999999;1970-01-01 00:00:00;\
                 2300-01-01 00:00:00.000001;1600-02-29 12:00:00;2025-03-09 07:00:00;2025-11-02 05:30:00"
            }
            Interval => {
                "24 hours;30 days;1 month -1 day;1.5 seconds;-1 year 2 months 3 days 04:05:06;1 microsecond"
            }
            Uuid => "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11;ffffffff-ffff-ffff-ffff-ffffffffffff",
            Doc => concat!(
                r#"{"a":1,"a":2};{"":0,"aa":1,"b":2};{"\u0061":"\u0061"};{"a":[]};{"1":null};["a","a"];[null];[[]];"#,
                r#"1e2;-0;0.10;-1.5E-3;12345678901234567890.5;"é\u00e9\n";"";false"#
            ),
            Small | Bool | Json => self.usual_values(),
        }
    }

    /// The text of a value, which is an edge value so many times in a hundred.
    pub fn value(self, dice: &mut Dice, edge_percent: usize) -> &'static str {
        let values = if dice.chance(edge_percent) {
            self.edge_values()
        } else {
            self.usual_values()
        };
        dice.one_of(&values.split(';').collect::<Vec<_>>())
    }

    /// `None` is NULL.
    pub fn literal(self, value: Option<&str>) -> Spelling {
        let Some(value) = value else {
            return format!("cast(null as {})", self.type_name()).into();
        };
        match self {
            // withy's integers have 64 bits, however small they are.
            Int | Small => Spelling::from(format!("({value})")).within("", "::bigint"),
            Decimal if value.contains('.') || value.parse::<i64>().is_err() => {
                format!("({value})").into()
            }
            Decimal => format!("({value}.0)").into(),
            Bool => value.into(),
            _ => format!("cast({} as {})", quoted(value), self.type_name()).into(),
        }
    }
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
