//! Fuzz properties: what must hold of reading a backup, whatever bytes its files contain. The
//! targets in `fuzz/` call these, and so do the tests below.

use withy_model::{Table, TableId, TableSpec, parse_columns};

use super::format::definition::SavedTable;
use super::format::manifest::Manifest;
use super::format::piece::Records;

/// Takes `input` as a manifest's contents, past the checksum. Any table definition that is accepted
/// must survive a round trip.
pub fn manifests(input: &[u8]) {
    let Ok(manifest) = serde_json::from_slice::<Manifest>(input) else {
        return;
    };
    manifest.summary();
    for saved in &manifest.tables {
        let Ok(table) = saved.definition() else {
            continue;
        };
        let again = SavedTable::new(&table, Vec::new(), Vec::new()).definition();
        assert_eq!(
            again.map(|it| format!("{:?}", it.spec())),
            Ok(format!("{:?}", table.spec()))
        );
    }
}

/// Takes `input` as one byte that counts rows, then a decompressed piece. Decoding the rows and
/// encoding them again must not panic.
pub fn pieces(input: &[u8]) {
    let columns = parse_columns("name text, id int, price decimal(9,2), day date, more json")
        .expect("they are sound");
    let spec = TableSpec::new("t", columns, &["name", "id"]);
    let table = Table::new(TableId::default(), 1, spec).expect("it is sound");
    let Some((&rows, bytes)) = input.split_first() else {
        return;
    };
    let records = Records {
        bytes: bytes.to_vec(),
        rows: rows.into(),
    };
    for row in records.rows(&table).map_while(Result::ok) {
        Records::default().push(&table, &row).ok();
    }
}

#[test]
fn it_holds_of_a_real_manifest_with_any_byte_left_out() {
    let stored = include_str!("../../../tests/fixtures/0.1.0/saved/backup/manifest.json");
    let contents = serde_json::from_str::<serde_json::Value>(stored).unwrap()["contents"]
        .to_string()
        .into_bytes();
    assert!(serde_json::from_slice::<Manifest>(&contents).is_ok());
    for place in 0..contents.len() {
        manifests(&[&contents[..place], &contents[place + 1..]].concat());
    }
}

#[test]
fn it_holds_of_a_piece_cut_off_anywhere() {
    let piece = b"\x01\0\0\0\x0b\x61\0\x01\x80\0\0\0\0\0\0\x01\0\0\0\x02\x01\x07";
    for end in 0..=piece.len() {
        pieces(&piece[..end]);
    }
}
