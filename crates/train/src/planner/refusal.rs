//! The error for a budget that is too small, with the smallest one that works.

use std::fmt::Write;

use tealight_core::{Device, Error, MemoryKind, Result};
use tealight_sys::Bytes;

use super::Choices;
use super::budget::{MIB, OVERHEAD_STEP};
use super::choices::Candidate;
use super::search::{Search, Shortfall};
use crate::TrainError;

const SHORTER: &str = "sequences of half the length";
const FREEZING: &str = "LoRA, or frozen layers";

/// What users can opt in to, and the share of each kind of memory that it saves.
const SAVINGS: [(&str, &[(MemoryKind, f64)]); 4] = [
    ("16 bits (--precision bf16 or f16)", &[(MemoryKind::Activations, 0.5)]),
    ("8-bit optimizer state (--optimizer-bits 8)", &[(MemoryKind::Optimizer, 0.74)]),
    (SHORTER, &[(MemoryKind::Activations, 0.5)]),
    (FREEZING, &[(MemoryKind::Gradients, 1.0), (MemoryKind::Optimizer, 1.0)]),
];

/// Raises each budget that is short until one of the `leanest` choices fits them all.
pub(super) fn explain(
    search: &mut Search<'_>,
    leanest: &[Choices],
    first: Shortfall,
) -> Result<Error> {
    let (asked, mut explanation) = (search.budgets.clone(), String::new());
    let has_sequences = search.space.most_tokens > search.space.most_examples;
    let savings = savings(first.device, search.baseline, &first.leanest, has_sequences);
    let mut shortfall = Some(first);
    while let Some(Shortfall { device, leanest: plan }) = shortfall {
        for budget in search.budgets.iter_mut().filter(|budget| budget.device == device) {
            // The next run's process may be a little larger, and a batch a little heavier than any probe.
            let needs = plan.needs(device);
            budget.total_bytes = rounded_up(match device.is_cpu() {
                true => budget.total_for(needs) + OVERHEAD_STEP,
                false => budget.total_for(needs + needs / 64),
            });
            budget.ceiling_bytes = usize::MAX;
        }
        shortfall = search.fit_any(leanest)?.err();
    }

    let (mut memory_bytes, mut gpu_memory_bytes) = (None, None);
    for (asked, enough) in asked.iter().zip(&search.budgets) {
        if (asked.total_bytes, asked.ceiling_bytes) == (enough.total_bytes, enough.ceiling_bytes) {
            continue;
        }
        let (flag, suggested) = match asked.device.is_cpu() {
            true => ("--memory", &mut memory_bytes),
            false => ("--gpu-memory", &mut gpu_memory_bytes),
        };
        *suggested = Some(enough.total_bytes).max(*suggested);
        let had = asked.total_bytes.min(asked.ceiling_bytes.saturating_add(asked.overhead_bytes));
        let (device, had, smallest) = (asked.device, Bytes(had), as_flag(enough.total_bytes));
        explanation += &match asked.is_stated && asked.ceiling_bytes == usize::MAX {
            true => format!(
                "a budget of {had} on {device} is too small. The smallest that works is {flag} {smallest}.\n"
            ),
            false => format!(
                "{device} has {had} free for this run, and the leanest plan needs {smallest}.\n"
            ),
        };
        let is_by_peak = enough.total_bytes <= rounded_up(asked.earlier_peak_bytes + OVERHEAD_STEP);
        explanation.extend(asked.exceeded().filter(|_| is_by_peak).map(|cause| cause + "\n"));
    }
    if let Some(mixing) = &search.space.mixing {
        let from = if search.space.may_cut { " Only what comes before that is split." } else { "" };
        explanation += &format!(
            "Batches stay whole, because {mixing}.{from} A smaller batch size needs less.\n"
        );
        explanation.extend(mixing.other_recipes().map(|recipes| format!("{recipes}.\n")));
    } else if !search.space.may_split {
        explanation +=
            "Without your own micro-batch size, the planner could cut batches smaller.\n";
    }
    explanation += &savings;
    Ok(TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation }.into())
}

fn savings(
    device: Device,
    baseline: &Candidate,
    leanest: &Candidate,
    has_sequences: bool,
) -> String {
    let mut text = format!(
        "These change the numbers, so they are yours to choose. On {device} they would save about:\n  {:44}{:>16}{:>16}",
        "", "leanest plan", "whole batches"
    );
    let [frozen, trained] = [true, false].map(|is_frozen| {
        let own = baseline.parameters.iter().filter(|held| held.is_frozen == is_frozen);
        own.map(|held| held.weight_bytes).sum::<usize>()
    });
    for (option, shares) in SAVINGS {
        if (option == FREEZING && frozen > trained) || (option == SHORTER && !has_sequences) {
            continue;
        }
        let [lean, fast] = [leanest, baseline].map(|plan| {
            let bytes = plan.footprint(device).bytes_by_kind;
            let saved =
                |&(kind, share): &(MemoryKind, f64)| (bytes[kind as usize] as f64 * share) as usize;
            Bytes(shares.iter().map(saved).sum())
        });
        let _ = write!(text, "\n  {option:44}{lean:>16}{fast:>16}");
    }
    let [lean, fast] = [leanest, baseline].map(|plan| {
        let here = plan
            .parameters
            .iter()
            .filter(|held| held.takes_memory_of(device, held.residence.weights));
        Bytes(here.map(|held| held.nf4_saving_bytes).sum())
    });
    if fast.0 > 0 {
        let _ = write!(text, "\n  {:44}{lean:>16}{fast:>16}", "a 4-bit base (--base-bits 4)");
    }
    text
}

fn rounded_up(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes > 8 * MIB { MIB } else { 1 << 10 })
}

fn as_flag(bytes: usize) -> String {
    if bytes.is_multiple_of(MIB) {
        format!("{}MiB", bytes / MIB)
    } else {
        format!("{}KiB", bytes >> 10)
    }
}
