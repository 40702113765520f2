//! Rows read back as they were written, in every later version of their table, and damage is an
//! error.

use proptest::collection::vec;
use proptest::prelude::*;
use withy_model::{Column, ColumnDefault, Reason, Table, Value, packed, parse_columns, stored};

use crate::arbitrary::{bytes, seeded, table_and_row, typed_value};
use crate::{define, spelling};

/// The key, the body, and the row with its key's values as the key encoding keeps them.
fn store(table: &Table, mut row: Vec<Value>) -> (Vec<u8>, Vec<u8>, Vec<Value>) {
    let key = table.row_key(&row).unwrap();
    let body = table.encode_body(&row).unwrap();
    for &position in table.key() {
        if matches!(row[position], Value::Float(float) if float == 0.0) {
            row[position] = Value::Float(0.0);
        }
    }
    (key, body, row)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_round_trip((table, row) in table_and_row(), tick in any::<u64>()) {
        let (key, body, row) = store(&table, row);
        let joined = stored::join(tick, &body);
        prop_assert_eq!(stored::split(&joined).unwrap(), (tick, &body[..]));
        prop_assert_eq!(spelling(&table.decode_row(&key, &body).unwrap()), spelling(&row));
    }

    #[test]
    fn packed_values_come_back_whole_or_are_refused((_, row) in table_and_row()) {
        let bytes = packed::pack(&row);
        prop_assert_eq!(spelling(&packed::unpack(&bytes, row.len()).unwrap()), spelling(&row));
        let cuts = (0..bytes.len()).map(|end| (&bytes[..end], row.len()));
        for (bytes, count) in cuts.chain([(&bytes[..], row.len() - 1), (&bytes[..], row.len() + 1)]) {
            prop_assert_eq!(packed::unpack(bytes, count).unwrap_err().reason, Reason::InvalidArgument);
        }
    }

    #[test]
    fn wanted_columns_do_not_depend_on_skipped_ones((table, row) in table_and_row(), mask in any::<u32>()) {
        let (key, body, row) = store(&table, row);
        let wanted = |position: usize| (mask >> position) & 1 == 1;
        let mut decoded = vec![Value::Int(9); 30];
        table.decode_into(&key, &body, wanted, &mut decoded).unwrap();
        prop_assert_eq!(decoded.len(), row.len());
        for (position, cell) in decoded.iter().enumerate() {
            if wanted(position) {
                prop_assert_eq!(spelling(cell), spelling(&row[position]));
            } else {
                prop_assert!(cell.is_null() || table.key().contains(&position));
            }
        }
    }

    #[test]
    fn rows_of_every_version_read_the_defaults_of_later_columns(
        (mut table, row) in table_and_row(),
        added in vec((typed_value(), any::<bool>()), 1..10),
    ) {
        let (key, body, mut newest) = store(&table, row);
        let mut written = vec![(body, newest.clone())];
        for (number, ((ty, value), has_default)) in added.into_iter().enumerate() {
            let mut column = Column::new(["added", &number.to_string()].concat(), ty);
            column.default = has_default.then(|| ColumnDefault::Constant(value.clone()));
            table = table.with_column(column, 0).unwrap();
            // A new row holds the opposite of the default, so that mistaking one for the other
            // shows.
            let (old, new) = if has_default { (value, Value::Null) } else { (Value::Null, value) };
            for (_, row) in &mut written {
                row.push(old.clone());
            }
            newest.push(new);
            written.push((table.encode_body(&newest).unwrap(), newest.clone()));
        }
        for (body, row) in written {
            prop_assert_eq!(spelling(&table.decode_row(&key, &body).unwrap()), spelling(&row));
        }
    }

    #[test]
    fn a_cut_or_padded_body_is_damaged((table, row) in table_and_row()) {
        let (key, mut body, _) = store(&table, row);
        for end in 0..body.len() {
            prop_assert!(table.decode_row(&key, &body[..end]).is_err());
        }
        body.push(0);
        prop_assert!(table.decode_row(&key, &body).is_err());
    }

    #[test]
    fn any_bytes_are_a_row_or_damaged((table, row) in table_and_row(), noise in bytes(48), at in 0..64usize) {
        let (key, body, _) = store(&table, row);
        let spliced = [&body[..at % body.len()], &noise[..]].concat();
        for (key, body) in [(&key, &spliced), (&key, &noise), (&noise, &body)] {
            match table.decode_row(key, body) {
                Ok(row) => prop_assert_eq!(row.len(), table.columns().len()),
                Err(error) => prop_assert_eq!(error.reason, Reason::Internal),
            }
        }
        prop_assert_eq!(stored::split(&noise).is_ok(), noise.len() >= 8);
    }
}

#[test]
fn an_added_now_is_fixed_for_old_rows_and_new_rows_need_the_new_version() {
    let old = define("id int", &["id"]).unwrap();
    let new = old
        .with_column(
            parse_columns("seen timestamp default now()")
                .unwrap()
                .remove(0),
            42,
        )
        .unwrap();
    let (key, body, _) = store(&old, vec![1.into()]);
    let row = new.decode_row(&key, &body).unwrap();
    assert_eq!(row, [Value::Int(1), Value::Timestamp(42)]);
    assert!(
        old.decode_row(&key, &new.encode_body(&row).unwrap())
            .is_err()
    );
}

#[test]
fn a_row_may_have_four_mebibytes() {
    let body = |bytes: usize| {
        Table::kv()
            .encode_body(&["k".into(), Value::Bytes(vec![0; bytes])])
            .map(drop)
    };
    assert_eq!(body(4 << 20), Ok(()));
    assert_eq!(
        body((4 << 20) + 1).unwrap_err().reason,
        Reason::LimitExceeded
    );
}
