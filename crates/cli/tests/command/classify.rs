use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Sandbox, assert_close, losses};

/// One label is a formula, and one is HTML.
const ROWS: &str = "text,topic\nthe ferry,=sea\na ferry came,=sea\nthe choir,<b>art\na choir came,<b>art\n\
                    cheese,food\nthe cheese is there,food\n";
const TRAIN: &str = "train classify --model bert --data rows.csv --validation rows.csv";
const LEARN: &str = "--steps 50 --learning-rate 0.03 --dropout 0";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/encoders/roberta");
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        sandbox.write(&format!("bert/{name}"), fs::read(model.join(name)).unwrap());
    }
    sandbox.write("rows.csv", ROWS);
    sandbox
}

/// The CSV without its last column.
fn answers(csv: &str) -> Vec<&str> {
    csv.lines().map(|line| line.rsplit_once(',').unwrap().0).collect()
}

#[test]
fn it_learns_classes_and_predicts_for_a_text_a_file_and_standard_input() {
    let sandbox = sandbox();
    let scores = &sandbox.report(&format!("{TRAIN} {LEARN} --out run"))["validation"];
    assert_eq!((&scores["accuracy"], &scores["f1"]), (&json!(1.0), &json!(100.0)));
    let config = sandbox.json("run/config.json");
    assert_eq!(config["id2label"], json!({"0": "<b>art", "1": "=sea", "2": "food"}));
    assert_eq!(config["problem_type"], "single_label_classification");

    assert_eq!(answers(&sandbox.run("predict run cheese").stdout), ["line,topic", "1,food"]);
    let file = sandbox.run("predict run rows.csv --batch-size 4 --memory 128MiB").stdout;
    assert_eq!(
        answers(&file)[1..],
        ["2,'=sea", "3,'=sea", "4,<b>art", "5,<b>art", "6,food", "7,food"]
    );
    let long = sandbox.run_with_input("predict run", &format!("cheese\n\n{}", "ferry ".repeat(99)));
    assert!(long.stderr.contains("cut") && answers(&long.stdout)[2].starts_with("3,"));

    // Each line is answered while the pipe is still open.
    let mut child = sandbox
        .command("predict run")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "cheese").unwrap();
    let answer = BufReader::new(child.stdout.as_mut().unwrap()).lines().nth(1).unwrap().unwrap();
    assert!(answer.starts_with("1,food,") && child.wait().unwrap().success());

    sandbox.write("wrong.csv", "text,topic\nthe choir,food\ncheese,food\n");
    let scored =
        sandbox.report("train classify --model run --validation wrong.csv --steps 0 --out scored");
    assert_eq!(scored["validation"]["accuracy"], 0.5);
    let page = String::from_utf8(sandbox.read("scored/report.html")).unwrap();
    assert!(page.contains("Most confused classes") && page.contains("food</th><td>&#60;b&#62;art"));

    // The head stays only for the same labels, although others fit its shape.
    let first_loss = |data: &str| {
        let line = format!("train classify --model run --data {data} --validation 0 --steps 1");
        losses(&sandbox.report(&line))[0]
    };
    sandbox.write("renamed.csv", ROWS.replace("food", "meal"));
    assert!(first_loss("rows.csv") < 0.9 && (first_loss("renamed.csv") - 3f64.ln()).abs() < 0.05);
}

#[test]
fn a_budget_and_micro_batches_give_the_same_losses() {
    let sandbox = sandbox();
    let whole = losses(&sandbox.report(&format!("{TRAIN} --steps 3")));
    assert_close(
        &losses(&sandbox.report(&format!("{TRAIN} --steps 3 --memory 128MiB --micro-batch 1"))),
        &whole,
    );
    assert!(sandbox.run(&format!("{TRAIN} --plan")).stdout.contains("predicted peak"));
    sandbox.assert_refused(&format!("{TRAIN} --memory 1MiB"), &["--memory"]);
    sandbox.assert_refused("predict runs/classify-1 cheese --memory 1MiB", &["--memory"]);
}

#[test]
fn a_run_without_steps_is_planned_for_the_rows_that_it_scores() {
    let sandbox = sandbox();
    let long = format!("{},food\n", "the cheese is there ".repeat(5));
    sandbox.write("long.csv", format!("text,topic\n{}", long.repeat(40)));
    let seconds = |data: &str| {
        let line = format!("train classify --model run {data} --validation long.csv --steps 0");
        sandbox.report(&line)["plan"]["seconds_per_step"].as_f64().unwrap()
    };
    sandbox.run(&format!("{TRAIN} --steps 1 --out run"));
    assert_eq!(seconds("--data rows.csv"), seconds(""));
}

#[test]
fn adapters_are_merged_into_the_run_and_its_export() {
    let sandbox = sandbox();
    let trained = losses(
        &sandbox.report(&format!("{TRAIN} --lora 2 --steps 8 --learning-rate 0.03 --out run")),
    );
    assert_eq!(sandbox.json("run/adapter/adapter_config.json")["lora_alpha"], 4.0);
    sandbox.run("export run/adapter merged");
    sandbox.run("export run merged");
    assert!(
        !sandbox.path("merged/adapter").exists() && !sandbox.path("merged/checkpoints").exists()
    );
    let scored = sandbox.report("train classify --model merged --validation rows.csv --steps 0");
    assert_close(&losses(&scored), &trained[8..]);

    sandbox.assert_refused("export run model.gguf", &["GGUF is for chat"]);
    sandbox.assert_refused("export run bert", &["no earlier export"]);
    sandbox.assert_refused("export merged run", &["no earlier export"]);
    sandbox.assert_refused("predict run cheese --temperature 1", &["classify", "--temperature"]);
    sandbox.assert_refused("predict run cheese --pair wine", &["one text"]);
    sandbox.assert_refused("predict base tin? --pair wax", &["chat", "--pair"]);
}

