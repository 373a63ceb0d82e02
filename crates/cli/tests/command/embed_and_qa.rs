//! `train embed` and `train qa`, and predicting with what they save.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Sandbox, assert_close, finish, losses};

const WORDS: [&str; 8] = ["comet", "bell", "clock", "kite", "shop", "bridge", "mill", "inn"];
pub const EMBED: &str = "train embed --model encoder --data pairs.tsv --validation pairs.tsv";
pub const QA: &str = "train qa --model encoder --data questions.jsonl --validation questions.jsonl";

/// Adds a tiny BERT, pairs in which each word matches the next, and questions.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/transformers/bert");
    for name in ["config.json", "model.safetensors", "vocab.txt"] {
        sandbox.write(&format!("encoder/{name}"), fs::read(model.join(name)).unwrap());
    }
    let pair = |at: usize| format!("{}\tthe {}\n", WORDS[at], WORDS[(at + 1) % 8]);
    sandbox.write("pairs.tsv", String::from_iter((0..8).map(pair)));
    let question = |word: &str| {
        let (context, answers) =
            (format!("café {word} won"), json!({"text": [word], "answer_start": [5]}));
        format!(
            "{}\n",
            json!({"id": word, "question": "who?", "context": context, "answers": answers})
        )
    };
    sandbox.write("questions.jsonl", WORDS.map(question).concat());
    sandbox
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn vector(sandbox: &Sandbox, line: &str) -> Vec<f64> {
    serde_json::from_value(lines(&sandbox.run(line).stdout)[0]["vector"].clone()).unwrap()
}

#[test]
fn embedding_learns_with_adapters_and_its_export_keeps_the_prompts() {
    let sandbox = sandbox();
    let before = sandbox.report("train embed --model encoder --validation pairs.tsv --steps 0");
    let flags =
        "--lora 8 --steps 60 --learning-rate 0.01 --dropout 0 --query-prompt who, --out run";
    let after = sandbox.report(&format!("{EMBED} {flags}"));
    let accuracy = |report: &Value| report["validation"]["accuracy"].as_f64().unwrap();
    assert!(accuracy(&before) < 0.5 && accuracy(&after) > 0.8, "{before} {after}");

    sandbox.run("export run merged");
    let query = vector(&sandbox, "predict run bell --prompt-name query");
    assert_eq!(vector(&sandbox, "predict merged bell --prompt-name query"), query);
    assert_eq!(vector(&sandbox, "predict run bell --prompt who,"), query);
    assert_ne!(vector(&sandbox, "predict run bell"), query);
    sandbox.write("texts.txt", "who,bell\nthe mill by the inn\n");
    assert_close(&vector(&sandbox, "predict run texts.txt"), &query);
    assert_eq!(lines(&sandbox.run_with_input("predict run", "a\nb\n").stdout).len(), 2);
    sandbox.assert_refused("predict run bell --prompt-name title", &["title", "query, document"]);
    sandbox.assert_refused("predict run bell --context mill", &["--context"]);
    sandbox.assert_refused(&format!("{EMBED} --batch-size 1"), &["no negatives"]);
}

#[test]
fn parallel_files_train_as_one_file_does() {
    let sandbox = sandbox();
    let pairs = String::from_utf8(sandbox.read("pairs.tsv")).unwrap();
    for (side, name) in ["left", "right"].into_iter().enumerate() {
        let texts = pairs.lines().map(|line| format!("{}\n", line.split('\t').nth(side).unwrap()));
        sandbox.write(name, String::from_iter(texts));
    }
    let (scored, one) = (
        "--validation left --validation-targets right",
        sandbox.report(&format!("{EMBED} --steps 2 --out run")),
    );
    let two = sandbox.report(&format!(
        "train embed --model encoder --data left --targets right {scored} --steps 2"
    ));
    assert_eq!(losses(&one), losses(&two));
    let again = sandbox.report(&format!("train embed --model run {scored} --steps 0"));
    assert_eq!(again["validation"], one["validation"]);
}

/// Its matrix of cosines alone would be 64 MiB.
#[test]
fn a_very_large_batch_gives_the_same_loss_in_a_small_budget() {
    let sandbox = sandbox();
    let text = |at: usize| [at, at / 8, at / 64].map(|own| WORDS[own % 8]).join(" ");
    sandbox.write(
        "many.tsv",
        String::from_iter((0..4096).map(|at| format!("{}\t{}\n", text(at), text(at / 3)))),
    );
    let line =
        "train embed --model encoder --data many.tsv --validation 0 --batch-size 4096 --steps 1";
    assert_close(
        &losses(&sandbox.report(&format!("{line} --memory 64MiB"))),
        &losses(&sandbox.report(line)),
    );
}

#[test]
fn questions_are_learnt_and_answered_from_any_input() {
    let sandbox = sandbox();
    let report = sandbox
        .report(&format!("{QA} --lora 4 --steps 30 --learning-rate 0.02 --dropout 0 --out run"));
    assert_eq!(report["validation"]["f1"], 100.0);
    sandbox.run("export run merged");
    sandbox.write("new.csv", "id,question,context\n7,who?,café bell won\n");
    let mut asked = sandbox.command("predict run who?");
    asked.args(["--context", "café bell won"]);
    for said in [
        finish(asked, b""),
        sandbox.run("predict merged new.csv"),
        sandbox.run_with_input("predict run", "who?\tcafé bell won\n"),
    ] {
        let found = &lines(&said.stdout)[0];
        assert_eq!(json!([found["answer"], found["start"], found["end"]]), json!(["bell", 5, 9]));
    }
    let answers = lines(&sandbox.run("predict run questions.jsonl").stdout);
    assert!(answers.len() == 8 && answers.iter().all(|own| own["id"] == own["answer"]));
    assert_eq!(
        lines(&sandbox.run("predict run new.csv --no-answer-threshold -99").stdout)[0]["answer"],
        ""
    );
    sandbox.assert_refused("predict run who?", &["--context"]);

    let [whole, split] =
        ["", "--micro-batch 3"].map(|own| sandbox.report(&format!("{QA} --steps 2 {own}")));
    assert_close(&losses(&split), &losses(&whole));
}

#[test]
fn a_killed_run_resumes_with_its_settings_and_gives_the_same_bits() {
    for (job, own, other) in
        [(EMBED, "--query-prompt who,", "--query-prompt the,"), (QA, "--stride 4", "--stride 5")]
    {
        let (sandbox, line) =
            (sandbox(), format!("{job} --steps 12 --batch-size 3 --checkpoint-every 1"));
        sandbox.kill_at_first_checkpoint(&format!("{line} {own} --out run"));

        sandbox.assert_refused(&format!("{line} {other} --out run --resume"), &["has changed"]);
        sandbox.run(&format!("{line} --out run --resume"));
        sandbox.run(&format!("{line} {own} --out whole"));
        assert!(sandbox.read("run/model.safetensors") == sandbox.read("whole/model.safetensors"));
    }
}
