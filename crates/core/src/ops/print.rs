//! A tensor's values as text, laid out and shortened as PyTorch does.
//!
//! Printing reads only what it shows, and leaves nothing on the tape, with the tracer or in a dry
//! run's costs, so it cannot change a plan or a result.

use std::fmt;
use std::ops::Range;

use crate::context::dry_run;
use crate::memory::array::Array;
use crate::{DType, Result, Tensor};

/// A larger tensor is shortened.
const MAX_ELEMENTS: usize = 1000;
/// The indices that are shown at each end of a shortened dimension.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
const PREFIX: &str = "tensor(";

/// The indices of a dimension that are shown.
fn shown(size: usize, is_shortened: bool) -> Vec<Range<usize>> {
    match is_shortened && size > 2 * EDGE {
        true => vec![0..EDGE, size - EDGE..size],
        false => Vec::from_iter(Some(0..size)),
    }
}

fn rows_of(array: &Array, rows: Range<usize>) -> Array {
    array.window(rows.start * array.row_len(), &[&[rows.len()], &array.shape()[1..]].concat())
}

/// Appends the values that are shown.
fn read(array: &Array, is_shortened: bool, values: &mut Vec<f64>) -> Result<()> {
    let shape = array.shape();
    if !is_shortened || shape.iter().all(|&size| size <= 2 * EDGE) {
        match array.dtype() {
            DType::U32 => values.extend(array.to_vec::<u32>()?.into_iter().map(f64::from)),
            _ => values.extend(array.to_floats()?.into_iter().map(f64::from)),
        }
        return Ok(());
    }
    let mut rows = shown(shape[0], true).into_iter().flatten();
    rows.try_for_each(|row| read(&array.window(row * array.row_len(), &shape[1..]), true, values))
}

/// Each value in one notation, and the width that they are padded to.
fn numerals(values: &[f64], is_float: bool, digits: usize) -> (Vec<String>, usize) {
    let is_ordinary = |value: f64| !is_float || (value.is_finite() && value != 0.0);
    let sizes = || values.iter().filter(|&&value| is_ordinary(value)).map(|value| value.abs());
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = most / least > 1000.0 || most > 1e8 || least < 1e-4;
    let are_whole = sizes().all(|size| size.fract() == 0.0);
    let numeral = |value: f64| {
        if !is_float || !value.is_finite() {
            value.to_string().to_lowercase()
        } else if is_scientific {
            let text = format!("{value:.digits$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            format!("{mantissa}e{:+03}", exponent.parse().unwrap_or(0))
        } else if are_whole {
            format!("{value:.0}.")
        } else {
            format!("{value:.digits$}")
        }
    };
    let widths = values.iter().filter(|&&value| is_ordinary(value)).map(|&own| numeral(own).len());
    (values.iter().copied().map(numeral).collect(), widths.max().unwrap_or(1))
}

struct Layout {
    numerals: std::vec::IntoIter<String>,
    width: usize,
    is_shortened: bool,
}

impl Layout {
    fn text(&mut self, shape: &[usize], indent: usize) -> String {
        let Some((&size, inner)) = shape.split_first() else {
            return format!("{:>1$}", self.numerals.next().unwrap_or_default(), self.width);
        };
        let mut items = Vec::new();
        for range in shown(size, self.is_shortened) {
            if range.start > 0 {
                items.push(if inner.is_empty() { " ..." } else { "..." }.to_owned());
            }
            items.extend(range.map(|_| self.text(inner, indent + 1)));
        }
        let on_line = if inner.is_empty() { (LINE_WIDTH - indent) / (self.width + 2) } else { 1 };
        let lines = Vec::from_iter(items.chunks(on_line.max(1)).map(|line| line.join(", ")));
        let gap = format!(",{}{}", "\n".repeat(inner.len().max(1)), " ".repeat(indent + 1));
        format!("[{}]", lines.join(&gap))
    }
}

impl Tensor {
    fn shown_values(&self, is_shortened: bool) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        if self.shape().len() < 2 {
            let whole = self.as_logits().map_or_else(|| self.load(), |own| own.preview(None))?;
            read(&whole, is_shortened, &mut values)?;
            return Ok(values);
        }
        for rows in shown(self.shape()[0], is_shortened) {
            let part = match (self.as_parameter(), self.as_logits()) {
                (Some(parameter), _) => parameter.load_rows(rows)?,
                (_, Some(logits)) => logits.preview(Some(rows))?,
                _ => rows_of(&self.load()?, rows),
            };
            read(&part, is_shortened, &mut values)?;
        }
        Ok(values)
    }

    /// `None` if there are no values to read, as in a dry run.
    fn values_as_text(&self, digits: usize) -> Option<String> {
        if self.element_count() == 0 {
            return Some("[]".into());
        }
        if dry_run::is_running() {
            return None;
        }
        let is_shortened = self.element_count() > MAX_ELEMENTS;
        let values = self.shown_values(is_shortened).ok()?;
        let (numerals, width) = numerals(&values, self.dtype().is_float(), digits);
        let mut layout = Layout { numerals: numerals.into_iter(), width, is_shortened };
        Some(layout.text(self.shape(), PREFIX.len()))
    }

    fn print(&self, formatter: &mut fmt::Formatter<'_>, is_complete: bool) -> fmt::Result {
        let values = self.values_as_text(formatter.precision().unwrap_or(4));
        write!(formatter, "{PREFIX}{}", values.as_deref().unwrap_or("..."))?;
        let (shape, dtype, device) = (self.shape(), self.dtype(), self.device());
        if is_complete || values.is_none() || (shape.len() > 1 && shape.contains(&0)) {
            write!(formatter, ", shape={shape:?}")?;
        }
        if is_complete || matches!(dtype, DType::F16 | DType::BF16) {
            write!(formatter, ", dtype={dtype}")?;
        }
        if is_complete || !device.is_cpu() {
            write!(formatter, ", device={device}")?;
        }
        formatter.write_str(")")
    }
}

/// The values, with four decimals unless the format gives a precision. Above 1,000 elements only
/// the ends of each dimension are shown. A dry run has no values, and shows `...`.
impl fmt::Display for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.print(formatter, false)
    }
}

/// As `Display`, with the shape, type and device.
impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.print(formatter, true)
    }
}
