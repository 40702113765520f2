//! What must hold of a manifest whatever it says. `fuzz/` drives this, and so does a test.

use super::definition::SavedTable;
use super::manifest::Manifest;

/// The input is what lies behind the checksum. A table that is accepted is saved as one that reads the same.
pub fn manifests(input: &[u8]) {
    let Ok(manifest) = serde_json::from_slice::<Manifest>(input) else { return };
    manifest.summary();
    for table in manifest.tables.iter().filter_map(|saved| saved.definition().ok()) {
        let again = SavedTable::new(&table, Vec::new(), Vec::new()).definition();
        assert_eq!(again.map(|it| format!("{:?}", it.spec())), Ok(format!("{:?}", table.spec())));
    }
}

#[test]
fn it_holds_of_a_real_manifest_with_any_byte_left_out() {
    let stored = include_str!("../../../tests/fixtures/0.1.0/saved/backup/manifest.json");
    let contents = serde_json::from_str::<serde_json::Value>(stored).unwrap()["contents"].to_string().into_bytes();
    assert!(serde_json::from_slice::<Manifest>(&contents).is_ok());
    (0..contents.len()).for_each(|place| manifests(&[&contents[..place], &contents[place + 1..]].concat()));
}
