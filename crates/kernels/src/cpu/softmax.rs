//! Softmax cross-entropy, a tile of classes at a time.

use std::iter::zip;

use super::{
    convert::{slice, slice_mut},
    isa::vectorized,
    math::{exp, flush},
    parallel::for_rows,
    stage::{Stage, blocks, or_zeros},
};
use crate::{NONE, RUNNING_WIDTH, SoftmaxGradient, SoftmaxTile, SoftmaxTotals, Tile, View};

/// Partial results kept side by side, so that a fold vectorises.
const LANES: usize = 16;

/// What a row carries from tile to tile.
#[derive(Clone, Copy)]
struct Running {
    largest: f32,
    sum: f32,
    label_logit: f32,
    best_class: u32,
}

impl Running {
    /// A label that no tile holds keeps this logit, and so gives a loss of NaN.
    const START: Self =
        Self { largest: f32::NEG_INFINITY, sum: 0.0, label_logit: f32::NAN, best_class: 0 };

    fn load([largest, sum, label_logit, best_class]: [f32; RUNNING_WIDTH]) -> Self {
        Self { largest, sum, label_logit, best_class: best_class.to_bits() }
    }

    fn store(self) -> [f32; RUNNING_WIDTH] {
        [self.largest, self.sum, self.label_logit, f32::from_bits(self.best_class)]
    }

    fn of_rows(view: View<'_>) -> impl Fn(usize) -> Self {
        let (rows, _) = slice(view).as_chunks();
        |row| Self::load(rows[row])
    }

    /// Folds in a block of logits, which it uses as scratch space.
    fn absorb(&mut self, logits: &mut [f32], first_class: u32) {
        let larger = |left: f32, right: f32| if right > left { right } else { left };
        let largest = fold(logits, f32::NEG_INFINITY, larger);
        if largest > self.largest {
            let column = logits.iter().take_while(|&&logit| logit != largest).count();
            self.sum *= exp(self.largest - largest);
            (self.largest, self.best_class) = (largest, first_class + column as u32);
        }
        // While no class so far can occur, subtracting the largest logit would give NaN.
        let shift = self.largest.max(f32::MIN);
        let terms = &mut *logits;
        vectorized!(for term in terms {
            *term = exp(*term - shift);
        });
        self.sum += fold(logits, 0.0, |left, right| left + right);
    }
}

#[inline(always)]
fn fold(values: &[f32], start: f32, fold: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    vectorized!({
        let (chunks, rest) = values.as_chunks::<LANES>();
        let mut lanes = [start; LANES];
        for chunk in chunks {
            zip(&mut lanes, chunk).for_each(|(lane, &value)| *lane = fold(*lane, value));
        }
        lanes.iter().chain(rest).copied().fold(start, fold)
    })
}

/// The label's column, if the tile holds it.
fn column_of(label: u32, first_class: u32, classes: usize) -> Option<usize> {
    label.checked_sub(first_class).map(|column| column as usize).filter(|&column| column < classes)
}

fn weight_of(weights: Option<View<'_>>, row: usize) -> f32 {
    weights.map_or(1.0, |weights| slice(weights)[row])
}

pub(super) fn softmax_tile(SoftmaxTile { tile, mut running }: SoftmaxTile<'_>) {
    let Tile { classes, first_class, bias, .. } = tile;
    let (logits, labels) = (slice::<f32>(tile.logits.view()), slice::<u32>(tile.labels));
    let cut = |rows: &std::ops::Range<usize>| running.take_front(rows.len() * RUNNING_WIDTH);
    for_rows(labels.len(), classes, cut, |rows, running| {
        let mut stage = Stage::new();
        for (row, stored) in zip(rows, slice_mut(running).as_chunks_mut().0) {
            let mut running =
                if first_class == 0 { Running::START } else { Running::load(*stored) };
            let logits = &logits[row * classes..][..classes];
            if let Some(column) = column_of(labels[row], first_class, classes) {
                running.label_logit = logits[column] + or_zeros(bias, column..column + 1)[0];
            }
            for columns in blocks(classes) {
                let biased = stage.room(columns.len());
                let addends = zip(&logits[columns.clone()], or_zeros(bias, columns.clone()));
                let sums = zip(&mut *biased, addends);
                vectorized!(for (sum, (logit, bias)) in sums {
                    *sum = logit + bias;
                });
                running.absorb(biased, first_class + columns.start as u32);
            }
            *stored = running.store();
        }
    });
}

pub(super) fn softmax_totals(
    SoftmaxTotals { running, labels, weights, totals }: SoftmaxTotals<'_>,
) {
    let running = Running::of_rows(running);
    let (mut loss, mut correct) = (0.0, 0usize);
    for (row, &label) in
        slice::<u32>(labels).iter().enumerate().filter(|(_, label)| **label != NONE)
    {
        let Running { largest, sum, label_logit, best_class } = running(row);
        loss += f64::from(weight_of(weights, row)) * f64::from(largest - label_logit + sum.ln());
        correct += usize::from(best_class == label);
    }
    slice_mut(totals).copy_from_slice(&[loss as f32, correct as f32]);
}

pub(super) fn softmax_gradient(args: SoftmaxGradient<'_>) {
    let SoftmaxGradient { tile, running, weights, scale } = args;
    let Tile { mut logits, classes, first_class, bias, labels } = tile;
    let (running, labels) = (Running::of_rows(running), slice::<u32>(labels));
    let cut = |rows: &std::ops::Range<usize>| logits.take_front(rows.len() * classes);
    for_rows(labels.len(), classes, cut, |rows, logits| {
        for (row, logits) in zip(rows, slice_mut::<f32>(logits).chunks_mut(classes)) {
            if labels[row] == NONE {
                logits.fill(0.0);
                continue;
            }
            let Running { largest, sum, .. } = running(row);
            let factor = weight_of(weights, row) * slice::<f32>(scale)[0];
            let share = factor / sum;
            for columns in blocks(classes) {
                let addends = zip(&mut logits[columns.clone()], or_zeros(bias, columns));
                vectorized!(for (logit, bias) in addends {
                    *logit = flush(exp(*logit + bias - largest)) * share;
                });
            }
            if let Some(column) = column_of(labels[row], first_class, classes) {
                logits[column] -= factor;
            }
        }
    });
}
