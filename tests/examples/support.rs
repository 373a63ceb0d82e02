use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Mutex;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// The example's executable. `cargo test --test examples` does not build it, so the first call does.
fn executable(example: &'static str) -> PathBuf {
    static BUILT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    // A failed build poisons the lock, which fails the other tests too.
    let mut built = BUILT.lock().unwrap();
    if built.insert(example) {
        build(example);
    }
    env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(example)
}

fn build(example: &str) {
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--example", example]);
    build.args(cfg!(feature = "cuda").then_some("--features=cuda"));
    build.args(cfg!(feature = "mpi").then_some("--features=mpi"));
    build.args(cfg!(feature = "parquet").then_some("--features=parquet"));
    build.args((!cfg!(debug_assertions)).then_some("--release"));
    // If this test was built with `--config FILE`, the same file lets the example reuse that build.
    if let Some(config) = env::var_os("TEALIGHT_TEST_CARGO_CONFIG") {
        build.arg("--config").arg(config);
    }
    // Build scripts watch the variables that cargo sets for a test, and would run again each time.
    let is_for_this_test = |name: &str| {
        ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
    };
    for (name, _) in env::vars_os().filter(|(name, _)| is_for_this_test(&name.to_string_lossy())) {
        build.env_remove(name);
    }
    assert!(build.status().unwrap().success());
}

/// An example, and an empty folder to run it in.
pub struct Sandbox {
    example: &'static str,
    folder: TempDir,
}

impl Sandbox {
    pub fn new(example: &'static str) -> Self {
        Self { example, folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// A DistilBERT that `transformers` wrote.
    pub fn copy_tiny_model(&self, folder: &str) {
        let tiny = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/transformers/distilbert");
        for file in ["config.json", "model.safetensors", "vocab.txt"] {
            self.write(&format!("{folder}/{file}"), fs::read(format!("{tiny}/{file}")).unwrap());
        }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// `flags` are split at spaces, and an underscore stands for a space within one.
    pub fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(executable(self.example));
        command.current_dir(self.folder.path()).env("TEALIGHT_CACHE", self.path("cache"));
        command.args((!flags.contains("--device")).then_some("--device=cpu"));
        command.args(flags.split_whitespace().map(|flag| flag.replace('_', " ")));
        command
    }

    #[track_caller]
    pub fn run(&self, flags: &str) -> Finished {
        let finished = Finished::from(self.command(flags).output().unwrap());
        assert_eq!(finished.status, Some(0), "{flags}: {}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn report(&self, flags: &str) -> Value {
        self.run(&format!("{flags} --report report.json"));
        serde_json::from_slice(&self.read("report.json")).unwrap()
    }

    #[track_caller]
    pub fn losses(&self, flags: &str) -> Vec<f64> {
        serde_json::from_value(self.report(flags)["losses"].take()).unwrap()
    }

    /// Expects status 1, before any step, and a message with all of these parts.
    #[track_caller]
    pub fn assert_refused(&self, flags: &str, parts: &[&str]) {
        let Finished { status, stderr, .. } = self.command(flags).output().unwrap().into();
        assert_eq!(status, Some(1), "{flags}: {stderr}");
        assert!(!stderr.contains("epoch 1"), "{flags} trained first: {stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "{parts:?} not in: {stderr}");
    }
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

/// The first lines of a text.
pub fn head(text: &str, lines: usize) -> String {
    text.split_inclusive('\n').take(lines).collect()
}

pub fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}
