use std::fs;
use std::path::Path;

use serde_json::json;
use tealight::Module;
use tealight::models::{Bert, BertConfig};

use crate::support::{Finished, Sandbox};

const TINY: &str = "--model tiny --max-length 30 --stride 10";
const QUESTION: &str = "--question Who_won? --context Zoë_won_the_race.";

/// With a tiny model in `folder`, and the built-in questions in a file.
fn sandbox_with(folder: &str) -> Sandbox {
    let sandbox = Sandbox::new("distilbert_qa");
    let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/transformers/distilbert");
    fs::create_dir_all(sandbox.path(folder)).unwrap();
    for file in ["config.json", "model.safetensors", "vocab.txt"] {
        fs::copy(tiny.join(file), sandbox.path(folder).join(file)).unwrap();
    }
    sandbox.write("questions.json", include_str!("../../examples/data/questions.json"));
    sandbox
}

#[test]
fn it_trains_saves_and_answers_again_from_the_folder() {
    let sandbox = sandbox_with("tiny");
    let flags = format!("{TINY} --data questions.json --learning-rate 1e-2 --out run");
    let report = sandbox.report(&flags);
    let loss = |epoch: usize| report["epochs"][epoch]["training"]["loss"].as_f64().unwrap();
    assert!(loss(2) < loss(0) && report["examples"] == 120, "{report}");
    assert!(report["validation"]["f1"].as_f64() >= report["validation"]["exact_match"].as_f64());

    let saved = TINY.replace("tiny", "run");
    let again = sandbox.report(&format!("{saved} --data questions.json --steps 0"));
    assert_eq!(again["validation"], report["validation"]);
    let answer = sandbox.run(&format!("{saved} {QUESTION}")).stdout;
    assert!(answer.len() > 1 && "Zoë won the race.".contains(answer.trim_end()), "{answer}");
    let unsure = sandbox.run(&format!("{saved} {QUESTION} --no-answer-threshold -1000"));
    assert_eq!(unsure.stdout, "(no answer)\n");
    sandbox.run(&format!(
        "{saved} --data questions.json --steps 0 --no-answer-threshold -1000 --out unsure"
    ));
    assert_eq!(
        sandbox.run(&format!("{} {QUESTION}", TINY.replace("tiny", "unsure"))).stdout,
        "(no answer)\n"
    );
}

#[test]
fn a_finished_lora_run_resumes_to_the_same_files() {
    let sandbox = sandbox_with("tiny");
    let flags = format!("{TINY} --data questions.json --lora 2 --steps 4 --out run --resume");
    let files = || {
        ["run/model.safetensors", "run/adapter/adapter_model.safetensors"]
            .map(|file| sandbox.read(file))
    };
    let (losses, saved) = (sandbox.losses(&flags), files());

    assert_eq!(sandbox.losses(&flags), losses);
    assert!(files() == saved);
}

#[test]
fn the_longest_answer_follows_the_training_answers_into_the_saved_model() {
    let sandbox = sandbox_with("tiny");
    let answer = format!("was {}is", "the ".repeat(33));
    let answers = json!({"text": [answer], "answer_start": [3]});
    let row = json!({"question": "who", "context": format!("in {answer} in"), "answers": answers});
    sandbox.write("long.jsonl", row.to_string());
    // The same sizes with more positions, and random weights.
    let config = String::from_utf8(sandbox.read("tiny/config.json")).unwrap();
    sandbox.write("tiny/config.json", config.replace("embeddings\": 30", "embeddings\": 48"));
    let bert = Bert::new(&BertConfig::load(sandbox.path("tiny/config.json")).unwrap());
    bert.save(sandbox.path("tiny/model.safetensors")).unwrap();

    let data = "--max-length 48 --stride 4 --validation long.jsonl";
    let learn = "--data long.jsonl --steps 40 --learning-rate 3e-2 --dropout 0 --out run";
    let Finished { stdout, .. } = sandbox.run(&format!("--model tiny {data} {learn}"));
    assert!(stdout.starts_with("questions: 1, of which 0 have no answer\nfor example"), "{stdout}");
    let exact_match = |flags: &str| {
        let report = sandbox.report(&format!("--model run {data} --steps 0 {flags}"));
        report["validation"]["exact_match"].as_f64().unwrap()
    };
    assert_eq!(exact_match(""), 100.0);

    // As version 0.1 saved it.
    let config = String::from_utf8(sandbox.read("run/config.json")).unwrap();
    sandbox.write("run/config.json", config.replace("\"max_answer_tokens\": 35,", ""));
    assert_eq!(exact_match("--data long.jsonl"), 0.0);
}

