//! Files that are damaged, mistaken or too large, each read by a process with little memory.

mod findings;
mod fuzz_chats;
mod fuzz_data;
mod fuzz_labelled;
mod fuzz_saved;
mod fuzz_text_pairs;
mod fuzzer;
mod limits;
mod spellings;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use tealight::prelude::*;
use tempfile::TempDir;

const IS_CAPPED: &str = "TEALIGHT_TEST_CAPPED";
const MEMORY_CAP_KIB: usize = 128 << 10;
/// CPU time, so that a busy machine does not matter. Only a hang comes near it.
const SECONDS_CAP: usize = 60;

/// Runs the calling test in a process that Linux ends if it takes too much memory or never ends.
fn capped(body: impl FnOnce() -> Result<()>) -> Result<()> {
    if !cfg!(target_os = "linux") || env::var_os(IS_CAPPED).is_some() {
        return body();
    }
    let seconds = SECONDS_CAP + fuzzer::cases() / 50;
    let output = Command::new("sh")
        .arg("-c")
        .arg(format!(r#"ulimit -d {MEMORY_CAP_KIB} && ulimit -t {seconds} && exec "$@""#))
        .arg("sh")
        .arg(env::current_exe()?)
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(IS_CAPPED, "1")
        .output()?;
    let [printed, notices] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    let last_notices = Vec::from_iter(notices.lines().rev().take(12)).into_iter().rev();
    println!("{printed}{}", Vec::from_iter(last_notices).join("\n"));
    assert!(output.status.success() && printed.contains("1 passed"), "{}", output.status);
    Ok(())
}

/// A temporary folder with a cache of its own.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    fn files(&self, name: &str, content: impl AsRef<[u8]>) -> Files {
        Files::from(self.write(name, content)).cache_folder(self.path("cache"))
    }
}

fn fixture(name: &str) -> PathBuf {
    ["tests", "fixtures", "transformers", name].iter().collect()
}

/// All examples as one batch. Any file that a reader has accepted must be readable.
fn whole(data: &Dataset) -> Batch {
    let batching = Batching::examples(usize::MAX).shuffle(false).prefetch(0);
    data.batches(&batching, 0, 0).unwrap().next().unwrap().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

/// Expects an error of any type, whose message has all of these parts.
#[track_caller]
fn assert_refused<T, E: Into<Error>>(outcome: std::result::Result<T, E>, parts: &[&str]) {
    crate::support::assert_refused(outcome.map_err(Into::into), parts);
}
