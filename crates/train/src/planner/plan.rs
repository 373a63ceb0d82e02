//! A plan as users see it.

use std::fmt;
use std::path::PathBuf;

use tealight_core::internal::{Footprint, Tier, spill_folder};
use tealight_core::{Device, MemoryKind, Result};
use tealight_sys::Bytes;

use super::budget::Budget;
use super::choices::Candidate;
use super::offload_order::ParameterFootprint;

/// How a trainer will run its steps in the memory there is. It displays as a table.
#[derive(Clone, Debug)]
pub struct Plan {
    devices: Vec<(Budget, Footprint)>,
    measures: Vec<String>,
    suggestion: Option<String>,
    seconds: f64,
    /// The spill file's peak size, and its folder.
    spill: Option<(usize, PathBuf)>,
}

impl Plan {
    pub(super) fn new(candidate: &Candidate, budgets: &[Budget]) -> Result<Self> {
        let with_footprint = |budget: &Budget| {
            let footprint = candidate.footprint(budget.device);
            // Real steps leave other idle buffers than a dry run's. On a card, freeing some of
            // them to stay within the plan would cost calls of the driver in every step.
            let margin = if budget.device.is_cpu() { 0 } else { footprint.pooled_bytes / 16 };
            let pooled_bytes =
                (footprint.pooled_bytes + margin).min(budget.room()).max(footprint.needed_bytes);
            (*budget, Footprint { pooled_bytes, ..footprint })
        };
        let spilled = candidate.report.peak_spilled_bytes;
        Ok(Self {
            devices: budgets.iter().map(with_footprint).collect(),
            measures: measures(candidate),
            suggestion: [nf4_suggestion(&candidate.parameters), mixing_suggestion(candidate)]
                .into_iter()
                .flatten()
                .reduce(|one, other| one + "\n" + &other),
            seconds: candidate.seconds,
            spill: (spilled > 0)
                .then(|| spill_folder().map(|folder| (spilled, folder)))
                .transpose()?,
        })
    }

    /// Merges the plans of a process's workers, each given with its device.
    pub(crate) fn merge(plans: &[(Device, &Self)]) -> Option<Self> {
        let ((_, first), others) = plans.split_first()?;
        let mut all = Self::clone(first);
        for (_, plan) in others {
            all.seconds = all.seconds.max(plan.seconds);
            if let Some((bytes, folder)) = &plan.spill {
                all.spill.get_or_insert((0, folder.clone())).0 += bytes;
            }
            for &(budget, more) in &plan.devices {
                match all.devices.iter_mut().find(|(known, _)| known.device == budget.device) {
                    Some((_, footprint)) => {
                        footprint.needed_bytes += more.needed_bytes;
                        footprint.pooled_bytes += more.pooled_bytes;
                        (footprint.bytes_by_kind.iter_mut().zip(more.bytes_by_kind))
                            .for_each(|(sum, more)| *sum += more);
                    }
                    // The host stays last.
                    None => all.devices.insert(all.devices.len() - 1, (budget, more)),
                }
            }
        }
        if others.iter().any(|(_, plan)| plan.measures != first.measures) {
            let named = plans.iter().flat_map(|(device, plan)| {
                plan.measures.iter().map(move |measure| format!("{device}: {measure}"))
            });
            all.measures = named.collect();
        }
        Some(all)
    }

    /// The predicted peak: on the CPU the process's resident memory, and on a GPU that of the
    /// tensors, beside which there is cuBLAS's workspace. `None` for a device that the run does not use.
    pub fn peak_bytes(&self, device: Device) -> Option<usize> {
        let (budget, footprint) =
            self.devices.iter().find(|(budget, _)| budget.device == device)?;
        Some(budget.overhead_bytes + footprint.pooled_bytes)
    }

    /// The time of a typical step at nominal speeds. It is good for ranking plans, but only a rough estimate.
    pub fn seconds_per_step(&self) -> f64 {
        self.seconds
    }

    /// What is done to save memory, in words. There is nothing if batches run whole and in place.
    pub fn measures(&self) -> &[String] {
        &self.measures
    }

    /// Options that would make this plan faster, one to a line. They change the numbers, and so are the
    /// user's choice.
    pub fn suggestion(&self) -> Option<&str> {
        self.suggestion.as_deref()
    }

    pub(super) fn footprints(&self) -> &[(Budget, Footprint)] {
        &self.devices
    }

    /// Rows of a title and a cell for each device. The first names the devices.
    pub(crate) fn table(&self) -> Vec<Vec<String>> {
        let mut rows = Vec::new();
        let mut row = |title: &str, cell: &dyn Fn(&Budget, &Footprint) -> Option<String>| {
            let cells = self.devices.iter().map(|(budget, footprint)| cell(budget, footprint));
            if cells.clone().any(|cell| cell.is_some()) {
                let cells = cells.map(Option::unwrap_or_default);
                rows.push([title.into()].into_iter().chain(cells).collect());
            }
        };
        let size = |bytes: usize| Some(Bytes(bytes).to_string());
        row("", &|budget, _| Some(budget.device.to_string()));
        for kind in MemoryKind::ALL {
            row(&kind.to_string(), &|_, footprint| size(footprint.bytes_by_kind[kind as usize]));
        }
        let unless_zero = |bytes: usize| size(bytes).filter(|_| bytes > 0);
        row("kept for reuse", &|_, footprint| {
            unless_zero(footprint.pooled_bytes - footprint.needed_bytes)
        });
        row("rest of the process", &|budget, _| unless_zero(budget.overhead_bytes));
        row("predicted peak", &|budget, _| self.peak_bytes(budget.device).and_then(size));
        row("cuBLAS's workspace", &|budget, _| unless_zero(budget.workspace_bytes()));
        row("budget", &|budget, _| size(budget.total_bytes).filter(|_| budget.is_stated));
        row("free now", &|budget, _| size(budget.total_bytes).filter(|_| !budget.is_stated));
        row("driver's context, on top", &|budget, _| budget.device.context_bytes().and_then(size));
        rows
    }
}

