//! The report's HTML: one file, without scripts, that loads nothing.

mod axis;
mod chart;
mod curves;
mod html;
mod memory;
mod mistakes;
mod tables;

use std::env;
use std::fmt::{self, Display, Formatter};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{self, Path};

use html::{Text, count, counted, number};
use tealight_sys::Bytes;

use super::{Report, RunState, Status};
use crate::Metrics;

const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const STYLE: &str = include_str!("style.css");
const VERSION: &str = env!("CARGO_PKG_VERSION");

const FOOTER_START: &str = "<footer>Written by tealight ";
const FOOTER_END: &str = "</footer></body></html>\n";

/// Whether a file is a report that any version of tealight wrote, judged by its footer.
pub(super) fn is_page(mut file: File) -> io::Result<bool> {
    let mut end = Vec::new();
    file.seek(SeekFrom::End(-100))?;
    file.read_to_end(&mut end)?;
    let end = String::from_utf8_lossy(&end);
    Ok(end.contains(FOOTER_START) && end.ends_with(FOOTER_END))
}

pub(super) struct Page<'a> {
    pub report: &'a Report,
    pub run: &'a RunState<'a>,
}

impl Page<'_> {
    /// The start of the file. Two pages with the same start describe the same result.
    pub fn opening(&self) -> String {
        let history = self.run.history;
        let loss = history.losses.last().map(|loss| format!(" The last loss is {loss}."));
        let validation = self.final_validation().map(|metrics| format!(" Validation: {metrics}."));
        let details = String::from_iter(loss.into_iter().chain(validation));
        let result = format!("{}.{details}", self.status());
        format!(
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"description\" content=\"{}\">\n",
            Text(result)
        )
    }

    fn status(&self) -> String {
        let steps = self.run.history.steps();
        match self.run.status {
            Status::Running => format!("In progress at step {}", count(steps)),
            Status::Finished => format!("Finished after {}", counted(steps, "step")),
            Status::Interrupted => format!("Interrupted after {}", counted(steps, "step")),
            Status::Failed(_) => format!("Failed after {}", counted(steps, "step")),
        }
    }

    /// `None` until the run has finished: the history may hold the validation of an earlier `fit`.
    fn final_validation(&self) -> Option<&Metrics> {
        self.run.history.validation().filter(|_| matches!(self.run.status, Status::Finished))
    }

    /// The steps that were made before the run was resumed.
    fn earlier_steps(&self) -> usize {
        self.run.history.steps().saturating_sub(self.report.steps)
    }

    /// The file's name, or its folder's if the file is called `report`.
    fn title(&self) -> String {
        let path = path::absolute(&self.report.path).unwrap_or_default();
        let own = path.file_stem().filter(|&stem| stem != "report");
        let name = own.or_else(|| path.parent()?.file_name());
        name.map_or("report".into(), |name| name.to_string_lossy().into())
    }

    fn write_header(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (class, message) = match &self.run.status {
            Status::Running | Status::Interrupted => ("open", None),
            Status::Finished => ("finished", None),
            Status::Failed(message) => ("failed", Some(message)),
        };
        let program = env::args_os().next().unwrap_or_default();
        let program = Path::new(&program).file_stem().unwrap_or_default().to_string_lossy();
        let (history, layers) = (self.run.history, self.run.summary.rows());
        let parameters = layers.iter().map(|layer| layer.parameters).fold(0, usize::saturating_add);
        let facts = [
            (parameters, "parameter"),
            (history.epochs.len(), "epoch"),
            (history.skipped_updates, "skipped update"),
        ];
        let facts = facts.into_iter().filter(|(number, _)| *number > 0);
        let facts =
            String::from_iter(facts.map(|(own, noun)| format!(" · {}", counted(own, noun))));

        write!(out, "<header><div><h1>{}</h1>", Text(self.title()))?;
        write!(out, r#"<p class="note">{}{facts}</p></div>"#, Text(program))?;
        writeln!(out, r#"<p class="status {class}">{}</p></header>"#, self.status())?;
        if let Some(message) = message {
            writeln!(out, r#"<pre class="card failure">{}</pre>"#, Text(message))?;
        }
        write!(out, r#"<dl class="tiles">"#)?;
        for (name, value) in self.headline_figures() {
            write!(out, r#"<div class="card"><dt>{}</dt><dd>{value}</dd></div>"#, Text(name))?;
        }
        writeln!(out, "</dl>")
    }

    fn headline_figures(&self) -> Vec<(String, String)> {
        let (history, mut figures) = (self.run.history, Vec::new());
        let epoch = history.epochs.last();
        figures.extend(match (epoch, history.losses.last()) {
            (Some(epoch), _) => Some(("training loss".into(), number(epoch.training.loss()))),
            (None, last) => last.map(|&loss| ("last step's loss".into(), number(loss.into()))),
        });
        let validation = self.final_validation().or_else(|| epoch?.validation());
        let metrics = validation.into_iter().flat_map(Metrics::iter);
        figures.extend(metrics.map(|(name, mean)| (format!("validation {name}"), number(mean))));
        figures.extend(history.seconds_per_step().map(|seconds| {
            let (amount, unit) = if seconds < 1.0 { (seconds * 1e3, "ms") } else { (seconds, "s") };
            ("time for a step".into(), format!("{} {unit}", number(amount)))
        }));
        figures.extend(self.peaks().map(|(device, peak)| {
            (format!("peak of tensors on {device}"), Bytes(peak.total()).to_string())
        }));
        figures
    }
}

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(&self.opening())?;
        writeln!(out, r#"<meta name="generator" content="tealight {VERSION}">"#)?;
        writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(out, "<title>{} · tealight</title>", Text(self.title()))?;
        writeln!(out, "<style>\n{STYLE}</style></head><body><main>")?;
        self.write_header(out)?;
        self.write_curves(out)?;
        self.write_mistakes(out)?;
        self.write_worst_pictures(out)?;
        self.write_memory(out)?;
        self.write_ops(out)?;
        self.write_layers(out)?;
        write!(out, r#"<div class="pair">"#)?;
        self.write_plan(out)?;
        self.write_settings(out)?;
        write!(out, "</div></main>{FOOTER_START}{VERSION}{FOOTER_END}")
    }
}
