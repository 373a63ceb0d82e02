//! The emulator's counters and faults, and a process for each test that needs one.

#![allow(unsafe_code)]

use std::{env, ffi::CStr, process::Command, sync::LazyLock, thread};

use libloading::Library;
use serde_json::Value;

const IS_ALONE: &str = "TEALIGHT_TEST_IS_ALONE";

// SAFETY: the program is linked to the driver, so opening it again runs no code.
static DRIVER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

/// # Safety
/// `Function` must be the type of the function with this name.
unsafe fn hook<Function: Copy>(name: &str) -> Option<Function> {
    // SAFETY: as the caller promises. The library is never closed.
    unsafe { DRIVER.as_ref()?.get(name) }.ok().map(|symbol| *symbol)
}

/// What the emulator has counted on each card, in NVML's order.
#[derive(Debug)]
pub struct Counters(Value);

impl Counters {
    /// `None` on a real card.
    pub fn now() -> Option<Self> {
        // SAFETY: this is the function's signature.
        let write =
            unsafe { hook::<unsafe extern "C" fn(*mut u8, usize) -> i32>("cuda_emu_stats") };
        let Some(write) = write else {
            eprintln!("skipping a check that needs the emulator");
            return None;
        };
        let mut json = [0; 4096];
        // SAFETY: it writes no more than the length that it is given.
        unsafe { write(json.as_mut_ptr(), json.len()) };
        let json = CStr::from_bytes_until_nul(&json).unwrap();
        Some(Self(serde_json::from_slice(json.to_bytes()).unwrap()))
    }

    pub fn get(&self, card: usize, name: &str) -> usize {
        self.0[card][name].as_u64().unwrap() as usize
    }
}

/// Asserts the first card's counters.
#[track_caller]
pub fn assert_counters(expected: &[(&str, usize)]) {
    let Some(counters) = Counters::now() else { return };
    for &(name, value) in expected {
        assert_eq!(counters.get(0, name), value, "{name}");
    }
}

/// Runs `work`, and asserts what it added to the first card's counters.
#[track_caller]
pub fn assert_costs(
    expected: &[(&str, usize)],
    work: impl FnOnce() -> tealight_kernels::Result<()>,
) -> tealight_kernels::Result<()> {
    let before = Counters::now();
    work()?;
    if let Some(before) = before {
        let total = |&(name, cost)| (name, before.get(0, name) + cost);
        assert_counters(&expected.iter().map(total).collect::<Vec<_>>());
    }
    Ok(())
}

/// Has other people hold this much of an emulated card.
pub fn set_busy(card: i32, bytes: usize) {
    // SAFETY: this is the function's signature, and it takes any values.
    let set = unsafe { hook::<extern "C" fn(i32, u64)>("cuda_emu_set_busy") };
    set.expect("the emulator is running")(card, bytes as u64);
}

/// Has the `nth` allocation on a card from now fail, counting from one.
pub fn fail_allocation(nth: u64) {
    // SAFETY: this is the function's signature, and it takes any value.
    let fail = unsafe { hook::<extern "C" fn(u64)>("cuda_emu_fail_alloc") };
    fail.expect("the emulator is running")(nth);
}

/// Runs the calling test again in a process of its own, and there runs `body`.
pub fn alone<E>(settings: &[(&str, &str)], body: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    if is_alone() {
        return body();
    }
    output_alone(settings);
    Ok(())
}

/// Like [`alone`], for a test that needs cards of its own making.
pub fn emulated<E>(
    settings: &[(&str, &str)],
    body: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    if Counters::now().is_some() { alone(settings, body) } else { Ok(()) }
}

pub fn is_alone() -> bool {
    env::var_os(IS_ALONE).is_some()
}

/// What the calling test prints, on both streams, when it runs in a process of its own.
pub fn output_alone(settings: &[(&str, &str)]) -> String {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(IS_ALONE, "1")
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let [printed, notices] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    eprint!("{notices}");
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    format!("{printed}{notices}")
}
