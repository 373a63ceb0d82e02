//! A profile as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{OpCost, Profile};
use tealight_core::{Device, LayerName, MemoryKind, Phase};
use tealight_sys::{Bytes, write_columns};

/// The rows of each table that are shown, unless the alternate form `{:#}` asks for all.
const SHOWN_ROWS: usize = 16;
const NOTHING: &str = "-";

/// A layer as tables name it.
pub(crate) fn layer_name(layer: &LayerName) -> String {
    match (layer.path(), layer.kind()) {
        (_, "") => "no layer".into(),
        ("", kind) => kind.into(),
        (path, kind) => format!("{path} ({kind})"),
    }
}

fn total_time(costs: &[&OpCost]) -> Duration {
    costs.iter().map(|cost| cost.time).sum()
}

fn size(bytes: usize) -> String {
    if bytes == 0 { NOTHING.into() } else { Bytes(bytes).to_string() }
}

/// `table` starts with its headings.
fn write_table(
    formatter: &mut fmt::Formatter<'_>,
    table: &[Vec<String>],
    first_number: usize,
) -> fmt::Result {
    let shown = if formatter.alternate() { table.len() } else { table.len().min(SHOWN_ROWS + 1) };
    writeln!(formatter)?;
    write_columns(formatter, &table[..shown], first_number)?;
    match table.len() - shown {
        0 => Ok(()),
        more => writeln!(formatter, "and {more} more"),
    }
}

impl Profile {
    fn milliseconds(&self, time: Duration) -> String {
        match time.is_zero() {
            true => NOTHING.into(),
            false => format!("{:.2}", time.as_secs_f64() * 1e3 / self.steps.max(1) as f64),
        }
    }

    /// A row for each group of ops to which `names` gives the same cells, the slowest first.
    fn write_times(
        &self,
        formatter: &mut fmt::Formatter<'_>,
        headings: &[&str],
        names: impl Fn(&OpCost) -> Vec<String>,
    ) -> fmt::Result {
        let mut groups = BTreeMap::<_, Vec<&OpCost>>::new();
        self.ops.iter().for_each(|cost| groups.entry(names(cost)).or_default().push(cost));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, costs)| Reverse(total_time(costs)));
        let mut phases = Vec::from_iter(self.ops.iter().map(|cost| cost.phase));
        phases.sort();
        phases.dedup();
        let all = total_time(&Vec::from_iter(&self.ops)).max(Duration::from_nanos(1));

        let mut table = vec![Vec::from_iter(headings.iter().map(ToString::to_string))];
        table[0].extend(phases.iter().map(Phase::to_string));
        table[0].extend(["share", "peak", "kept"].map(String::from));
        for (mut cells, costs) in groups {
            for &phase in &phases {
                let own = costs.iter().filter(|cost| cost.phase == phase);
                cells.push(self.milliseconds(own.map(|cost| cost.time).sum()));
            }
            let forward = costs.iter().filter(|cost| cost.phase == Phase::Forward);
            cells.extend([
                format!("{:.1}%", 100.0 * total_time(&costs).div_duration_f64(all)),
                size(costs.iter().map(|cost| cost.peak_bytes).fold(0, usize::max)),
                size(forward.map(|cost| cost.kept_bytes).sum()),
            ]);
            table.push(cells);
        }
        write_table(formatter, &table, headings.len())
    }

    fn write_memory(&self, formatter: &mut fmt::Formatter<'_>, device: Device) -> fmt::Result {
        let mut layers = BTreeMap::<_, [usize; MemoryKind::ALL.len()]>::new();
        for holder in self.holders(device) {
            layers.entry(layer_name(&holder.layer)).or_default()[holder.kind as usize] +=
                holder.bytes;
        }
        let mut layers = Vec::from_iter(layers);
        layers.sort_by_key(|(_, bytes)| Reverse(bytes.iter().sum::<usize>()));
        let samples = self.memory.iter().filter(|sample| sample.device == device);
        let peak = samples.max_by_key(|sample| sample.used_bytes()).map(|peak| {
            (format!("all, at the peak of {}", Bytes(peak.used_bytes())), peak.bytes_by_kind)
        });

        let mut table = vec![vec![format!("most held on {device}")]];
        table[0].extend(MemoryKind::ALL.map(|kind| kind.to_string()));
        for (name, bytes) in peak.into_iter().chain(layers) {
            table.push([name].into_iter().chain(bytes.map(size)).collect());
        }
        write_table(formatter, &table, 1)
    }
}

/// The slowest ops, the slowest layers, and the layers with most memory. `{:#}` shows all rows.
impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.steps, self.omits_first_step) {
            (0, _) => write!(formatter, "Milliseconds in all, without an update"),
            (_, false) => write!(formatter, "Milliseconds in the only step, with its warm-up"),
            (steps, true) => write!(formatter, "Milliseconds a step, over {steps} after the first"),
        }?;
        let in_ops = self.milliseconds(total_time(&Vec::from_iter(&self.ops)));
        let elapsed = self.milliseconds(self.elapsed);
        writeln!(formatter, ": {in_ops} in ops on all threads, {elapsed} on the clock")?;
        if self.waits_for_cards {
            writeln!(formatter, "Each op waited for its GPU, so an unprofiled step is faster")?;
        }
        if self.trace.is_full() {
            writeln!(formatter, "The trace has the ops of the run's start only")?;
        }
        if !self.ops.is_empty() {
            self.write_times(formatter, &["op"], |cost| vec![cost.op.into()])?;
            self.write_times(formatter, &["layer", "op"], |cost| {
                vec![layer_name(&cost.layer), cost.op.into()]
            })?;
        }
        self.holders.keys().try_for_each(|&device| self.write_memory(formatter, device))
    }
}
