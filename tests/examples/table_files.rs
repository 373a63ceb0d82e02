//! Messy tables: each gives the clean file's result, or an error that says how to mend it.

use std::fs;
use std::path::Path;

use crate::support::Sandbox;

/// A sandbox that holds these files of `tests/fixtures/cases`.
pub fn sandbox_with(cases: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new("table_classifier");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cases");
    cases.iter().for_each(|name| sandbox.write(name, fs::read(folder.join(name)).unwrap()));
    sandbox
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn thousands_or_decimals_are_asked_about_in_every_file_of_a_run() {
    let sandbox = sandbox_with(&["rent.csv", "rent-points.csv", "rent-commas.csv"]);
    let expected = sandbox.losses("--regression --steps 2 --data rent.csv");
    for (file, mark) in [("rent-points.csv", "comma"), ("rent-commas.csv", "point")] {
        let answer = format!("1869 with --decimal-mark {mark}");
        let flags = format!("--regression --steps 2 --data {file}");
        sandbox.assert_refused(&flags, &[file, "line 2", &answer]);
        assert_eq!(sandbox.losses(&format!("{flags} --decimal-mark {mark}")), expected);
    }
    let flags = "--regression --steps 2 --data rent.csv";
    sandbox.assert_refused(&format!("{flags} --validation rent-points.csv"), &["two ways"]);

    let flags = format!("{flags} --label-column Flaeche --predict");
    sandbox.assert_refused(&format!("{flags} rent-points.csv"), &["two ways"]);
    let answered = sandbox.run(&format!("{flags} rent-points.csv --decimal-mark comma")).stdout;
    assert_eq!(answered, sandbox.run(&format!("{flags} rent.csv")).stdout);
}

#[test]
fn row_numbers_are_no_feature_and_the_run_says_what_it_read() {
    let sandbox = sandbox_with(&["row-numbers.csv", "row-names.txt"]);
    sandbox.write("pandas.csv", text(&sandbox, "row-numbers.csv").replace("Id", "Unnamed: 0"));
    let expected = sandbox.losses("--steps 2 --data row-numbers.csv --ignore Id");
    for file in ["row-numbers.csv", "row-names.txt", "pandas.csv"] {
        assert_eq!(sandbox.losses(&format!("--steps 2 --data {file}")), expected, "{file}");
    }
    let shown = sandbox.run("--steps 0 --data row-numbers.csv").stdout;
    assert!(
        shown.starts_with("rows        150\n") && shown.contains("left out    \"Id\""),
        "{shown}"
    );
}

#[test]
fn totals_and_headers_are_not_trained_on() {
    let sandbox = sandbox_with(&["total.csv", "years.csv", "flu.csv"]);
    sandbox.assert_refused("--regression --data total.csv", &["line 62", "\"Total\""]);
    sandbox.assert_refused("--regression --data years.csv", &["line 1", "--header"]);
    for flags in
        ["total.csv --regression --skip-bad-rows", "years.csv --regression --header", "flu.csv"]
    {
        assert_eq!(sandbox.report(&format!("--steps 1 --data {flags}"))["examples"], 60, "{flags}");
    }
}

#[test]
fn missing_features_are_filled_in_and_an_error_cell_is_no_class() {
    let sandbox = sandbox_with(&["gaps-train.csv", "gaps-new.csv", "error-cells.csv"]);
    let run = sandbox.run("--steps 2 --data gaps-train.csv --predict gaps-new.csv");
    assert!(run.stderr.contains("rows        100\n"), "{}", run.stderr);
    assert_eq!(run.stdout.lines().count(), 1 + 12);

    sandbox.assert_refused("--data error-cells.csv", &["line 5", "no value", "#DIV/0!"]);
    let shown = sandbox.run("--steps 0 --data error-cells.csv --skip-bad-rows").stdout;
    assert!(shown.contains("2 classes: \"cat\", \"dog\""), "{shown}");
}

#[test]
fn signs_make_different_classes_and_a_full_stop_does_not() {
    let sandbox = sandbox_with(&["signs-a.csv", "signs-b.csv"]);
    assert!(!sandbox.run("--steps 1 --data signs-a.csv").stderr.contains("warning"));
    for second in ["signs-b.csv", "--validation signs-b.csv"] {
        let message = ["signs-b.csv", "line 2", "\"<15min.\"", "\"<15min\""];
        sandbox.assert_refused(&format!("--data signs-a.csv {second}"), &message);
    }
}

#[test]
fn an_encoding_holds_for_every_file_of_a_run() {
    let sandbox = sandbox_with(&["gbk-table.csv", "gbk-table-as-utf8.csv"]);
    let flags = |file| format!("--steps 2 --data {file} --validation {file} --predict {file}");
    sandbox.assert_refused(&flags("gbk-table.csv"), &["line 1", "--encoding"]);

    let predictions = sandbox.run(&format!("{} --encoding gbk", flags("gbk-table.csv"))).stdout;
    assert!(predictions.starts_with("line,结果,"), "{predictions}");
    assert_eq!(predictions, sandbox.run(&flags("gbk-table-as-utf8.csv")).stdout);
}

#[test]
#[cfg(target_os = "linux")]
fn a_budget_holds_while_many_different_words_are_scanned() {
    let sandbox = sandbox_with(&[]);
    let rows = (0..30_000).map(|row| format!("{:x>1000},{},{}\n", row, row % 7, row % 2));
    sandbox.write("notes.csv", format!("note,x,kind\n{}", String::from_iter(rows)));

    let report = sandbox.report("--data notes.csv --steps 1 --validation 0 --memory 40MiB");
    assert!(report["peak_bytes"]["cpu"].as_u64().unwrap() < 40 << 20, "{report}");
}
