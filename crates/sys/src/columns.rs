//! Tables as plain text.

use std::fmt;

/// Writes a line for each row. The columns from `first_number` on are aligned to the right.
pub fn write_columns(
    out: &mut impl fmt::Write,
    rows: &[impl AsRef<[String]>],
    first_number: usize,
) -> fmt::Result {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|cells| cells.as_ref().get(column));
        cells.map(|cell| cell.chars().count()).fold(0, usize::max)
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, |row| row.as_ref().len())).map(width));
    for cells in rows {
        let cells = cells.as_ref().iter().zip(&widths).enumerate();
        let padded = cells.map(|(column, (cell, width))| match column < first_number {
            true => format!("{cell:width$}"),
            false => format!("{cell:>width$}"),
        });
        writeln!(out, "{}", Vec::from_iter(padded).join("  "))?;
    }
    Ok(())
}
