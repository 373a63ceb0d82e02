use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub const PAIRS: [(&str, &str); 4] =
    [("wick?", "short"), ("flame?", "tall"), ("wax?", "soft and warm"), ("tin?", "cold")];
/// The start of a command that trains on [`PAIRS`].
pub const TRAIN: &str = "train chat --model base --data chats.jsonl --validation chats.jsonl";
/// Enough to learn them by heart.
pub const LEARN: &str = "--steps 40 --learning-rate 0.02";

/// A folder with a model in `base`, and [`PAIRS`] in `chats.jsonl`.
pub struct Sandbox(TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn chat(question: &str, answer: &str) -> String {
    let turns = [("user", question), ("assistant", answer)];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    format!("{}\n", json!({ "messages": messages }))
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_model("qwen2")
    }

    pub fn with_model(family: &str) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/decoders");
        for file in fs::read_dir(models.join(family)).unwrap().map(Result::unwrap) {
            let name = format!("base/{}", file.file_name().display());
            sandbox.write(&name, fs::read(file.path()).unwrap());
        }
        sandbox
            .write("chats.jsonl", PAIRS.map(|(question, answer)| chat(question, answer)).concat());
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tealight"));
        command.args(line.split_whitespace());
        if line.starts_with("train") || line.starts_with("predict") {
            command.arg("--threads=1").args((!line.contains("--device")).then_some("--device=cpu"));
        }
        self.enter(&mut command);
        command
    }

    /// Keeps a command inside the sandbox, and off the network.
    pub fn enter(&self, command: &mut Command) {
        command.current_dir(self.0.path()).env("TEALIGHT_CACHE", self.path("cache"));
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub"));
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.run_with_input(line, "")
    }

    #[track_caller]
    pub fn run_with_input(&self, line: &str, input: &str) -> Finished {
        let finished = finish(self.command(line), input.as_bytes());
        assert_eq!(finished.status, Some(0), "{line}: {}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn report(&self, line: &str) -> Value {
        self.run(&format!("{line} --report report.json"));
        self.json("report.json")
    }

    /// `line` has `--out run`.
    pub fn kill_at_first_checkpoint(&self, line: &str) {
        let mut command = self.command(line);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let has_checkpoint = || {
            let mut files =
                fs::read_dir(self.path("run/checkpoints")).into_iter().flatten().flatten();
            files.any(|file| file.file_name().to_string_lossy().starts_with("step-"))
        };
        while !has_checkpoint() && child.try_wait().unwrap().is_none() {
            sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// Expects status 1, before any step, and a message with all of these parts.
    #[track_caller]
    pub fn assert_refused(&self, line: &str, parts: &[&str]) {
        let Finished { status, stdout, stderr } = finish(self.command(line), b"");
        assert_eq!((status, &*stdout), (Some(1), ""), "{line}: {stderr}");
        assert!(!stderr.contains("step 1"), "{line} trained first: {stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "{parts:?} not in: {stderr}");
    }
}

pub fn finish(mut command: Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // The command may have ended without reading.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Each step's loss, and then the validation's.
pub fn losses(report: &Value) -> Vec<f64> {
    let all = report["losses"].as_array().unwrap().iter().chain(report["validation"].get("loss"));
    all.map(|loss| loss.as_f64().unwrap()).collect()
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close && found.len() == expected.len(), "{found:?} for {expected:?}");
}
