//! A schema goes on reading files as its version did.

use std::path::Path;

use tealight_data::{Result, Schema, Table};

use crate::support::*;

#[test]
fn a_table_that_both_versions_read_alike_is_the_same_data() -> Result<()> {
    let file = text("size;colour;kind\n1,5;red;a\n2;red;b\n7;green;a\n8;red;b");
    let split = |version| Table::builder().schema_version(version).open(file.clone())?.split(0.5);
    let (old, new) = (split(1)?, split(2)?);

    assert_eq!(
        (old.0.fingerprint(), old.1.fingerprint()),
        (new.0.fingerprint(), new.1.fingerprint())
    );
    assert!(
        old.2.to_json().contains("tealight-table-1")
            && new.2.to_json().contains("tealight-table-2")
    );
    assert_eq!(Schema::from_json(&new.2.to_json())?, new.2);
    assert_fails(split(3), &["schema_version", "1 or 2"]);
    Ok(())
}

#[test]
fn the_first_version_keeps_its_rules() -> Result<()> {
    let rows: String = (1..=12).map(|id| format!("{id};1.{};Cat\n", 100 + id)).collect();
    let file =
        text(&format!("Id;x;kind\n{rows}13;;cat\n14;950;#DIV/0!\n15;2;cat\n107;965.278;Total"));
    let reader = Table::builder().skip_bad_rows(true);
    let table = reader.clone().schema_version(1).open(file.clone())?;

    assert_eq!((table.schema().input_width(), table.skipped_rows()), (2, 1));
    assert_eq!(table.schema().classes().unwrap(), ["#DIV/0!", "Cat", "Total", "cat"]);
    assert!(table.summary()?.contains("\"x\" = 1.101"));
    let saved = Schema::from_json(&table.schema().to_json())?;
    assert_eq!(whole(&reader.schema(&saved).open(file)?.examples()), whole(&table.examples()));
    Ok(())
}

#[test]
fn a_cached_scan_is_not_shared_between_versions() -> Result<()> {
    let folder = Folder::new();
    let rows: String =
        (0..12_000).map(|row| format!("{row},{:.20},{}\n", row as f64 / 7.0, row % 3)).collect();
    let file = folder.file("table", rows);
    let width = |version| Table::builder().schema_version(version).open(file.clone());

    assert_eq!([width(1)?, width(2)?, width(1)?].map(|it| it.schema().input_width()), [2, 1, 2]);
    Ok(())
}

/// The schema was learnt from the hours 4.5, none, 1000 and 60, written with a decimal comma, and
/// from the waxes bee, soy, none and soy.
#[test]
fn a_stored_schema_of_the_second_version_keeps_its_meaning() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let schema = Schema::load(root.join("tests/fixtures/formats/0.2/table-schema.json"))?;
    let rows =
        Table::builder().schema(&schema).open(text("1.500;bee;tea\n#REF!;;pillar"))?.examples();
    let expected = [2.5071, 0., 1., 0., 0., 0., 1., 0., 1., 1.];

    assert_eq!((inputs(&rows).len(), targets(&rows)), (expected.len(), vec![1, 0]));
    assert!(inputs(&rows).iter().zip(expected).all(|(found, it)| (found - it).abs() < 1e-4));
    Ok(())
}
