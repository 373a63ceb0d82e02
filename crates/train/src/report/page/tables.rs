//! The slowest ops, the layers, the plan and the settings.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use tealight_core::{Device, LayerName, MemoryKind, Phase};

use super::Page;
use super::html::{EMPTY_CELL, Table, Text, count, counted, section, size};
use crate::report::profile::layer_name;

const SHOWN_OPS: usize = 12;
const PHASES: [Phase; 3] = [Phase::Forward, Phase::Backward, Phase::Update];

impl Page<'_> {
    pub(super) fn write_ops(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let profiled = &self.report.profiled;
        if profiled.steps == 0 {
            return Ok(());
        }
        let has_card = self.report.memory.keys().any(|device| !device.is_cpu());
        let note = format!(
            "Milliseconds in a step of the first worker: the median of {} near the start.{}",
            counted(profiled.steps, "profiled step"),
            if has_card { " Each op waited for its GPU, so other steps are faster." } else { "" }
        );
        section(out, "Slowest ops", &note, |out| {
            let by_layer = self.op_table("The slowest ops", &["op", "layer"], |layer, op| {
                vec![op.into(), layer_name(layer)]
            });
            write!(out, "{by_layer}")?;
            self.op_table("Each op over all layers", &["op"], |_, op| vec![op.into()])
                .write_collapsed(out)
        })
    }

    /// A row for each group of ops to which `names` gives the same cells.
    fn op_table<'a>(
        &self,
        title: &'a str,
        headings: &[&str],
        names: impl Fn(&LayerName, &str) -> Vec<String>,
    ) -> Table<'a> {
        type Times = [f64; PHASES.len()];
        let mut groups = BTreeMap::<_, Times>::new();
        for ((layer, op, phase), time) in self.report.profiled.ops() {
            let place = PHASES.iter().position(|own| own == phase).unwrap_or(0);
            groups.entry(names(layer, op)).or_default()[place] += time.as_secs_f64() * 1e3;
        }
        let total = |times: &Times| times.iter().sum::<f64>();
        let all = groups.values().map(total).sum::<f64>().max(f64::MIN_POSITIVE);
        let mut groups = Vec::from_iter(groups);
        groups.sort_by(|(_, one), (_, other)| total(other).total_cmp(&total(one)));
        if groups.len() > SHOWN_OPS + 1 {
            let (rest, mut cells) =
                (groups.split_off(SHOWN_OPS), vec![String::new(); headings.len()]);
            cells[0] = format!("{} more", count(rest.len()));
            groups
                .push((cells, std::array::from_fn(|at| rest.iter().map(|(_, own)| own[at]).sum())));
        }

        let mut table = Table::new(title, headings, headings.len());
        table.rows[0].extend(PHASES.iter().map(Phase::to_string).chain(["share".into()]));
        let decimals = if all < 10.0 { 3 } else { 2 };
        for (mut cells, times) in groups {
            let shown =
                |time| if time > 0.0 { format!("{time:.decimals$}") } else { EMPTY_CELL.into() };
            cells.extend(times.map(shown));
            cells.push(format!("{:.1}%", 100.0 * total(&times) / all));
            table.rows.push(cells);
            table.bars.push(total(&times) / all);
        }
        table
    }

    pub(super) fn write_layers(&self, out: &mut Formatter<'_>) -> fmt::Result {
        const MEASURED: [MemoryKind; 3] =
            [MemoryKind::Optimizer, MemoryKind::Gradients, MemoryKind::Activations];
        let (layers, profiled) = (self.run.summary.rows(), &self.report.profiled);
        let measured = if profiled.steps > 0 { &MEASURED[..] } else { &[] };
        let headings = ["layer", "type", "device", "precision", "shape", "parameters"];
        let mut table = Table::new("The layers", &headings, headings.len() - 1);
        table.rows[0].extend([MemoryKind::Weights].iter().chain(measured).map(ToString::to_string));

        // Other cards hold other workers' copies.
        let mut devices = self.run.summary.devices();
        devices.extend((!devices.contains(&Device::cpu())).then(Device::cpu));
        for layer in layers {
            let name = if layer.name.is_empty() { EMPTY_CELL } else { &layer.name };
            let cells: [&dyn ToString; 5] =
                [&name, &layer.kind, &layer.device, &layer.precision, &layer.shape];
            let mut row = Vec::from(cells.map(ToString::to_string));
            row.push(match (layer.parameters, layer.frozen) {
                (0, _) => EMPTY_CELL.into(),
                (all, 0) => count(all),
                (all, frozen) => format!("{} ({} frozen)", count(all), count(frozen)),
            });
            let held =
                devices.iter().filter_map(|&on| profiled.held.get(&(layer.name.clone(), on)));
            let most = |&kind: &MemoryKind| held.clone().map(|bytes| bytes[kind as usize]).sum();
            row.extend([layer.bytes].into_iter().chain(measured.iter().map(most)).map(size));
            table.rows.push(row);
        }
        let note = match measured {
            [] => "Where each lives and runs.",
            _ => "Where each lives and runs, and the most that it held in a profiled step.",
        };
        section(out, "Layers", note, |out| write!(out, "{table}"))
    }

    pub(super) fn write_plan(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(plan) = &self.run.plan else {
            return section(out, "Plan", "The run had no memory plan.", |_| Ok(()));
        };
        let note = match plan.measures() {
            [] => "Everything fits as it is.",
            _ => "What was done to fit in memory:",
        };
        section(out, "Plan", note, |out| {
            let measures = plan.measures().iter().map(|own| format!("<li>{}</li>", Text(own)));
            if let measures @ [_, ..] = &Vec::from_iter(measures)[..] {
                write!(out, r#"<ul class="measures">{}</ul>"#, measures.concat())?;
            }
            let mut rows = plan.table();
            rows[0][0] = "planned".into();
            write!(out, "{}", Table { name: "The plan", rows, first_number: 1, bars: Vec::new() })
        })
    }

    pub(super) fn write_settings(&self, out: &mut Formatter<'_>) -> fmt::Result {
        section(out, "Settings", "As they were when this page was written.", |out| {
            let mut table = Table::new("The settings", &["setting", "value"], 2);
            let settings = self.run.settings.iter();
            table.rows.extend(settings.map(|(name, value)| vec![name.to_string(), value.clone()]));
            write!(out, "{table}")
        })
    }
}
