//! `tealight gpus --check`.

use tealight::cli::Gpus;
use tealight::cli::clap::Parser;
use tealight::prelude::*;

use crate::process::{is_alone, output_alone};
use crate::support::assert_says;

fn check(flags: &[&str]) -> Result<()> {
    Gpus::parse_from([&["gpus", "--check"], flags].concat()).show()
}

/// A new kernel fails this until a case in `cli/gpu_check` reaches it.
#[test]
#[ignore = "needs the emulator"]
fn the_check_passes_in_each_precision_and_reaches_every_kernel() -> Result<()> {
    if is_alone() {
        return check(&[]);
    }
    let output = output_alone(&[]);
    println!("{output}");
    let expected = ["passed, in f32, tf32, f16, bf16", "every kernel ran", ": flash attention"];
    assert_says(&output, &expected);
    assert_says(&output, &["speed of memory: emulated, so not timed"]);
    assert!(!output.contains("FAILED") && !output.contains("not measured"));
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_that_fails_is_named_with_the_case_and_the_cause() -> Result<()> {
    if is_alone() {
        Device::cuda(0)?.limit_memory(Some("1KiB".parse()?))?;
        assert_says(check(&["--device", "cuda:0"]).unwrap_err(), &["cuda:0 failed the check"]);
        return Ok(());
    }
    assert_says(output_alone(&[]), &["FAILED: product, in f16: ", "out of memory"]);
    Ok(())
}

#[test]
fn the_cpu_is_not_checked_against_itself() {
    assert_says(check(&["--device", "cpu"]).unwrap_err(), &["--device", "a GPU"]);
}
