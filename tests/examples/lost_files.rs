//! A run replaces or deletes only what tealight wrote, and never an input.

use std::fs;

use crate::support::Sandbox;

const CANDLES: &str = include_str!("../../examples/data/candles.csv");
const MINE: &str = "the user's own";
const FOREIGN: &str = "tealight did not write";
const TINY: &str = "--max-length 30 --stride 10 --validation 0 --steps 1";

fn tables() -> Sandbox {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.write("table.csv", CANDLES);
    sandbox
}

fn questions() -> Sandbox {
    let sandbox = Sandbox::new("distilbert_qa");
    sandbox.copy_tiny_model("tiny");
    sandbox.write("questions.json", include_str!("../../examples/data/questions.json"));
    sandbox
}

#[test]
fn a_users_file_in_the_place_of_any_output_is_refused_and_kept() {
    let sandbox = tables();
    for (run, name) in
        ["log.csv", "report.html", "schema.json", "model.safetensors"].iter().enumerate()
    {
        let path = format!("{run}/{name}");
        sandbox.write(&path, MINE);
        sandbox.assert_refused(&format!("--out {run} --overwrite"), &[&path, FOREIGN]);
        assert_eq!(sandbox.read(&path), MINE.as_bytes());

        // The user's file is also refused where it has replaced an earlier run's file.
        fs::remove_file(sandbox.path(&path)).unwrap();
        sandbox.run(&format!("--out {run} --steps 1"));
        let changed = [sandbox.read(&path), MINE.into()].concat();
        sandbox.write(&path, &changed);
        for again in ["--overwrite", "--resume"] {
            sandbox.assert_refused(&format!("--out {run} {again}"), &[&path, FOREIGN]);
        }
        assert!(sandbox.read(&path) == changed);
        assert!(sandbox.path(&format!("{run}/checkpoints/step-0000000001.safetensors")).exists());
    }
    sandbox.write("notes.json", r#"{"format": 1}"#);
    for flag in ["--report", "--profile"] {
        sandbox.assert_refused(&format!("{flag} notes.json"), &[flag, "notes.json", FOREIGN]);
        for _ in 0..2 {
            sandbox.run(&format!("--steps 1 {flag} own{flag}.json"));
        }
    }
}

#[test]
fn other_files_stay_through_a_run_and_the_one_that_replaces_it() {
    let sandbox = tables();
    let names = [
        "c/notes.txt",
        "c/config.json",
        "c/events.out.tfevents.0000000001.tealight",
        "c/checkpoints/step-6.safetensors",
        "c/checkpoints/step-6-best.safetensors",
    ];
    names.iter().for_each(|name| sandbox.write(name, MINE));
    sandbox.write("c/table.csv", CANDLES);
    sandbox.run("--data c/table.csv --out c --steps 6 --checkpoint-every 1");
    let copy = "c/checkpoints/step-0000000006-best.safetensors";
    sandbox.write(copy, sandbox.read("c/checkpoints/step-0000000006.safetensors"));
    sandbox.run("--data c/table.csv --model c --out c --steps 9 --checkpoint-every 1");
    assert!(names.iter().all(|name| sandbox.read(name) == MINE.as_bytes()));
    assert!(sandbox.path(copy).exists());

    let named_as_ours = "c/checkpoints/step-0000000001.safetensors";
    sandbox.write(named_as_ours, sandbox.read("c/model.safetensors"));
    sandbox.assert_refused("--out c --overwrite", &[named_as_ours, FOREIGN]);
}

#[test]
fn no_output_replaces_an_input() {
    let sandbox = tables();
    sandbox.write("a/log.csv", CANDLES);
    sandbox.assert_refused("--data a/log.csv --out a", &["a/log.csv", "one of its inputs"]);
    for flag in ["--report", "--profile"] {
        sandbox.assert_refused(
            &format!("--predict table.csv {flag} ./table.csv"),
            &[flag, "table.csv"],
        );
    }
    assert!(["a/log.csv", "table.csv"].iter().all(|name| sandbox.read(name) == CANDLES.as_bytes()));
}

#[test]
fn a_pretrained_models_files_replace_only_those_of_an_earlier_run() {
    let sandbox = questions();
    let train = |flags: &str| format!("{TINY} --data questions.json --model tiny {flags}");
    for (run, name) in
        ["config.json", "tokenizer.json", "adapter/adapter_config.json"].iter().enumerate()
    {
        let path = format!("{run}/{name}");
        sandbox.write(&path, MINE);
        sandbox.assert_refused(&train(&format!("--lora 2 --out {run}")), &[&path, FOREIGN]);
        assert_eq!(sandbox.read(&path), MINE.as_bytes());
    }
    sandbox.run(&train("--out 2"));
    assert_eq!(sandbox.read("2/adapter/adapter_config.json"), MINE.as_bytes());
    sandbox.assert_refused(&train("--out tiny"), &["tiny/model.safetensors", FOREIGN]);

    for has_manifest in [true, false] {
        sandbox.run(&train("--lora 2 --out run --overwrite"));
        assert!(sandbox.path("run/adapter/adapter_model.safetensors").exists());
        if !has_manifest {
            fs::remove_file(sandbox.path("run/.tealight.json")).unwrap();
        }
        sandbox.run(&train("--out run --overwrite"));
        assert!(!sandbox.path("run/adapter").exists());
    }
}

#[test]
fn a_folder_without_a_manifest_is_known_by_its_checkpoints() {
    let sandbox = tables();
    sandbox.write("other.csv", CANDLES.replace("soy", "palm"));
    let forget = || fs::remove_file(sandbox.path("run/.tealight.json")).unwrap();
    sandbox.run("--data table.csv --out run --steps 1");
    for flags in ["--data table.csv --resume", "--data other.csv --overwrite"] {
        forget();
        sandbox.run(&format!("{flags} --out run --steps 2"));
    }
    assert!(String::from_utf8_lossy(&sandbox.read("run/schema.json")).contains("palm"));

    forget();
    fs::remove_dir_all(sandbox.path("run/checkpoints")).unwrap();
    sandbox.assert_refused("--data table.csv --out run --overwrite", &["run/schema.json"]);
}

#[test]
fn evaluating_replaces_nothing_but_resuming_writes_its_own_runs_model() {
    let sandbox = tables();
    sandbox.run("--data table.csv --out u --epochs 1");
    let files = || {
        ["model.safetensors", "schema.json", "log.csv", "report.html"]
            .map(|name| sandbox.read(&format!("u/{name}")))
    };
    let trained = files();
    for flags in ["--steps 0 --overwrite", "--epochs 0 --overwrite", "--steps 0 --model u"] {
        let said = sandbox.run(&format!("--data table.csv --out u {flags}"));
        assert!(said.stdout.contains("validation:") && said.stderr.contains("stay as they are"));
        assert!(files() == trained, "{flags}");
    }
    fs::remove_file(sandbox.path("u/model.safetensors")).unwrap();
    sandbox.run("--data table.csv --out u --resume --steps 0");
    assert!(files() == trained);
}

#[test]
fn resuming_from_another_model_is_refused_and_the_same_one_may_move() {
    let sandbox = tables();
    let train = |flags: &str| format!("--data table.csv --steps 1 {flags}");
    sandbox.run(&train("--out a"));
    sandbox.run(&train("--out b --seed 1"));
    sandbox.run(&train("--out run --model a"));
    for flags in
        ["--out run --model b", "--out run --model b --epochs 9", "--out run", "--out a --model b"]
    {
        sandbox.assert_refused(&train(&format!("--resume {flags}")), &["--model has changed"]);
    }
    fs::rename(sandbox.path("a"), sandbox.path("moved")).unwrap();
    for model in ["moved", "run", "moved"] {
        sandbox.run(&format!("--data table.csv --steps 3 --out run --resume --model {model}"));
    }
    sandbox.run(&train("--out moved --overwrite --seed 2"));
    sandbox.assert_refused(&train("--out run --resume --model moved"), &["--model has changed"]);
}
