//! The most confused classes.

use std::fmt::{self, Formatter};

use super::Page;
use super::html::{Table, count, section};

impl Page<'_> {
    pub(super) fn write_mistakes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let latest = || self.run.history.epochs.last()?.validation();
        let mistakes = self.final_validation().or_else(latest).map(|metrics| metrics.mistakes());
        let Some(mistakes @ [_, ..]) = mistakes else { return Ok(()) };
        let name =
            |id: u32| self.run.class_names.get(id as usize).cloned().unwrap_or(id.to_string());
        let headings = ["label", "answer", "examples", "share of the label"];
        let mut table = Table::new("The most confused classes", &headings, 2);
        for mistake in mistakes {
            let share = mistake.count as f64 / mistake.labels as f64;
            let figures = [count(mistake.count as usize), format!("{:.0}%", 100.0 * share)];
            table.rows.push([[mistake.label, mistake.answer].map(name), figures].concat());
            table.bars.push(share);
        }
        let note = "The commonest wrong answers on the validation data.";
        section(out, "Most confused classes", note, |out| write!(out, "{table}"))
    }
}
