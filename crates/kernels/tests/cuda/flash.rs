//! How flash attention compiles, and when a card uses it.

use std::process::{self, Command};
use std::{env, fs};

use tealight_kernels::DType::{BF16, F16, F32};
use tealight_kernels::{AttentionPath, Backend, Result};

use crate::emulator::{Counters, assert_costs, emulated};
use crate::process::{is_alone, output_alone};

macro_rules! modules {
    ($($name:literal),*) => {
        [$(include_str!(concat!(env!("OUT_DIR"), "/flash_", $name, ".ptx"))),*]
    };
}

#[test]
#[ignore = "needs the emulator"]
fn no_variant_spills_or_uses_local_memory_or_atomics() {
    let ptxas = env::var("CUDA_EMU_HOME").expect("the emulator's toolkit") + "/toolkit/bin/ptxas";
    let file = env::temp_dir().join(format!("tealight-flash-{}.ptx", process::id()));
    for ptx in modules!("f16_32", "f16_64", "f16_128", "bf16_32", "bf16_64", "bf16_128") {
        let is_atomic = |word: &str| word.starts_with("atom.") || word.starts_with("red.");
        assert!(!ptx.contains(".local") && !ptx.split_whitespace().any(is_atomic));
        fs::write(&file, ptx).unwrap();
        for target in ["-arch=sm_86", "-arch=sm_90"] {
            let done =
                Command::new(&ptxas).args(["-v", target, "-o", "/dev/null"]).arg(&file).output();
            let report = done.map(|done| [done.stdout, done.stderr].concat()).unwrap();
            let report = String::from_utf8_lossy(&report);
            let clean = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
            assert_eq!(report.matches(clean).count(), 3, "{report}");
        }
    }
    fs::remove_file(file).unwrap();
}

#[test]
#[ignore = "needs the emulator"]
fn the_check_allocates_nothing_on_the_card_and_runs_once() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let expect = |dtype, width, path| {
            assert_eq!(gpu.attention_path(dtype, width)?, path);
            Ok(())
        };
        assert_costs(&[("launches", 0)], || expect(F32, 64, AttentionPath::NotCovered))?;
        assert_costs(&[("launches", 0)], || expect(F16, 80, AttentionPath::NotCovered))?;
        assert_costs(&[("peak_bytes", 0)], || expect(F16, 64, AttentionPath::Flash))?;
        assert!(Counters::now().get(0, "blas_calls") > 0);
        assert_costs(&[("launches", 0), ("waits", 0)], || expect(F16, 64, AttentionPath::Flash))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_check_does_not_run_inside_a_recording() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let recording = gpu.record();
        assert!(gpu.attention_path(F16, 64).is_err());
        recording.run(None)?;
        assert_eq!(gpu.attention_path(F16, 64)?, AttentionPath::Flash);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_that_gives_other_results_is_named_once_and_uses_products() -> Result<()> {
    if is_alone() {
        let gpu = Backend::cuda(0)?;
        for (dtype, width) in [(F16, 64), (BF16, 32), (F16, 64)] {
            assert_eq!(gpu.attention_path(dtype, width)?, AttentionPath::FailedCheck);
        }
        return Ok(());
    }
    let output = output_alone(&[("CUDA_EMU_WRONG_MMA", "1")]);
    for variant in ["in f16 with heads of 64", "in bf16 with heads of 32"] {
        assert_eq!(output.matches(&format!("{variant} failed its check on cuda:0")).count(), 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_variable_turns_flash_attention_off() -> Result<()> {
    emulated(&[("TEALIGHT_FLASH_ATTENTION", "0")], || {
        assert_eq!(Backend::cuda(0)?.attention_path(F16, 64)?, AttentionPath::TurnedOff);
        assert_eq!(Counters::now().get(0, "launches"), 0);
        Ok(())
    })
}
