//! Finds tokens whose rows of the embedding were never trained.
//!
//! Such a row is next to zero, or it is a near copy of another: the rows of tokens that never occur
//! all get the same gradient from a tied head. Only the embedding is judged, because in a head of
//! its own the row of a token that is read but never predicted looks the same.

use std::iter::zip;

use tealight_core::{Error, Result};

use super::tensors::Stored;

/// Reserved tokens lie beside one another, and at either end of the vocabulary.
const NEIGHBOURS: usize = 32;
const END_ROWS: usize = 128;
/// The usual distance is the median over this many evenly spread rows.
const SAMPLED_ROWS: usize = 32;
/// A share of the usual distance.
const ZERO: f32 = 1e-3;
/// A share of the usual distance, or of the row's length if that is less. The chat tokens of
/// SmolLM2-135M are at 0.02 from another row, and those of SmolLM2-135M-Instruct at 0.13.
const NEAR: f32 = 0.06;

pub(super) fn is_untrained(table: &Stored<'_>, [rows, width]: [usize; 2], id: u32) -> Result<bool> {
    let id = id as usize;
    if id >= rows {
        let expected = format!("below {rows}, the number of rows in the model's embedding");
        return Err(Error::setting("a token's id", id, expected));
    }
    let (mut own, mut other) = (vec![0.0; width], vec![0.0; width]);
    table.file.read_range(&table.name, id * width, &mut own)?;
    let length = distance(&own, &other);
    let mut distances_to = |others: &mut dyn Iterator<Item = usize>| {
        let to_row = |row| {
            table.file.read_range(&table.name, row * width, &mut other)?;
            Ok(distance(&own, &other))
        };
        let others = others.filter(|&row| row != id && row < rows);
        let mut distances = others.map(to_row).collect::<Result<Vec<_>>>()?;
        distances.sort_by(f32::total_cmp);
        Ok::<_, Error>(distances)
    };
    let sampled = distances_to(&mut (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS)))?;
    let beside = id.saturating_sub(NEIGHBOURS)..=id + NEIGHBOURS;
    let likely =
        distances_to(&mut beside.chain(0..END_ROWS).chain(rows.saturating_sub(END_ROWS)..rows))?;
    let usual = sampled.get(sampled.len() / 2).copied().unwrap_or(0.0);
    let has_copy = likely.first().is_some_and(|&nearest| nearest <= NEAR * usual.min(length));
    Ok(has_copy || length <= ZERO * usual)
}

fn distance(one: &[f32], other: &[f32]) -> f32 {
    zip(one, other).map(|(one, other)| (one - other).powi(2)).sum::<f32>().sqrt()
}
