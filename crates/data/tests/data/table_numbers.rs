//! Decimal marks and thousands separators.

use tealight_data::{Result, Table, TableBuilder};

use crate::support::*;

/// A regression's targets keep their units, so they show what was read.
fn values(builder: TableBuilder, content: &str) -> Result<Vec<f32>> {
    let table = builder.regression(true).open(text(content))?;
    Ok(whole(&table.examples()).targets()[0].as_floats().unwrap().to_vec())
}

#[test]
fn thousands_are_read_where_the_file_shows_its_decimal_mark() -> Result<()> {
    let cases = [
        ("1;1.869\n2;950,5", [1869.0, 950.5]),
        ("1;1,869\n2;950.5", [1869.0, 950.5]),
        ("1,5;1.869\n2;950", [1869.0, 950.0]),
        ("1.5,\"1,869\"\n2,950", [1869.0, 950.0]),
        ("1;1.869\n2;-1.200.000", [1869.0, -1_200_000.0]),
        ("a\t1,234,567\nb\t2,000,000", [1_234_567.0, 2_000_000.0]),
        ("1;1 869\n2;2\u{a0}000,5", [1869.0, 2000.5]),
        ("1;1'869.25\n2;９５０", [1869.25, 950.0]),
        ("1;1.869\n2;0.125", [1.869, 0.125]),
        ("1,1.869\n2,2.500", [1.869, 2.5]),
    ];
    for (content, expected) in cases {
        assert_eq!(values(Table::builder(), content)?, expected, "{content}");
    }
    Ok(())
}

#[test]
fn an_ambiguous_column_needs_the_decimal_mark_option() -> Result<()> {
    let cases = [
        ("1;950\n2;1.869", [1.869, 1869.0]),
        ("1;950\n2;1,869", [1869.0, 1.869]),
        ("1,950\n2,1.869", [1.869, 1869.0]),
        ("1\t950\n2\t1,869", [1869.0, 1.869]),
    ];
    for (content, [point, comma]) in cases {
        let answers = [format!("{point} with --decimal-mark point"), format!("{comma} with")];
        let skipping = Table::builder().skip_bad_rows(true);
        assert_fails(values(skipping, content), &["line 2", "column 2", &answers[0], &answers[1]]);
        assert_eq!(values(Table::builder().decimal_comma(false), content)?, [950.0, point]);
        assert_eq!(values(Table::builder().decimal_comma(true), content)?, [950.0, comma]);
    }
    let beside_decimals = "52.5;1.869\n48.1;950\n50.9;1.138\n53.5;1.463";
    assert_fails(values(Table::builder(), beside_decimals), &["line 1", "two ways"]);
    let beside_versions = "v;x;y\n1.2;1;1.869\n1.3;2;950";
    assert_fails(values(Table::builder().ignore(["v"]), beside_versions), &["two ways"]);
    Ok(())
}

#[test]
fn an_ambiguous_file_uses_the_training_files_decimal_mark() -> Result<()> {
    let trained = |content| Table::builder().regression(true).open(text(content));
    let read =
        |training, content| values(Table::builder().schema(trained(training)?.schema()), content);

    assert_eq!(read("1;2,5\n2;3", "1;1.869")?, [1869.0]);
    assert_eq!(read("1;2.5\n2;3", "1;1.869")?, [1.869]);
    assert_eq!(read("1;2.5\n2;3", "1,5;1.869")?, [1869.0]);
    assert_fails(read("1;2\n2;3", "1;1.869"), &["two ways"]);
    Ok(())
}