#[test]
fn pairs_several_labels_and_numbers_are_predicted_as_csv() {
    let sandbox = sandbox();
    sandbox.write("pairs.tsv", "a\tb\ttags\tscore\nferry\tboats\tx;y\t0.5\nchoir\tbell\ty\t2\n");
    let line =
        "train classify --model bert --data pairs.tsv --text-column a b --validation 0 --steps 1";
    sandbox.run(&format!("{line} --label-column tags --label-separator ; --out several"));
    assert_eq!(sandbox.json("several/config.json")["problem_type"], "multi_label_classification");
    assert!(sandbox.run("predict several pairs.tsv").stdout.starts_with("line,tags,x,y\n2,"));
    sandbox.run("train classify --model several --validation pairs.tsv --steps 0");

    sandbox.run(&format!("{line} --label-column score --out number"));
    let said = sandbox.run("predict number ferry --pair boats").stdout;
    assert!(said.starts_with("line,score\n1,"), "{said}");
    assert_eq!(sandbox.run_with_input("predict number", "ferry\tboats\n").stdout, said);
    sandbox.assert_refused("predict number ferry", &["--pair"]);
}

#[test]
fn a_killed_run_resumes_with_its_settings_and_gives_the_same_bits() {
    let sandbox = sandbox();
    let line = format!("{TRAIN} --steps 20 --batch-size 4 --learning-rate 0.01");
    let settings = "--lora 2 --max-length 9";
    sandbox.kill_at_first_checkpoint(&format!("{line} {settings} --out run"));

    let resume = format!("{line} --out run --resume");
    sandbox.assert_refused(
        &format!("{resume} --label-type several"),
        &["cannot resume", "label_type"],
    );
    sandbox.assert_refused(
        "train chat --model base --data chats.jsonl --out run --resume",
        &["its job is classify"],
    );
    let unbroken = sandbox.report(&format!("{line} {settings} --out unbroken"));
    assert_eq!(losses(&sandbox.report(&resume)), losses(&unbroken));
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("unbroken/model.safetensors"));
}

#[test]
fn what_cannot_work_is_refused_before_training() {
    let sandbox = sandbox();
    sandbox.write("new.csv", "text,topic\nthe ferry,=sea\nthe bell,sound\n");
    let unseen = "train classify --model bert --data rows.csv --validation new.csv";
    sandbox.assert_refused(unseen, &["new.csv, line 3", "\"sound\""]);
    sandbox.assert_refused(&format!("{TRAIN} --max-length 99"), &["--max-length", "38"]);
    sandbox.assert_refused(&format!("{TRAIN} --vocab 9"), &["--vocab"]);
    sandbox.assert_refused(&format!("{TRAIN} --base bert"), &["--base"]);
    sandbox.assert_refused("train classify --model base --data rows.csv", &["model_type"]);
    assert!(sandbox.run("train classify --help").stdout.contains("--label-separator"));
}

#[test]
fn resuming_alone_keeps_the_length_rate_batch_size_and_seed() {
    let sandbox = sandbox();
    let flags = "--learning-rate 3e-3 --batch-size 3 --seed 5";
    let first = sandbox.report(&format!("{TRAIN} {flags} --epochs 2 --out run"));
    assert_eq!(losses(&sandbox.report(&format!("{TRAIN} --out run --resume"))), losses(&first));

    sandbox.run(&format!("{TRAIN} {flags} --epochs 2 --out other"));
    let repeated = sandbox.report(&format!("{TRAIN} {flags} --epochs 4 --out other --resume"));
    let left_out = sandbox.report(&format!("{TRAIN} --epochs 4 --out run --resume"));
    assert_eq!(losses(&left_out), losses(&repeated));
}

#[test]
fn it_says_what_is_scored_and_where_texts_are_cut_and_gives_advice_that_applies() {
    let sandbox = sandbox();
    let said = sandbox.run(&format!("{TRAIN} --steps 1 --max-length 9 --out run")).stderr;
    assert!(said.contains("rows scored: 6, from rows.csv"), "{said}");
    assert_eq!(sandbox.json("run/tokenizer_config.json")["model_max_length"], 9);
    let said = sandbox.run("train classify --model run --data rows.csv --steps 0").stderr;
    assert!(said.contains("--validation FILE scores a whole file"), "{said}");

    let in_place = "train classify --model run --data rows.csv --out run --lora 2";
    sandbox.assert_refused(in_place, &["without --lora"]);
    let small =
        sandbox.command(&format!("{TRAIN} --lora 1 --memory 1MiB --plan")).output().unwrap();
    let said = String::from_utf8_lossy(&small.stderr);
    assert!(
        said.contains("too small") && !said.contains("4-bit") && !said.contains("LoRA, or"),
        "{said}"
    );

    sandbox.write("run/tokenizer_config.json", r#"{"truncation_side": "left"}"#);
    sandbox.assert_refused("predict run cheese", &["truncation_side"]);
}