#[test]
fn the_default_model_comes_from_the_usual_cache() {
    const REPOSITORY: &str = "home/hub/models--distilbert--distilbert-base-uncased";
    let sandbox = sandbox_with(&format!("{REPOSITORY}/snapshots/c0ffee"));
    let run = || {
        let mut command = sandbox.command("--max-length 30 --stride 10 --steps 1");
        command.env("HF_HOME", sandbox.path("home")).env("HF_HUB_OFFLINE", "1");
        command.env_remove("HF_HUB_CACHE").env_remove("HUGGINGFACE_HUB_CACHE");
        Finished::from(command.output().unwrap())
    };
    let Finished { status, stderr, .. } = run();
    assert!(status == Some(1) && stderr.contains("not in the cache"), "{stderr}");

    fs::create_dir(sandbox.path(&format!("{REPOSITORY}/refs"))).unwrap();
    sandbox.write(&format!("{REPOSITORY}/refs/main"), "c0ffee");
    let Finished { status, stderr, .. } = run();
    assert!(status == Some(0) && stderr.contains("newly initialised"), "{stderr}");
}

#[test]
fn synthetic_data_gives_the_same_losses_in_micro_batches() {
    let sandbox = sandbox_with("tiny");
    let flags = format!("{TINY} --synthetic --steps 3");
    let (whole, split) =
        (sandbox.losses(&flags), sandbox.losses(&format!("{flags} --micro-batch 5")));
    assert_eq!(whole.len(), 3);
    assert!(whole.iter().zip(&split).all(|(whole, split)| (whole - split).abs() < 1e-4));
}

#[test]
fn bad_input_is_refused_before_training() {
    let sandbox = sandbox_with("tiny");
    let long = format!(
        r#"{{"id": "q7", "question": "{}", "context": "it", "answers": []}}"#,
        "who ".repeat(30)
    );
    sandbox.write("long.jsonl", long);
    let refused = |flags: &str, parts| {
        sandbox.assert_refused(&format!("--model tiny --data questions.json {flags}"), parts);
    };
    refused("", &["384", "at most 30", "--max-length"]);
    refused("--max-length 30", &["cannot advance", "--stride"]);
    refused("--max-length 30 --stride 10 --validation long.jsonl", &["long.jsonl", "question q7"]);
    let question = format!("--question {} --context it", "who_".repeat(30));
    refused(&format!("--max-length 30 --stride 10 {question}"), &["the question has 30 tokens"]);
    refused("--max-length 30 --stride 10 --lora 0", &["LoRA rank"]);
    refused("--vocab 9", &["--vocab"]);
    refused("--question Why?", &["--context"]);
    sandbox.assert_refused(&format!("{TINY} {QUESTION}"), &["has not learnt to answer", "--data"]);
    sandbox.assert_refused("--synthetic --max-length 0", &["from 1 to 512"]);
}

#[test]
#[ignore = "downloads a model"]
fn real_models_learn_the_built_in_questions_with_no_flags() {
    let report = Sandbox::new("distilbert_qa").report("");
    assert!(report["validation"]["f1"].as_f64() > Some(50.0), "{report}");
}

#[test]
#[ignore = "downloads a model"]
fn real_models_load_without_a_second_copy_of_the_weights() {
    const WEIGHT_BYTES: f64 = 66_364_418.0 * 4.0;
    let report = Sandbox::new("distilbert_qa").report("--steps 0 --micro-batch 1");
    let peak = report["peak_bytes"]["cpu"].as_f64().unwrap();
    assert!((WEIGHT_BYTES..1.4 * WEIGHT_BYTES).contains(&peak), "{peak}");
}
