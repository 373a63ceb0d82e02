//! Text, numbers and tables as HTML. Every text that comes from the user must go through [`Text`].

use std::fmt::{self, Display, Formatter, Write};

use indicatif::HumanCount;
use tealight_sys::Bytes;

pub(super) const EMPTY_CELL: &str = "–";

/// Escapes a value for use inside an element or a quoted attribute.
pub(super) struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(letter)),
            _ if letter.is_control() && letter != '\n' => out.write_char('\u{fffd}'),
            _ => out.write_char(letter),
        })
    }
}

/// Formats with four significant digits.
pub(super) fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-3..1e6 => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

pub(super) fn count(number: usize) -> String {
    HumanCount(number as u64).to_string()
}

/// Formats as `1 step` or `2,000 steps`.
pub(super) fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(super) fn size(bytes: usize) -> String {
    if bytes == 0 { EMPTY_CELL.into() } else { Bytes(bytes).to_string() }
}

pub(super) fn section(
    out: &mut Formatter<'_>,
    title: &str,
    note: &str,
    contents: impl FnOnce(&mut Formatter<'_>) -> fmt::Result,
) -> fmt::Result {
    writeln!(out, "<section><h2>{}</h2><p class=\"note\">{}</p>", Text(title), Text(note))?;
    contents(out)?;
    writeln!(out, "</section>")
}

pub(super) struct Table<'a> {
    pub name: &'a str,
    /// The headings first.
    pub rows: Vec<Vec<String>>,
    /// The columns from here on hold numbers.
    pub first_number: usize,
    /// For each row under the headings, the length from 0 to 1 of a bar in its last cell, or none.
    pub bars: Vec<f64>,
}

impl<'a> Table<'a> {
    pub fn new(name: &'a str, headings: &[&str], first_number: usize) -> Self {
        let rows = vec![Vec::from_iter(headings.iter().map(ToString::to_string))];
        Self { name, rows, first_number, bars: Vec::new() }
    }

    /// Writes the table inside a collapsed `<details>` element.
    pub fn write_collapsed(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "<details><summary>{}</summary>{self}</details>", Text(self.name))
    }
}

impl Display for Table<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let name = Text(self.name);
        write!(
            out,
            r#"<div class="card table" role="region" tabindex="0" aria-label="{name}"><table>"#
        )?;
        for (index, row) in self.rows.iter().enumerate() {
            out.write_str(if index == 0 { "<thead><tr>" } else { "<tr>" })?;
            let bar = index.checked_sub(1).and_then(|place| self.bars.get(place));
            for (column, cell) in row.iter().enumerate() {
                let (tag, scope) = match (index, column) {
                    (0, _) => ("th", r#" scope="col""#),
                    (_, 0) => ("th", r#" scope="row""#),
                    _ => ("td", ""),
                };
                let class = if column >= self.first_number { r#" class="n""# } else { "" };
                write!(out, "<{tag}{scope}{class}>{}", Text(cell))?;
                if let Some(bar) = bar.filter(|_| column + 1 == row.len()) {
                    let bar = format!(r#"<rect width="{:.1}%" height="100%"/>"#, 100.0 * bar);
                    write!(out, r#"<svg class="bar" aria-hidden="true">{bar}</svg>"#)?;
                }
                write!(out, "</{tag}>")?;
            }
            out.write_str(if index == 0 { "</tr></thead>\n" } else { "</tr>\n" })?;
        }
        writeln!(out, "</table></div>")
    }
}
