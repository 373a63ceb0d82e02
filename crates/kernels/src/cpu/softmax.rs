//! Softmax cross-entropy, a tile of classes at a time.

use std::iter::zip;
use std::ops::{Add, Range};

use super::cast_buffer::{blocks, or_zeros};
use super::convert::{slice, slice_mut};
use super::isa::vectorized;
use super::lanes::fold_lanes;
use super::math::Math;
use super::parallel::for_rows;
use crate::{LogitTile, NONE, RUNNING_WIDTH, SoftmaxGradient, SoftmaxTile, SoftmaxTotals, View};

/// A row's running state, carried from tile to tile.
#[derive(Clone, Copy)]
struct Running {
    largest: f32,
    sum: f32,
    target_logit: f32,
    best_class: u32,
}

impl Running {
    const START: Self =
        Self { largest: f32::NEG_INFINITY, sum: 0.0, target_logit: 0.0, best_class: 0 };

    fn load([largest, sum, target_logit, best_class]: [f32; RUNNING_WIDTH]) -> Self {
        Self { largest, sum, target_logit, best_class: best_class.to_bits() }
    }

    fn store(self) -> [f32; RUNNING_WIDTH] {
        [self.largest, self.sum, self.target_logit, f32::from_bits(self.best_class)]
    }

    fn of_rows(view: View<'_>) -> impl Fn(usize) -> Self {
        let (rows, _) = slice(view).as_chunks();
        |row| Self::load(rows[row])
    }

    fn add_block(&mut self, logits: &[f32], bias: &[f32], first_class: u32) {
        let larger = |left: f32, right: f32| if right > left { right } else { left };
        let largest = vectorized!(
            fold_lanes!([logit in logits, bias in bias] logit + bias, f32::NEG_INFINITY, larger)
        );
        if largest > self.largest {
            // A search that does not stop early vectorises.
            let column = vectorized!({
                let mut best = u32::MAX;
                for (column, (logit, bias)) in zip(0..logits.len() as u32, zip(logits, bias)) {
                    best = best.min(if logit + bias == largest { column } else { u32::MAX });
                }
                best
            });
            self.sum *= Math::BASELINE.exp_nonpositive(self.largest - largest);
            (self.largest, self.best_class) = (largest, first_class + column);
        }
        // If all logits so far are minus infinity, subtracting the largest would give NaN.
        let shift = self.largest.max(f32::MIN);
        self.sum += vectorized!(|math| {
            fold_lanes!(
                [logit in logits, bias in bias] math.exp_nonpositive(logit + bias - shift), 0.0, f32::add
            )
        });
    }
}

/// The label's column, if the tile holds it.
fn column_of(label: u32, first_class: u32, classes: usize) -> Option<usize> {
    label.checked_sub(first_class).map(|column| column as usize).filter(|&column| column < classes)
}

fn weight_of(weights: Option<View<'_>>, row: usize) -> f32 {
    weights.map_or(1.0, |weights| slice(weights)[row])
}

pub(super) fn softmax_tile(SoftmaxTile { tile, mut running }: SoftmaxTile<'_>) {
    let LogitTile { classes, first_class, bias, smoothing, .. } = tile;
    let (logits, labels) = (slice::<f32>(tile.logits.view()), slice::<u32>(tile.labels));
    let split_off = |rows: &Range<usize>| running.take_front(rows.len() * RUNNING_WIDTH);
    for_rows(labels.len(), classes, split_off, |rows, running| {
        for (row, stored) in zip(rows, slice_mut(running).as_chunks_mut().0) {
            let mut running =
                if first_class == 0 { Running::START } else { Running::load(*stored) };
            let logits = &logits[row * classes..][..classes];
            if let Some(column) = column_of(labels[row], first_class, classes) {
                let logit = logits[column] + or_zeros(bias, column..column + 1)[0];
                running.target_logit += (1.0 - smoothing.from_label) * logit;
            }
            for columns in blocks(classes) {
                let first_class = first_class + columns.start as u32;
                let (logits, bias) = (&logits[columns.clone()], or_zeros(bias, columns));
                running.add_block(logits, bias, first_class);
                // Without smoothing, a logit of minus infinity must not make the loss NaN.
                if smoothing.per_class != 0.0 {
                    running.target_logit += smoothing.per_class
                        * vectorized!(
                            fold_lanes!([logit in logits, bias in bias] logit + bias, 0.0, f32::add)
                        );
                }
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
        let Running { largest, sum, target_logit, best_class } = running(row);
        loss += f64::from(weight_of(weights, row)) * f64::from(largest - target_logit + sum.ln());
        correct += usize::from(best_class == label);
    }
    slice_mut(totals).copy_from_slice(&[loss as f32, correct as f32]);
}

pub(super) fn softmax_gradient(args: SoftmaxGradient<'_>) {
    let SoftmaxGradient { tile, running, weights, scale } = args;
    let LogitTile { mut logits, classes, first_class, bias, labels, smoothing } = tile;
    let (running, labels) = (Running::of_rows(running), slice::<u32>(labels));
    let split_off = |rows: &Range<usize>| logits.take_front(rows.len() * classes);
    for_rows(labels.len(), classes, split_off, |rows, logits| {
        for (row, logits) in zip(rows, slice_mut::<f32>(logits).chunks_mut(classes)) {
            if labels[row] == NONE {
                logits.fill(0.0);
                continue;
            }
            let Running { largest, sum, .. } = running(row);
            let factor = weight_of(weights, row) * slice::<f32>(scale)[0];
            let (exp_scale, per_class) = (factor / sum, factor * smoothing.per_class);
            for columns in blocks(classes) {
                let addends = zip(&mut logits[columns.clone()], or_zeros(bias, columns));
                vectorized!(|math| for (logit, bias) in addends {
                    *logit = math.exp_nonpositive(*logit + bias - largest) * exp_scale - per_class;
                });
            }
            if let Some(column) = column_of(labels[row], first_class, classes) {
                logits[column] -= factor * (1.0 - smoothing.from_label);
            }
        }
    });
}
