//! Runs a test in a child process, for tests that read or change the state of a whole process.

use std::process::Command;
use std::{env, thread};

const IS_ALONE: &str = "TEALIGHT_TEST_IS_ALONE";

/// Runs the calling test again in a child process with these variables, and there runs `body`.
pub fn alone<E>(settings: &[(&str, &str)], body: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    if is_alone() {
        return body();
    }
    output_alone(settings);
    Ok(())
}

/// Whether this is the child process.
pub fn is_alone() -> bool {
    env::var_os(IS_ALONE).is_some()
}

/// Runs the calling test in a child process, asserts that it passes, and returns all its output.
pub fn output_alone(settings: &[(&str, &str)]) -> String {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture", thread::current().name().unwrap()])
        .env(IS_ALONE, "1")
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let [printed, notices] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    eprint!("{notices}");
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    format!("{printed}{notices}")
}
