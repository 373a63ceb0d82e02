//! The gradient norm, and the optimizers in one pass over the weights, state and gradient.

use std::iter::zip;
use std::ops::{Add, Range};

use super::cast_buffer::{ZEROS, blocks};
use super::convert::{slice, slice_mut};
use super::isa::vectorized;
use super::lanes::{LANES, fold_lanes};
use super::math::flush;
use super::parallel::{elements, for_each, for_rows, row_tasks, run};
use super::product::{Strips, check_len};
use super::rows::index_tasks;
use crate::{
    FactoredUpdate, GradientRows, PARTIAL_SUMS, Result, Rule, SumSquares, Update, Updates, View,
};

/// A slice of weights with their state. A state that the rule does not keep is empty.
struct Weights<'a> {
    rule: Rule,
    step_size: f32,
    decay: f32,
    gradient_scale: f32,
    values: [&'a mut [f32]; 3],
}

impl Weights<'_> {
    fn len(&self) -> usize {
        self.values[0].len()
    }

    fn take_front(&mut self, len: usize) -> Self {
        let values = self.values.each_mut().map(|all| all.split_off_mut(..len).unwrap_or_default());
        Self { values, ..*self }
    }

    fn part(&mut self, run: Range<usize>) -> Weights<'_> {
        let Self { rule, step_size, decay, gradient_scale, .. } = *self;
        let values = self.values.each_mut().map(|all| all.get_mut(run.clone()).unwrap_or_default());
        Weights { rule, step_size, decay, gradient_scale, values }
    }

    fn step(self, gradient: &[f32]) {
        let Self { rule, step_size, decay, gradient_scale, values: [weights, first, second] } =
            self;
        let pairs = zip(weights, gradient);
        // Each loop loads before it stores. Large buffers start at the same place in a page, and a
        // load waits for any earlier store to that place.
        let moved = move |weight: f32, direction: f32| weight * decay - step_size * direction;
        match rule {
            Rule::Plain => vectorized!(for (weight, gradient) in pairs {
                *weight = moved(*weight, gradient * gradient_scale);
            }),
            Rule::Momentum { momentum } => {
                vectorized!(for ((weight, gradient), first) in zip(pairs, first) {
                    let velocity = flush(momentum * *first + gradient * gradient_scale);
                    (*first, *weight) = (velocity, moved(*weight, velocity));
                })
            }
            Rule::RmsProp { rate, epsilon } => {
                vectorized!(for ((weight, gradient), first) in zip(pairs, first) {
                    let gradient = gradient * gradient_scale;
                    let square = *first + rate * (square(gradient) - *first);
                    let moved = moved(*weight, gradient / (square.sqrt() + epsilon));
                    (*first, *weight) = (flush(square), moved);
                })
            }
            Rule::Adam { first_rate, second_rate, root_scale, epsilon } => {
                vectorized!(for ((weight, gradient), (first, second)) in
                    zip(pairs, zip(first, second))
                {
                    let gradient = gradient * gradient_scale;
                    let mean = *first + first_rate * (gradient - *first);
                    let square = *second + second_rate * (square(gradient) - *second);
                    let moved = moved(*weight, mean / (square.sqrt() * root_scale + epsilon));
                    (*first, *second, *weight) = (flush(mean), flush(square), moved);
                });
            }
        }
    }

    fn step_without_gradient(mut self) {
        blocks(self.len()).for_each(|block| self.take_front(block.len()).step(&ZEROS));
    }
}

/// `x²`, or zero where that would be close to denormal.
#[inline(always)]
fn square(x: f32) -> f32 {
    let x = if x.abs() < 1e-17 { 0.0 } else { x };
    x * x
}

fn split(update: Update<'_>) -> (Weights<'_>, &[f32]) {
    let Update { rule, step_size, decay, gradient_scale, weights, first, second, .. } = update;
    let values = [Some(weights), first, second].map(|view| view.map(slice_mut).unwrap_or_default());
    (Weights { rule, step_size, decay, gradient_scale, values }, slice(update.gradient))
}

pub(super) fn update(Updates(mut updates): Updates<'_>) {
    for update in updates.extract_if(.., |update| update.rows.is_some()) {
        if let (Some(rows), (weights, gradient)) = (update.rows, split(update)) {
            update_rows(weights, gradient, rows);
        }
    }
    let cost = updates.iter().map(|update| update.gradient.len()).sum();
    let tasks = updates.into_iter().map(split).flat_map(|(mut weights, gradient)| {
        row_tasks(gradient.len(), 1)
            .map(move |task| (weights.take_front(task.len()), &gradient[task]))
    });
    for_each(cost, tasks, |(weights, gradient)| weights.step(gradient));
}

pub(super) fn factored_update(args: FactoredUpdate<'_>) -> Result<()> {
    let [left, right] = args.factors();
    check_len("factored_update", right, args.scratch.view())?;
    let (gradient, width) = (Strips::new(left, right, slice_mut(args.scratch)), args.width);
    let (arrays, (mut weights, _)) = (1 + args.update.rule.states(), split(args.update));
    let split_off = |rows: &Range<usize>| weights.take_front(rows.len() * width);
    for_rows(left.rows, width, split_off, |rows, mut weights| {
        let addresses = weights.values.each_ref().map(|values| values.as_ptr().addr());
        gradient.for_each_run(rows, &addresses[..arrays], |start, gradient| {
            weights.part(run(start, gradient.len())).step(gradient);
        });
    });
    Ok(())
}

fn update_rows(mut weights: Weights<'_>, gradient: &[f32], rows: GradientRows<'_>) {
    let GradientRows { indices, width, update_others } = rows;
    let (indices, rows) = (slice::<u32>(indices), weights.len() / width);
    let skip = |weights: Weights<'_>| {
        if update_others {
            weights.step_without_gradient();
        }
    };
    let work = |listed: Range<usize>, mut rows: Range<usize>, mut weights: Weights<'_>| {
        for place in listed {
            let row = indices[place] as usize;
            if rows.contains(&row) {
                skip(weights.take_front((row - rows.start) * width));
                weights.take_front(width).step(&gradient[run(place * width, width)]);
                rows.start = row + 1;
            }
        }
        skip(weights);
    };
    let mut split_off = |rows: &Range<usize>| weights.take_front(elements(rows, width).len());
    if update_others {
        let place = |row: usize| indices.partition_point(|&index| (index as usize) < row);
        for_rows(rows, width, split_off, |rows, weights| {
            work(place(rows.start)..place(rows.end), rows, weights);
        });
    } else {
        let tasks = index_tasks(indices, rows, width)
            .map(|(listed, rows)| (split_off(&rows), listed, rows));
        for_each(gradient.len(), tasks, |(weights, listed, rows)| work(listed, rows, weights));
    }
}

pub(super) fn sum_squares(SumSquares { tensors, out }: SumSquares<'_>) {
    /// Shorter parts would spend their time on claiming tasks and folding lanes.
    const MIN_PART: usize = 16 * 1024;
    let out = slice_mut::<f32>(out);
    out.fill(0.0);
    let parts = zip(tensors, out.chunks_mut(PARTIAL_SUMS)).flat_map(|(&tensor, out)| {
        let part_len = tensor.len().div_ceil(PARTIAL_SUMS).max(MIN_PART);
        zip(slice::<f32>(tensor).chunks(part_len.next_multiple_of(LANES)), out)
    });
    for_each(tensors.iter().map(View::len).sum(), parts, |(values, out)| {
        *out = vectorized!(fold_lanes!([x in values] f64::from(x) * f64::from(x), 0.0, f64::add))
            as f32;
    });
}
