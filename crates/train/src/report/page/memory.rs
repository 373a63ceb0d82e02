//! Each device's memory by kind, over the run and within one step.

use std::fmt::{self, Formatter};

use tealight_core::Device;
use tealight_sys::Bytes;

use super::Page;
use super::axis::Axis;
use super::chart::Chart;
use super::html::{Table, count, section, size};
use crate::report::MemoryBands;
use crate::report::memory_bands::KINDS;

impl Page<'_> {
    pub(super) fn peaks(&self) -> impl Iterator<Item = (Device, MemoryBands)> {
        self.report.memory.iter().map(|(device, (peak, _))| (*device, peak.into()))
    }

    pub(super) fn write_memory(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.report.steps == 0 {
            return Ok(());
        }
        let mut note =
            "Tensors, without the process's code and data buffers or a GPU driver's context."
                .to_owned();
        if let step @ 1.. = self.earlier_steps() {
            note += &format!(" Since the run was resumed at step {}.", count(step));
        }
        section(out, "Memory", &note, |out| {
            let mut table = Table::new("The figures at each device's peak", &["device"], 1);
            table.rows[0].extend(MemoryBands::band_names().into_iter().chain(["all".into()]));
            for (device, peak) in self.peaks() {
                let bytes = peak.0.into_iter().chain([peak.total()]);
                table.rows.push([device.to_string()].into_iter().chain(bytes.map(size)).collect());
                if peak.total() > 0 {
                    let run = self.run_chart(device, peak.total());
                    let step = self.step_chart(device, peak.total());
                    Chart::write_all(out, [run].into_iter().chain(step).collect())?;
                }
            }
            table.write_collapsed(out)
        })
    }

    fn run_chart(&self, device: Device, most_bytes: usize) -> Chart {
        let (first, last) = (self.earlier_steps() as f64, self.run.history.steps() as f64);
        // A step's peak holds from the end of the step before it.
        let samples = self.report.memory[&device].1.samples();
        let mut samples = Vec::from_iter(samples.map(|(step, own)| (step as f64 - 1.0, *own)));
        let (title, steps) = (format!("{device}, peak over the run"), Axis::steps(first, last));
        let mut chart = Chart::new(title, ("step", steps), Axis::bytes(most_bytes));
        draw_stacks(&mut chart, &samples, [first, last]);

        // The labels are at the right edge, so they show the median of the last third of the run.
        let mut latest = samples.split_off(samples.len() * 2 / 3);
        latest.sort_by_key(|(_, stack)| stack.below(KINDS.len()));
        let (_, typical) = latest[latest.len() / 2];
        for (band, name) in MemoryBands::band_names().iter().enumerate() {
            let text = format!("{name} {}", Bytes(typical.0[band]));
            chart.label_band(typical.below(band) as f64, typical.below(band + 1) as f64, &text);
        }
        chart
    }

    fn step_chart(&self, device: Device, most_bytes: usize) -> Option<Chart> {
        let profiled = &self.report.profiled;
        let samples = profiled.memory.get(&device)?.iter();
        let samples = Vec::from_iter(samples.map(|(time, own)| (time.as_secs_f64() * 1e3, *own)));
        let (title, length) =
            (format!("{device}, within one step"), profiled.length.as_secs_f64() * 1e3);
        let mut chart =
            Chart::new(title, ("milliseconds", Axis::up_to(length)), Axis::bytes(most_bytes));
        draw_stacks(&mut chart, &samples, [0.0, length]);
        Some(chart)
    }
}

/// Each sample holds until the next. Lower bands are drawn over higher ones.
fn draw_stacks(chart: &mut Chart, samples: &[(f64, MemoryBands)], [start, end]: [f64; 2]) {
    let stacks = samples.iter().map(|(_, stack)| stack);
    let most_in = |band: usize| stacks.clone().map(|stack| stack.0[band]).fold(0, usize::max);
    let changes = samples.iter().skip(1).map(|(time, _)| *time);
    let times = Vec::from_iter([start].into_iter().chain(changes).chain([end]));
    let mut bands = Vec::from_iter(MemoryBands::band_names().into_iter().enumerate());
    bands.retain(|(band, _)| most_in(*band) > 0);
    for (band, _) in bands.iter().rev() {
        let top = stacks.clone().zip(times.windows(2)).flat_map(|(stack, times)| {
            times.iter().map(|&time| (time, stack.below(band + 1) as f64))
        });
        let outline = [(start, 0.0)].into_iter().chain(top).chain([(end, 0.0)]);
        chart.line(&format!("kind k{band}"), outline);
    }
    chart.description = "From the bottom:".into();
    for (band, name) in bands {
        chart.add_legend(&format!("kind k{band}"), &name);
        chart.description += &format!(" {name}, up to {}.", Bytes(most_in(band)));
    }
}
