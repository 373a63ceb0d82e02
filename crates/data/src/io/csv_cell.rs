//! A user's text as a cell of CSV.

/// Text as a cell of CSV: quoted if it must be, and with an apostrophe before it if a spreadsheet
/// would run it as a formula.
pub fn csv_cell(text: &str) -> String {
    let text = as_text(text);
    match text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}

/// Keeps a spreadsheet from running a user's text. A number such as `-1` is harmless.
pub(crate) fn as_text(cell: &str) -> String {
    const FORMULA_STARTS: [char; 10] = ['=', '+', '-', '@', '\t', '\r', '＝', '＋', '－', '＠'];
    let is_formula = cell.starts_with(FORMULA_STARTS) && !cell.parse().is_ok_and(f32::is_finite);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}
