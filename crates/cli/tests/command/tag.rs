//! `train tag`, and predicting with its result.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Sandbox, assert_close, losses};

const TRAIN: &str = "train tag --model bert --data names.conll --validation names.conll";
const NAMES: &str = "mara\tB-PER\nquill\tI-PER\nwon\tO\n\t\nthe\tO\nbridge\tB-LOC\n\nwon\tO\n\n\
                     the\tO\nbridge\tB-LOC\nwon\tO\nmara\tB-PER\nquill\tI-PER\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/transformers/bert");
    for file in ["config.json", "model.safetensors", "vocab.txt"] {
        sandbox.write(&format!("bert/{file}"), fs::read(model.join(file)).unwrap());
    }
    sandbox.write("names.conll", NAMES);
    sandbox
}

#[test]
fn adapters_learn_and_the_run_and_its_export_give_spans_of_the_text_as_it_was() {
    let sandbox = sandbox();
    let learn = "--lora 4 --steps 40 --learning-rate 0.05 --dropout 0";
    let report = sandbox.report(&format!("{TRAIN} {learn} --out run"));
    assert_eq!([&report["validation"]["f1"], &report["validation"]["f1_LOC"]], [100.0; 2]);
    sandbox.run("export run merged");

    let text = "  Mára Quill won ";
    sandbox.write("texts.txt", format!("{text}\r\n"));
    sandbox.write("texts.jsonl", json!({ "text": text }).to_string());
    for rest in ["run", "run texts.jsonl --memory 128MiB", "merged texts.txt"] {
        let said = sandbox.run_with_input(&format!("predict {rest}"), &format!("{text}\n")).stdout;
        let mut row: Value = serde_json::from_str(&said).unwrap();
        assert!(row["spans"][0].as_object_mut().unwrap().remove("score").is_some());
        let span = json!({"start": 2, "end": 12, "label": "PER", "text": "Mára Quill"});
        assert_eq!(row, json!({"line": 1, "text": text, "spans": [span]}), "{rest}");
        sandbox.write("found.jsonl", said);
    }
    let scored = sandbox.report("train tag --model merged --validation found.jsonl --steps 0");
    assert_eq!(scored["validation"]["f1"], 100.0);
}

#[test]
fn a_budget_and_another_scheme_give_the_same_losses() {
    let (sandbox, line) = (sandbox(), format!("{TRAIN} --steps 3 --max-length 5"));
    let whole = losses(&sandbox.report(&line));
    assert_close(
        &losses(&sandbox.report(&format!("{line} --memory 128MiB --micro-batch 1"))),
        &whole,
    );
    sandbox.write("names.conll", NAMES.replace("B-", "I-"));
    assert_eq!(losses(&sandbox.report(&line)), whole);
}

#[test]
fn a_killed_run_resumes_with_its_windows_and_gives_the_same_bits() {
    let sandbox = sandbox();
    let line = format!("{TRAIN} --steps 20 --batch-size 2 --checkpoint-every 1");
    let settings = "--max-length 6 --stride 2";
    sandbox.kill_at_first_checkpoint(&format!("{line} {settings} --out run"));

    sandbox.assert_refused(
        &format!("{line} --stride 1 --out run --resume"),
        &["cannot resume", "stride"],
    );
    let resumed = sandbox.report(&format!("{line} --out run --resume"));
    let unbroken = sandbox.report(&format!("{line} {settings} --out unbroken"));
    assert_eq!(losses(&resumed), losses(&unbroken));
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("unbroken/model.safetensors"));
}

#[test]
fn bad_data_is_refused_before_the_first_step() {
    let sandbox = sandbox();
    sandbox.write("other.conll", "won O\n\nmill B-loc\n");
    sandbox.write("plain.conll", "won O\n");
    let line = "train tag --model bert --data";
    let refusal = ["other.conll, line 3", "\"loc\"", "LOC, PER"];
    sandbox.assert_refused(&format!("{line} names.conll --validation other.conll"), &refusal);
    sandbox.assert_refused(&format!("{line} names.conll other.conll"), &["other.conll", "case"]);
    sandbox
        .assert_refused(&format!("{line} plain.conll"), &["plain.conll", "no text has an entity"]);
    sandbox.assert_refused(&format!("{TRAIN} --stride 28"), &["--stride"]);
    sandbox.assert_refused(&format!("{TRAIN} --max-length 31"), &["30"]);
}

#[test]
fn a_text_that_does_not_fit_is_refused_by_its_line_and_so_are_split_words() {
    let sandbox = sandbox();
    sandbox.run(&format!("{TRAIN} --steps 1 --out run"));
    sandbox.write("long.txt", format!("\n{}\n", "!".repeat(700_000)));
    sandbox.assert_refused("predict run long.txt --memory 64MiB", &["line 2", "works is --memory"]);

    sandbox.write("names.txt", NAMES);
    sandbox.write("words.jsonl", json!({"tokens": ["mara", "won"]}).to_string());
    for file in ["names.conll", "names.txt", "words.jsonl"] {
        sandbox.assert_refused(&format!("predict run {file}"), &["split into words"]);
    }
    sandbox.assert_refused("predict run bert", &["is a folder"]);
    assert!(sandbox.run_with_input("predict run -", "mara won\n").stdout.contains("mara won"));
}
