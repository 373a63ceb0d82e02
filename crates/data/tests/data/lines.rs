use tealight_data::{Batch, Example, Field, LineResult, Lines, Result, Slot};

use crate::support::*;

#[derive(serde::Deserialize)]
struct Row {
    features: Vec<f32>,
    label: u32,
}

fn from_row(row: Row) -> LineResult {
    Ok(Example::new(Field::floats(row.features), Field::id(row.label)))
}

fn from_number(line: &str) -> LineResult {
    Ok(numbered_example(line.parse()?))
}

#[test]
fn each_line_that_is_not_blank_is_an_example() -> Result<()> {
    let examples = Lines::builder().open(text("3\r\n\r\n \r\n11\r\n4"), from_number)?.examples();

    assert_eq!(whole(&examples), Batch::from_examples([3, 11, 4].map(numbered_example))?);
    assert_eq!(examples.id_limits().largest(Slot::Target(0)), Some(11));
    Ok(())
}

#[test]
fn every_kind_of_field_comes_back_as_it_was_made() -> Result<()> {
    let inputs = [
        Field::id(7),
        Field::id_sequence([]),
        Field::id_sequence([1, 2]),
        Field::float(-0.5),
        Field::floats([1.0]),
        Field::shaped([0.25; 6], &[1, 2, 3])?,
        Field::float_sequence([1.0, 2.0, 3.0, 4.0], &[2])?,
    ];
    let example = Example::from_fields(inputs, [Field::id_sequence([9])]);
    let lines = Lines::builder().open(text("one"), |_| Ok(example.clone()))?;

    assert_eq!(whole(&lines.examples()), Batch::from_examples([example])?);
    Ok(())
}

#[test]
fn json_lines_come_from_several_files_gzipped_or_not() -> Result<()> {
    let folder = Folder::new();
    let _ = folder.file("first", r#"{"features": [1, 2], "label": 0, "note": "spare"}"#);
    let _ = folder.file("second", gzip("\u{feff}{\"label\": 5, \"features\": [3, 4e0]}\r\n"));
    let rows = Lines::builder().open_json(folder.files(&["first", "second"]), from_row)?;

    assert_eq!(inputs(&rows.examples()), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(targets(&rows.examples()), [0, 5]);
    Ok(())
}

#[test]
fn a_bad_line_is_named_or_skipped_and_counted() -> Result<()> {
    let (folder, valid) = (Folder::new(), r#"{"features": [1, 2], "label": 0}"#);
    let cases = [
        (r#"{"features": [1, 2]"#, "one whole JSON value"),
        (r#"{"features": [1, 2]}"#, "missing field `label`"),
        (r#"{"features": [1, "two"], "label": 0}"#, "\"two\""),
        (r#"{"features": [1], "label": 0}"#, "shape [1]"),
        (r#"{"features": [1, 1e99], "label": 0}"#, "out of range"),
    ];
    for (line, cause) in cases {
        let file = folder.file("rows.jsonl", format!("{valid}\n\n{line}\n{valid}"));
        let refused = Lines::builder().open_json(file.clone(), from_row);
        assert_fails(refused, &["rows.jsonl, line 3", cause, "--skip-bad-rows"]);

        let rest = Lines::builder().skip_bad_rows(true).open_json(file, from_row)?;
        assert_eq!((rest.examples().len(), rest.skipped_rows()), (Some(2), 1));
        assert_warns(rest.warnings(), "rows.jsonl, line 3");
    }
    let infinite = |line: &str| Ok(Example::unlabelled(Field::float(line.parse()?)));
    assert_fails(Lines::builder().open(text("1\ninf"), infinite), &["line 2", "32-bit"]);
    let all_bad = Lines::builder().skip_bad_rows(true).open(text("x\ny"), from_number);
    assert_fails(all_bad, &["every row is bad", "line 1"]);
    Ok(())
}

#[test]
fn a_closure_is_cached_only_under_its_name() -> Result<()> {
    let folder = Folder::new();
    let file = folder.file("numbers", format!("{:0>300}\n", 1).repeat(1000));
    let calls = |builder: tealight_data::LinesBuilder| {
        let mut calls = 0;
        let counted = |line: &str| {
            calls += 1;
            from_number(line)
        };
        assert_eq!(builder.open(file.clone(), counted).unwrap().examples().len(), Some(1000));
        calls
    };
    let named = |name| Lines::builder().cache_as(name);

    assert_eq!([Lines::builder(), Lines::builder()].map(calls), [1000, 1000]);
    assert_eq!([named("1"), named("1"), named("2")].map(calls), [1000, 0, 1000]);
    Ok(())
}

#[test]
fn a_file_that_changes_during_its_scan_is_refused() {
    let folder = Folder::new();
    let scanned = Lines::builder().open(folder.file("growing", "1\n"), |line| {
        std::fs::write(folder.path("growing"), "2\n")?;
        from_number(line)
    });
    assert_fails(scanned, &["growing", "changed during the scan"]);
}

#[test]
fn a_number_that_json_lacks_is_named() {
    let read = |line| Lines::builder().open_json(text(line), |_: Vec<f32>| Ok(numbered_example(0)));
    assert_fails(read("[1, NaN]"), &["line 1", "found NaN at column 5"]);
    assert_fails(read("[-Infinity]"), &["found Infinity"]);
}
