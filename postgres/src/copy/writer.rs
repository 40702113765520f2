//! Rows as COPY sends them.

use withy_model::Value;
use withy_query::sessions::Datum;

use super::{Kind, Layout, SIGNATURE};
use crate::failure::Outcome;
use crate::types::{Field, Format, text};

pub(crate) fn write_start(layout: &Layout, fields: &[Field], out: &mut Vec<u8>) -> Outcome<()> {
    if layout.kind == Kind::Binary {
        out.extend(SIGNATURE);
        out.extend([0; 8]);
    } else if layout.has_header {
        let names = fields
            .iter()
            .map(|it| Datum::Value(Value::from(it.name.as_str())));
        write_row(layout, fields, &Vec::from_iter(names), out)?;
    }
    Ok(())
}

pub(crate) fn write_end(layout: &Layout, out: &mut Vec<u8>) {
    if layout.kind == Kind::Binary {
        out.extend((-1_i16).to_be_bytes());
    }
}

pub(crate) fn write_row(
    layout: &Layout,
    fields: &[Field],
    row: &[Datum],
    out: &mut Vec<u8>,
) -> Outcome<()> {
    let mut cells = row.iter().zip(fields);
    if layout.kind == Kind::Binary {
        out.extend((row.len() as i16).to_be_bytes());
        return cells.try_for_each(|(datum, field)| Format::Binary.write(datum, field.ty, out));
    }
    for (place, (datum, field)) in cells.enumerate() {
        out.extend((place > 0).then_some(layout.delimiter));
        match datum {
            Datum::Value(Value::Null) => out.extend(layout.null.as_bytes()),
            _ if layout.kind == Kind::Csv => write_csv(layout, &text::format(datum, field.ty), out),
            _ => write_escaped(layout, &text::format(datum, field.ty), out),
        }
    }
    out.push(b'\n');
    Ok(())
}

fn write_escaped(layout: &Layout, cell: &str, out: &mut Vec<u8>) {
    for byte in cell.bytes() {
        match byte {
            8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
            _ if byte == b'\\' || byte == layout.delimiter => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
}

fn write_csv(layout: &Layout, cell: &str, out: &mut Vec<u8>) {
    let special = [layout.delimiter, layout.quote, b'\n', b'\r'];
    if cell != layout.null && cell != r"\." && !cell.bytes().any(|it| special.contains(&it)) {
        return out.extend(cell.as_bytes());
    }
    out.push(layout.quote);
    for byte in cell.bytes() {
        out.extend(
            [layout.quote, layout.escape]
                .contains(&byte)
                .then_some(layout.escape),
        );
        out.push(byte);
    }
    out.push(layout.quote);
}
