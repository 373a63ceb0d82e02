//! The event files of `--out`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::Sandbox;

/// The event files in a folder, the oldest first.
pub fn event_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(paths.filter(|path| path.to_string_lossy().contains("tfevents")));
    files.sort();
    files
}

/// The events in a folder without their times, other than memory and a process's last validation.
pub fn lasting_events(folder: &Path) -> Vec<Vec<u8>> {
    let bytes = Vec::from_iter(event_files(folder).iter().flat_map(|path| fs::read(path).unwrap()));
    let (mut rest, mut events) = (&bytes[..], Vec::new());
    while let Some(length) = rest.first_chunk().map(|length| u64::from_le_bytes(*length) as usize) {
        let event = &rest[12..][9..length];
        if ["step/", "training/"].iter().any(|tag| String::from_utf8_lossy(event).contains(tag)) {
            events.push(event.to_vec());
        }
        rest = &rest[length + 16..];
    }
    events
}

#[test]
fn overwriting_replaces_the_events_and_the_page_but_not_other_programs_events() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.run("--out run --steps 9 --seed 1");
    sandbox.write("run/events.out.tfevents.1.elsewhere", "");
    sandbox.assert_refused("--out run --steps 4", &["--overwrite"]);
    assert_eq!(lasting_events(&sandbox.path("run")).len(), 9);

    sandbox.run("--out run --steps 4 --overwrite");
    sandbox.run("--out fresh --steps 4");
    assert_eq!(lasting_events(&sandbox.path("run")), lasting_events(&sandbox.path("fresh")));
    assert!(sandbox.path("run/events.out.tfevents.1.elsewhere").exists());
    assert!(String::from_utf8_lossy(&sandbox.read("run/report.html")).contains("after 4 steps"));
}

#[test]
#[ignore = "needs a Python with tensorboard, named in PYTHON"]
fn tensorboard_shows_each_step_once_through_a_crash_and_an_overwrite() {
    let sandbox = Sandbox::new("table_classifier");
    let (folder, run) = (sandbox.path("run"), "--out run --checkpoint-every 20");
    let mut report = sandbox.report(&format!("{run} --steps 45"));
    let mut readers = Command::new(env::var("PYTHON").expect("PYTHON names a Python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/read_events.py"))
        .arg(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut questions = readers.stdin.take().unwrap();
    let mut answers = BufReader::new(readers.stdout.take().unwrap()).lines();
    let mut assert_shown = |report: &Value| {
        writeln!(questions).unwrap();
        let answer = answers.next().expect("the readers agree").unwrap();
        let shown: Value = serde_json::from_str(&answer).unwrap();
        let steps = (1..).zip(report["losses"].as_array().unwrap());
        assert_eq!(shown["step/loss"], json!(Vec::from_iter(steps)));
        let epochs = report["epochs"].as_array().unwrap().iter();
        let accuracy = |epoch: &Value| epoch["training"]["accuracy"].as_f64().unwrap() as f32;
        let accuracies = epochs.map(|epoch| (epoch["steps"].clone(), accuracy(epoch)));
        assert_eq!(shown["training/accuracy"], json!(Vec::from_iter(accuracies)));

        let last = |tag: &str| shown[tag].as_array().unwrap().last().unwrap().clone();
        let loss = report["validation"]["loss"].as_f64().unwrap() as f32;
        assert_eq!(last("validation/loss"), json!([report["steps"], loss]));
        assert_eq!(last("step/learning_rate")[0], report["steps"]);
        assert!(last("memory_mib_cpu/optimizer_state")[1].as_f64() > Some(0.0));
    };
    assert_shown(&report);

    // Simulate a kill: there are events past the last checkpoint, and the last is incomplete.
    fs::remove_file(folder.join("checkpoints/step-0000000045.safetensors")).unwrap();
    let file = fs::File::options().write(true).open(event_files(&folder).pop().unwrap()).unwrap();
    file.set_len(file.metadata().unwrap().len() - 7).unwrap();
    report = sandbox.report(&format!("{run} --steps 63 --resume --learning-rate 0.002"));
    assert_shown(&report);

    assert_shown(&sandbox.report(&format!("{run} --steps 25 --overwrite --seed 1")));
    drop(questions);
    assert!(readers.wait().unwrap().success());
}
