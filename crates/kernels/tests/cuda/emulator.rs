//! The counters and the fault injection of `tools/cuda-emu`.
//!
//! A test that uses them is marked `#[ignore = "needs the emulator"]`, and fails on a real card.
//! If its other checks are worth running on a card, define it with [`with_and_without_counters`].

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::LazyLock;

use libloading::Library;
use serde_json::Value;

use crate::process::alone;

// SAFETY: the program is linked to the driver, so opening it again runs no code.
static DRIVER: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

thread_local! {
    /// False only in a test that is named `without_counters`.
    pub static CHECKS_COUNTERS: Cell<bool> = const { Cell::new(true) };
}

/// Makes two tests of a function: `with_counters` needs the emulator, and `without_counters` leaves
/// out the checks of the counters. So a run on a real card shows which checks were skipped.
/// A second argument says what else `without_counters` needs.
macro_rules! with_and_without_counters {
    ($test:ident $(, $needs:literal)?) => {
        mod $test {
            #[test]
            #[ignore = "needs the emulator"]
            fn with_counters() -> super::Result<()> {
                super::$test()
            }

            #[test]
            $(#[ignore = $needs])?
            fn without_counters() -> super::Result<()> {
                crate::emulator::CHECKS_COUNTERS.set(false);
                super::$test()
            }
        }
    };
}
pub(crate) use with_and_without_counters;

/// Looks up a function that only the emulated driver has.
///
/// # Safety
/// `Function` must be the type of the function with this name.
unsafe fn hook<Function: Copy>(name: &str) -> Function {
    // SAFETY: the caller gives the right type, and the library is never closed.
    *unsafe { DRIVER.get(name) }.expect("this test needs the emulator, tools/cuda-emu/run")
}

/// What the emulator has counted on each card, in NVML's order.
#[derive(Debug)]
pub struct Counters(Value);

impl Counters {
    pub fn now() -> Self {
        // SAFETY: this is the function's signature.
        let write =
            unsafe { hook::<unsafe extern "C" fn(*mut u8, usize) -> i32>("cuda_emu_stats") };
        let mut json = [0; 4096];
        // SAFETY: the function writes no more than the length that it is given.
        unsafe { write(json.as_mut_ptr(), json.len()) };
        let json = CStr::from_bytes_until_nul(&json).unwrap();
        Self(serde_json::from_slice(json.to_bytes()).unwrap())
    }

    pub fn get(&self, card: usize, name: &str) -> usize {
        self.0[card][name].as_u64().unwrap() as usize
    }
}

/// The current counters, or `None` in a `without_counters` test.
pub fn counters_to_check() -> Option<Counters> {
    CHECKS_COUNTERS.get().then(Counters::now)
}

/// Asserts the first card's counters.
#[track_caller]
pub fn assert_counters(expected: &[(&str, usize)]) {
    if let Some(counters) = counters_to_check() {
        for &(name, value) in expected {
            assert_eq!(counters.get(0, name), value, "{name}");
        }
    }
}

/// Runs `work`, and asserts what it added to the first card's counters.
#[track_caller]
pub fn assert_costs(
    expected: &[(&str, usize)],
    work: impl FnOnce() -> tealight_kernels::Result<()>,
) -> tealight_kernels::Result<()> {
    let before = counters_to_check();
    work()?;
    if let Some(before) = before {
        let total = |&(name, cost)| (name, before.get(0, name) + cost);
        assert_counters(&expected.iter().map(total).collect::<Vec<_>>());
    }
    Ok(())
}

/// Makes other processes hold this many bytes of an emulated card.
pub fn set_busy(card: i32, bytes: usize) {
    // SAFETY: this is the function's signature, and it takes any values.
    let set = unsafe { hook::<extern "C" fn(i32, u64)>("cuda_emu_set_busy") };
    set(card, bytes as u64);
}

/// Makes the `nth` device allocation from now fail, counting from one.
pub fn fail_allocation(nth: u64) {
    // SAFETY: this is the function's signature, and it takes any value.
    let fail = unsafe { hook::<extern "C" fn(u64)>("cuda_emu_fail_alloc") };
    fail(nth);
}

/// Like [`alone`], but fails on a real card, which would ignore the emulator's settings.
pub fn emulated<E>(
    settings: &[(&str, &str)],
    body: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    Counters::now();
    alone(settings, body)
}