fn measures(Candidate { choices, parameters, is_cut, .. }: &Candidate) -> Vec<String> {
    let mut measures = Vec::from_iter(choices.micro_batch_tokens.map(|tokens| match tokens {
        1 if *is_cut => "one example at a time until examples mix".into(),
        _ if *is_cut => format!("at most {tokens} tokens at a time until examples mix"),
        1 => "one example in each pass".into(),
        _ => format!("at most {tokens} tokens in each pass"),
    }));
    measures.extend(choices.is_sharded.then(|| "optimizer state sharded over the workers".into()));
    let blocks = &choices.arrangement.blocks;
    if let Some(block) = blocks.values().next() {
        let groups = block
            .examples_at_a_time
            .map(|examples| format!(", {examples} of the examples at a time"));
        let parking = place(block.parking).map(|place| format!(", with their inputs {place}"));
        let count =
            if blocks.len() == 1 { "1 block".into() } else { format!("{} blocks", blocks.len()) };
        let recomputed = block.is_recomputed.then(|| " recomputed".into());
        measures.push([Some(count), recomputed, groups, parking].into_iter().flatten().collect());
    }
    measures.extend(choices.arrangement.on_host.iter().map(|name| format!("`{name}` on the CPU")));
    for tier in [Tier::Host, Tier::Disk] {
        let total = |bytes: fn(&ParameterFootprint) -> (Tier, usize)| {
            let in_tier = parameters.iter().map(bytes).filter(|&(own, _)| own == tier);
            Bytes(in_tier.map(|(_, bytes)| bytes).sum())
        };
        let moments =
            total(|held| (held.residence.moments, held.moment_bytes + held.average_bytes));
        let weights = total(|held| match is_read_from_file(held) {
            true => (Tier::Disk, 0),
            false => (held.residence.weights, held.weight_bytes),
        });
        let place = place(tier).unwrap_or_default();
        measures.extend((moments.0 > 0).then(|| format!("{moments} of optimizer state {place}")));
        measures.extend((weights.0 > 0).then(|| format!("{weights} of weights {place}, streamed")));
    }
    let in_files = parameters.iter().filter(|held| is_read_from_file(held));
    let read = Bytes(in_files.map(|held| held.weight_bytes).sum());
    measures.extend((read.0 > 0).then(|| format!("{read} of frozen weights read from their file")));
    measures
        .extend(choices.spills_copies.then(|| "callbacks' copies of the weights on disk".into()));
    measures
}

fn is_read_from_file(held: &ParameterFootprint) -> bool {
    held.is_in_file && held.residence.weights == Tier::Disk
}

/// Suggests NF4 if linear weights are streamed, and would then all stay in memory. It would not help
/// those that are still read from their file, which would be quantised again for each use.
fn nf4_suggestion(parameters: &[ParameterFootprint]) -> Option<String> {
    let linear = || parameters.iter().filter(|held| held.nf4_saving_bytes > 0);
    let bytes = |is_counted: fn(&&ParameterFootprint) -> bool| -> usize {
        linear().filter(is_counted).map(|held| held.weight_bytes).sum()
    };
    let (all, read) = (bytes(|_| true), bytes(|held| is_read_from_file(held)));
    let is_streamed = linear().any(|held| held.residence.weights != Tier::Device);
    let saved: usize = linear().map(|held| held.nf4_saving_bytes).sum();
    (is_streamed && saved >= read).then(|| {
        format!(
            "in 4 bits (--base-bits 4) the frozen linear weights would take {} and not {}, and less \
             would be streamed. That changes the numbers, so it is yours to choose",
            Bytes(all - saved),
            Bytes(all)
        )
    })
}

fn mixing_suggestion(candidate: &Candidate) -> Option<String> {
    const LEAST_PERCENT: f64 = 5.0;
    let percent = 100.0 * candidate.mixing_gain_seconds / candidate.seconds;
    (percent >= LEAST_PERCENT).then(|| {
        format!(
            "with `.mixed()` the SoftmaxHead would use tensor cores, and a step would take about \
             {percent:.0}% less time. That changes the numbers, so it is yours to choose"
        )
    })
}

fn place(tier: Tier) -> Option<&'static str> {
    match tier {
        Tier::Device => None,
        Tier::Host => Some("on the host"),
        Tier::Disk => Some("on disk"),
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.measures[..] {
            [] => writeln!(formatter, "plan: everything fits as it is")?,
            measures => writeln!(formatter, "plan: {}", measures.join("; "))?,
        }
        for row in self.table() {
            write!(formatter, "{:24}", row[0])?;
            row[1..].iter().try_for_each(|cell| write!(formatter, "{cell:>12}"))?;
            writeln!(formatter)?;
        }
        if let Some((bytes, folder)) = &self.spill {
            writeln!(formatter, "on disk: {}, in {}", Bytes(*bytes), folder.display())?;
        }
        self.suggestion.iter().try_for_each(|suggestion| writeln!(formatter, "{suggestion}"))?;
        write!(formatter, "about {:.3} s for each step, at nominal speeds", self.seconds)
    }
}
