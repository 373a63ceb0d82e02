//! The most confused classes, and the pictures with the worst answers.

use std::fmt::{self, Formatter};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Page;
use super::html::{Table, Text, count, section};
use crate::report::WrongPicture;

/// Of a longer path, only the end is shown.
const SHOWN_CHARACTERS: usize = 120;

impl Page<'_> {
    pub(super) fn write_mistakes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let latest = || self.run.history.epochs.last()?.validation();
        let mistakes = self.final_validation().or_else(latest).map(|metrics| metrics.mistakes());
        let Some(mistakes @ [_, ..]) = mistakes else { return Ok(()) };
        let name = |id| self.class_name(id);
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

    pub(super) fn write_worst_pictures(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.run.worst_pictures.is_empty() {
            return Ok(());
        }
        let note = "The validation pictures whose labels the model finds least likely, as it sees \
                    them. Some of these labels may be wrong.";
        section(out, "Worst mistakes", note, |out| {
            writeln!(out, r#"<ul class="pictures">"#)?;
            for WrongPicture { thumbnail, label, answer } in &self.run.worst_pictures {
                let [label, answer] = [label, answer].map(|&(class, probability)| {
                    Text(format!("{} ({:.0}%)", self.class_name(class), 100.0 * probability))
                });
                let hidden = thumbnail.name.chars().count().saturating_sub(SHOWN_CHARACTERS);
                let name = Text(String::from_iter(thumbnail.name.chars().skip(hidden)));
                let jpeg = STANDARD.encode(&thumbnail.jpeg);
                write!(
                    out,
                    r#"<li class="card"><img alt="{name}" src="data:image/jpeg;base64,{jpeg}">"#
                )?;
                write!(out, r#"<p>label: {label}</p><p class="failed">answer: {answer}</p>"#)?;
                writeln!(out, r#"<p class="note">{name}</p></li>"#)?;
            }
            writeln!(out, "</ul>")
        })
    }

    fn class_name(&self, id: u32) -> String {
        self.run.class_names.get(id as usize).cloned().unwrap_or(id.to_string())
    }
}
