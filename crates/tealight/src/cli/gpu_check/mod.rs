//! `tealight gpus --check`: every kernel and a few training steps on a card, against the CPU.

mod comparison;
mod ops;
mod rates;
mod training;

use std::env::consts::{ARCH, OS};
use std::io::Write;
use std::time::Instant;

use tealight_core::internal::diagnostics;

use self::comparison::{Case, Verdict, tolerance};
use crate::{AttentionPath, Bytes, Card, DType, Device, Precision, Result};

/// What `tools/cuda-emu` calls its cards. Their times mean nothing.
const EMULATED_CARD: &str = "Emulated GPU";
const PRECISIONS: [Precision; 4] =
    [Precision::F32, Precision::Tf32, Precision::MixedF16, Precision::MixedBf16];

/// Prints the results as they come, and then a block for a bug report. Returns whether all passed.
pub(super) fn check(device: Device, card: &Card, out: &mut impl Write) -> Result<bool> {
    let (start, is_emulated) = (Instant::now(), card.name == EMULATED_CARD);
    let precisions = Vec::from_iter(PRECISIONS.into_iter().filter(|p| p.check(device).is_ok()));
    let mut report = vec![
        format!("tealight {} on {OS} {ARCH}", env!("CARGO_PKG_VERSION")),
        describe(device, card),
        diagnostics(device)?.versions,
    ];
    writeln!(out, "{}\n", report[1])?;

    let cases = Vec::from_iter(ops::cases().into_iter().chain(training::cases()));
    let failures = compare(&cases, device, &precisions, out)?;
    let (count, names) = (cases.len() * precisions.len(), precisions.iter().map(|p| p.to_string()));
    let names = Vec::from_iter(names).join(", ");
    report.push(format!("{} of {count} checks passed, in {names}", count - failures.len()));
    report.extend(failures.iter().cloned());

    let paths = attention_paths(device, &precisions);
    report.extend(paths.iter().map(|path| format!("attention in 16 bits: {path}")));
    report.push(match &diagnostics(device)?.unused_kernels[..] {
        [] => "every kernel ran".into(),
        unused => format!("kernels that did not run: {}", unused.join(", ")),
    });
    report.extend(rates::measure(device, is_emulated, &precisions));
    if !is_emulated {
        report.push(format!("the check took {:.0} s", start.elapsed().as_secs_f64()));
    }
    device.release()?;

    writeln!(out, "\nFor a bug report:\n```text\n{}\n```\n", report.join("\n"))?;
    let has_passed = failures.is_empty() && !paths.contains(&AttentionPath::FailedCheck);
    if has_passed {
        writeln!(out, "{device} passed the check")?;
    }
    Ok(has_passed)
}

fn describe(device: Device, card: &Card) -> String {
    let (Card { name, capability: (major, minor), .. }, total) = (card, Bytes(card.total_bytes));
    let free = card.free_bytes.map(|bytes| format!(", {} free", Bytes(bytes)));
    format!("{device}: {name}, capability {major}.{minor}, {total}{}", free.unwrap_or_default())
}

/// A flash kernel that fails its first use is replaced, so its case would pass unnoticed.
fn attention_paths(device: Device, precisions: &[Precision]) -> Vec<AttentionPath> {
    let dtypes = precisions.iter().map(|precision| precision.dtype());
    let variants = dtypes.filter(|&dtype| dtype != DType::F32);
    let paths =
        variants.flat_map(|dtype| [32, 64, 128].map(|width| device.attention_path(dtype, width)));
    let mut paths = Vec::from_iter(paths.map(|path| path.unwrap_or(AttentionPath::FailedCheck)));
    paths.sort_by_key(|&path| path as u8);
    paths.dedup();
    paths
}

/// Prints a line for each case, and returns one for each failure.
fn compare(
    cases: &[Case],
    device: Device,
    precisions: &[Precision],
    out: &mut impl Write,
) -> Result<Vec<String>> {
    let name_width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    write!(out, "{:name_width$}", "Difference from the CPU")?;
    precisions.iter().try_for_each(|precision| write!(out, "  {precision:>9}"))?;
    write!(out, "\n{:name_width$}", "The most that passes")?;
    precisions.iter().try_for_each(|&precision| write!(out, "  {:>9.0e}", tolerance(precision)))?;
    writeln!(out)?;

    let mut failures = Vec::new();
    for case in cases {
        // A kernel that hangs leaves its name as the last thing printed.
        write!(out, "{:name_width$}", case.name)?;
        for &precision in precisions {
            out.flush()?;
            match case.compare(device, precision) {
                Verdict::Passed(0.0) => write!(out, "  ok {:>6}", 0)?,
                Verdict::Passed(difference) => write!(out, "  ok {difference:>6.0e}")?,
                Verdict::Failed(why) => {
                    write!(out, "  {:>9}", "FAILED")?;
                    failures.push(format!("FAILED: {}, in {precision}: {why}", case.name));
                }
            }
        }
        writeln!(out)?;
    }
    Ok(failures)
}
