use serde_json::Value;

use crate::support::{Sandbox, head, utf16};
use crate::table_files::sandbox_with;

const CANDLES: &str = include_str!("../../examples/data/candles.csv");

#[test]
fn it_learns_the_built_in_table_and_predicts_from_the_saved_model() {
    let sandbox = Sandbox::new("table_classifier");
    assert!(sandbox.report("--out run")["validation"]["accuracy"].as_f64() > Some(0.9));

    sandbox.write("new.csv", head(CANDLES, 3));
    let predictions = sandbox.run("--model run --predict new.csv").stdout;
    let rows = Vec::from_iter(predictions.lines());
    assert!(
        rows.len() == 3 && rows[1].starts_with("2,soy,") && rows[2].starts_with("3,soy,"),
        "{predictions}"
    );
}

#[test]
fn a_spreadsheets_export_and_separate_labels_train_alike() {
    let sandbox = Sandbox::new("table_classifier");
    let export = CANDLES.replace(',', ";").replace('.', ",").replace('\n', "\r\n");
    sandbox.write("export.csv", utf16(&format!("Candles of 2026;;;;;;;\r\n;;;;;;;\r\n{export}")));
    let (features, labels): (Vec<_>, Vec<_>) =
        CANDLES.lines().map(|row| row.rsplit_once(',').unwrap()).unzip();
    sandbox.write("features.csv", features.join("\n"));
    sandbox.write("labels.csv", labels.join("\n"));

    let expected = sandbox.losses("--steps 3");
    assert_eq!(sandbox.losses("--steps 3 --data export.csv --label-column wax"), expected);
    assert_eq!(sandbox.losses("--steps 3 --data features.csv --targets labels.csv"), expected);
}

#[test]
fn regression_learns_numbers_far_from_zero() {
    let sandbox = Sandbox::new("table_classifier");
    let rows = (0..200).map(|index| (30 + index * 37 % 170, index % 4));
    let rows = rows
        .map(|(area, floor)| format!("{area},{floor},{}\n", 50_000 + 3000 * area + 9000 * floor));
    sandbox.write("flats.csv", format!("area,floor,price\n{}", String::from_iter(rows)));
    sandbox.write("new.csv", "area,floor\n100,2\n");

    let report = sandbox.report("--data flats.csv --regression --out run");
    assert!(
        report["validation"]["absolute_error"].as_f64() < Some(15_000.0),
        "{}",
        report["validation"]
    );
    let predictions = sandbox.run("--model run --predict new.csv").stdout;
    let price: f64 = predictions.trim().rsplit(',').next().unwrap().parse().unwrap();
    assert!((price - 368_000.0).abs() < 15_000.0, "{predictions}");
}

#[test]
fn bad_rows_are_refused_with_their_line_or_skipped() {
    let sandbox = Sandbox::new("table_classifier");
    for (row, cause) in [
        ("1,2,3", "3 columns"),
        ("1,2,lots,4,5,6,wood,soy", "lots"),
        ("1,2,3,4,5,6,wood,", "\"wax\" has no value"),
    ] {
        sandbox.write("table.csv", format!("{}{row}\n", head(CANDLES, 40)));
        sandbox.assert_refused("--data table.csv", &["table.csv, line 41", cause]);
        assert_eq!(sandbox.report("--data table.csv --skip-bad-rows --steps 1")["examples"], 39);
    }
    sandbox.assert_refused("--label-column colour", &["colour", "wax"]);
}

#[test]
fn a_model_can_be_trained_on_in_its_own_folder_and_no_other_run_is_replaced_unasked() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.write("table.csv", CANDLES);
    sandbox.run("--data table.csv --epochs 1 --out run");
    let saved = sandbox.read("run/model.safetensors");
    sandbox.assert_refused("--data table.csv --out run", &["earlier run"]);
    sandbox
        .assert_refused("--data table.csv --model run --out run --batch-size 0", &["at least 1"]);
    assert!(sandbox.read("run/model.safetensors") == saved);

    sandbox.run("--data table.csv --epochs 1 --model run --out copy");
    sandbox.run("--data table.csv --epochs 1 --model run --out run");
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("copy/model.safetensors"));
}

#[test]
fn a_resume_with_changed_data_is_refused() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.write("table.csv", CANDLES);
    sandbox.run("--data table.csv --epochs 1 --out run --resume");
    sandbox.run("--data table.csv --epochs 1 --model run --out run --resume");
    sandbox.write("table.csv", CANDLES.replacen("140,48", "141,48", 1));
    sandbox.assert_refused(
        "--data table.csv --epochs 2 --out run --resume",
        &["training data has changed"],
    );
}

