//! What must hold of a backup whatever its files say. `fuzz/` drives these, and so do tests.

use withy_model::{Table, TableId, TableSpec, parse_columns};

use super::definition::SavedTable;
use super::manifest::Manifest;
use super::piece::Records;

/// The input is what lies behind the checksum. A table that is accepted is saved as one that reads the same.
pub fn manifests(input: &[u8]) {
    let Ok(manifest) = serde_json::from_slice::<Manifest>(input) else { return };
    manifest.summary();
    for table in manifest.tables.iter().filter_map(|saved| saved.definition().ok()) {
        let again = SavedTable::new(&table, Vec::new(), Vec::new()).definition();
        assert_eq!(again.map(|it| format!("{:?}", it.spec())), Ok(format!("{:?}", table.spec())));
    }
}

/// The input is a count of rows, and then what a piece holds once it is unpacked.
pub fn pieces(input: &[u8]) {
    let columns = parse_columns("name text, id int, price decimal(9,2), day date, more json").expect("they are sound");
    let table = Table::new(TableId::default(), 1, TableSpec::new("t", columns, &["name", "id"])).expect("it is sound");
    let Some((&rows, bytes)) = input.split_first() else { return };
    let records = Records { bytes: bytes.to_vec(), rows: rows.into() };
    for row in records.rows(&table).map_while(Result::ok) {
        Records::default().push(&table, &row).ok();
    }
}

#[test]
fn it_holds_of_a_real_manifest_with_any_byte_left_out() {
    let stored = include_str!("../../../tests/fixtures/0.1.0/saved/backup/manifest.json");
    let contents = serde_json::from_str::<serde_json::Value>(stored).unwrap()["contents"].to_string().into_bytes();
    assert!(serde_json::from_slice::<Manifest>(&contents).is_ok());
    (0..contents.len()).for_each(|place| manifests(&[&contents[..place], &contents[place + 1..]].concat()));
}

#[test]
fn it_holds_of_a_piece_cut_off_anywhere() {
    let piece = b"\x01\0\0\0\x0b\x61\0\x01\x80\0\0\0\0\0\0\x01\0\0\0\x02\x01\x07";
    (0..=piece.len()).for_each(|end| pieces(&piece[..end]));
}
