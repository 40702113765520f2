//! The formats of COPY: text, CSV and binary.

mod reader;
mod writer;

pub(crate) use self::reader::Reader;
pub(crate) use self::writer::{write_end, write_row, write_start};
use crate::types::Format;

/// It is followed by four bytes of flags, and the length of an extension.
const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub kind: Kind,
    pub delimiter: u8,
    pub null: String,
    pub has_header: bool,
    pub quote: u8,
    /// What stands before a quote within quotes.
    pub escape: u8,
}

impl Layout {
    pub fn new(kind: Kind) -> Self {
        let (delimiter, null) = if kind == Kind::Csv {
            (b',', "")
        } else {
            (b'\t', r"\N")
        };
        Self {
            kind,
            delimiter,
            null: null.to_owned(),
            has_header: false,
            quote: b'"',
            escape: b'"',
        }
    }

    pub fn format(&self) -> Format {
        if self.kind == Kind::Binary {
            Format::Binary
        } else {
            Format::Text
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded::config())]

    #[test]
    fn rows_are_read_back_however_their_bytes_are_cut(
        cells in proptest::collection::vec(proptest::option::of("[a.N\\\\\t\r\n\",;]{0,4}"), 1..9),
        width in 1..3_usize,
        part_bytes in 1..9_usize,
    ) {
        use withy_model::Value;
        use withy_query::sessions::Datum;
        use crate::types::{Base, Field};

        let fields = vec![Field { name: "a\nb".to_owned(), ty: Base::Text.into() }; width];
        let datum = |cell: &Option<String>| Datum::Value(Value::from(cell.clone()));
        let rows: Vec<Vec<_>> = cells.chunks_exact(width).map(|row| row.iter().map(datum).collect()).collect();
        let odd = Layout { delimiter: b';', escape: b'\\', null: "N".to_owned(), has_header: true, ..Layout::new(Kind::Csv) };
        for layout in [Kind::Text, Kind::Csv, Kind::Binary].map(Layout::new).into_iter().chain([odd]) {
            let mut bytes = Vec::new();
            write_start(&layout, &fields, &mut bytes).unwrap();
            rows.iter().for_each(|row| write_row(&layout, &fields, row, &mut bytes).unwrap());
            write_end(&layout, &mut bytes);
            let mut reader = Reader::new(layout.clone(), fields.clone());
            let mut read: Vec<_> = bytes.chunks(part_bytes).flat_map(|part| reader.push(part).unwrap()).collect();
            read.extend(reader.finish().unwrap());
            assert_eq!(read, rows, "{layout:?}");
        }
    }
}