#[test]
fn a_profile_is_printed_and_written_but_never_over_another_file() {
    let sandbox = Sandbox::new("table_classifier");
    let tables = sandbox.run("--steps 3 --profile traces/run.json").stderr;
    assert!(tables.contains("over 2 after the first") && tables.contains("linear"), "{tables}");
    let trace: Value = serde_json::from_slice(&sandbox.read("traces/run.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["cat"] == "update"));

    sandbox.write("table.csv", CANDLES);
    sandbox.assert_refused("--data table.csv --profile table.csv", &["--profile", "of its own"]);
    sandbox.assert_refused("--profile both.json --report ./both.json", &["of its own"]);
}

#[test]
fn the_portable_fallback_trains_saves_and_resumes_to_the_same_bits() {
    let sandbox = Sandbox::new("table_classifier");
    // Large enough to be read back from the cache, and not from memory.
    sandbox
        .write("table.csv", CANDLES.to_owned() + &CANDLES.split_once('\n').unwrap().1.repeat(20));
    let flags = "--data table.csv --resume --report report.json";
    for steps in [2, 4] {
        let mut command = sandbox.command(&format!("{flags} --out portable --steps {steps}"));
        let output = command.env("TEALIGHT_PLATFORM", "portable").output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(sandbox.path("cache").read_dir().unwrap().count(), 1);
    let report: Value = serde_json::from_slice(&sandbox.read("report.json")).unwrap();
    // The fallback knows no resident size, so this is the ledger's peak, without the program.
    assert!(report["peak_bytes"]["cpu"].as_u64().unwrap() < 4 << 20, "{report}");

    sandbox.run(&format!("{flags} --out native --steps 4"));
    assert!(sandbox.read("portable/model.safetensors") == sandbox.read("native/model.safetensors"));
}

#[test]
fn a_runs_own_files_are_neither_replaced_nor_left_stale() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.assert_refused("--out run --report run/report.html", &["--report", "file of a run"]);
    sandbox.run("--out run --epochs 2 --report run/report.json");
    sandbox.assert_refused("--out run --resume --profile ./run/schema.json", &["--profile"]);

    sandbox.run("--out run --overwrite --steps 1");
    assert_eq!(sandbox.read("run/log.csv"), b"epoch,steps,learning_rate\n");
    assert!(!String::from_utf8(sandbox.read("run/report.html")).unwrap().contains("2 epochs"));

    // A log that cannot be written is no reason to lose a run.
    std::fs::remove_file(sandbox.path("run/log.csv")).unwrap();
    std::fs::create_dir(sandbox.path("run/log.csv")).unwrap();
    assert!(sandbox.run("--out run --overwrite --epochs 1").stderr.contains("log.csv"));
}

#[test]
fn a_run_ends_with_its_best_epoch_however_it_was_resumed() {
    // The labels are noise, so the model only gets worse on rows that it does not see.
    let sandbox = sandbox_with(&["row-numbers.csv"]);
    let flags = "--data row-numbers.csv --predict row-numbers.csv --learning-rate 0.01";
    let run = |more: &str| {
        let predictions = sandbox.run(&format!("{flags} {more} --report report.json")).stdout;
        let report: Value = serde_json::from_slice(&sandbox.read("report.json")).unwrap();
        (predictions, report["validation"].clone())
    };
    let whole = run("--epochs 8 --out whole");

    let log = String::from_utf8(sandbox.read("whole/log.csv")).unwrap();
    let rows = Vec::from_iter(log.lines().map(|row| Vec::from_iter(row.split(','))));
    let column = rows[0].iter().position(|name| *name == "validation_loss").unwrap();
    let loss = |epoch: &usize| rows[*epoch][column].parse::<f64>().unwrap();
    let best = (1..=8).min_by(|left, right| loss(left).total_cmp(&loss(right))).unwrap();
    assert!(best < 7, "{log}");

    assert_eq!(run(&format!("--epochs {best} --out short")), whole);
    run("--epochs 7 --out parts --resume");
    assert_eq!(run("--epochs 8 --out parts --resume"), whole);
    for other in ["short", "parts"] {
        let model = sandbox.read(&format!("{other}/model.safetensors"));
        assert!(model == sandbox.read("whole/model.safetensors"), "{other}");
    }
}

#[test]
fn a_resumed_run_reads_its_table_by_the_schema_in_its_checkpoint() {
    let sandbox = Sandbox::new("table_classifier");
    let expected = sandbox.losses("--ignore wick --steps 4");
    sandbox.run("--ignore wick --steps 2 --out run");

    assert_eq!(sandbox.losses("--steps 4 --out run --resume"), expected);
    sandbox.write("other.csv", "x,kind\n1,a\n2,b\n");
    sandbox.assert_refused("--data other.csv --out run --resume", &["training data has changed"]);
    sandbox.assert_refused("--ignore 1 --out run --resume", &["--ignore", "start a new run"]);
}

/// The fixture is what `table_classifier --data row-numbers.csv --steps 2` wrote in release 0.1,
/// where `Id` was a feature. The losses and predictions are from that program's `--steps 12`.
#[test]
fn a_run_of_the_first_release_goes_on_as_it_would_have() {
    let sandbox = sandbox_with(&["row-numbers.csv"]);
    sandbox.write("new.csv", "Id,x,y\n3,0.5,0.5\n140,0.5,0.5\n");
    std::fs::create_dir_all(sandbox.path("run/checkpoints")).unwrap();
    sandbox.write(
        "run/checkpoints/step-0000000002.safetensors",
        include_bytes!("../fixtures/cases/row-numbers-0.1.safetensors"),
    );
    sandbox.run("--data row-numbers.csv --out run --resume --steps 6");
    let losses = sandbox.losses("--data row-numbers.csv --out run --resume --steps 12");

    let expected = [
        1.08244, 1.05509, 1.03904, 1.00503, 1.02422, 0.95109, 0.9212, 0.86656, 0.91085, 0.90163,
        0.89972, 0.76401,
    ];
    assert_eq!(losses.len(), expected.len());
    assert!(losses.iter().zip(expected).all(|(found, it)| (found - it).abs() < 1e-4), "{losses:?}");
    let predictions = sandbox.run("--model run --predict new.csv").stdout;
    assert!(
        predictions.contains("\n2,a,0.532") && predictions.contains("\n3,c,0.613"),
        "{predictions}"
    );
}
