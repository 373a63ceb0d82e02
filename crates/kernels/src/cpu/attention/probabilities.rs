//! The softmax of one query's scores with its dropout, and their derivative.

use std::iter::zip;
use std::ops::{Add, Range};

use crate::cpu::isa::vectorized;
use crate::cpu::math::{Math, add_to, flush};
use crate::random_bits;

/// Rows of scores are a multiple of this long.
pub(super) const LANES: usize = 16;

pub(super) struct Query<'a> {
    /// The part of its row of scores that the query sees.
    pub visible: Range<usize>,
    pub score_scale: f32,
    /// One for each visible score.
    pub bias: Option<&'a [f32]>,
    pub dropout: Option<QueryDropout>,
}

/// The dropout mask of one query in one head.
#[derive(Clone, Copy)]
pub(super) struct QueryDropout {
    pub key: [u32; 2],
    /// The random counter of the row's first score.
    pub first_counter: u32,
    pub heads: u32,
    pub threshold: u32,
    pub scale: f32,
}

impl QueryDropout {
    #[inline(always)]
    fn keeps(self, position: usize) -> bool {
        let counter = (position as u32).wrapping_mul(self.heads).wrapping_add(self.first_counter);
        random_bits(self.key, counter) >= self.threshold
    }
}

/// Rows are too short for `fold_lanes`, whose scalar remainder loop would do much of the work.
#[inline(always)]
fn fold(row: &[f32], start: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    for vector in row.as_chunks::<LANES>().0 {
        lanes = std::array::from_fn(|lane| merge(lanes[lane], vector[lane]));
    }
    merge_lanes(lanes, merge)
}

#[inline(always)]
pub(super) fn merge_lanes(lanes: [f32; LANES], merge: impl Fn(f32, f32) -> f32) -> f32 {
    // Otherwise the compiler arranges the vector lanes to suit the scalar code below.
    let lanes = std::hint::black_box(lanes);
    let halves: [f32; 8] = std::array::from_fn(|lane| merge(lanes[lane], lanes[lane + 8]));
    let [a, b, c, d] = std::array::from_fn(|lane| merge(halves[lane], halves[lane + 4]));
    merge(merge(a, c), merge(b, d))
}

impl Query<'_> {
    /// The scale that the softmax applies. With a bias, the scores are scaled before it is added.
    #[inline(always)]
    fn softmax_scale(&self) -> f32 {
        if self.bias.is_some() { 1.0 } else { self.score_scale }
    }

    /// Replaces scores by unnormalised probabilities, and returns the factor that normalises them.
    #[inline(always)]
    fn exponentiate(&self, math: Math, scores: &mut [f32]) -> f32 {
        if self.visible.is_empty() {
            scores.fill(0.0);
            return 0.0;
        }
        scores[..self.visible.start].fill(f32::NEG_INFINITY);
        scores[self.visible.end..].fill(f32::NEG_INFINITY);
        for (score, bias) in zip(&mut scores[self.visible.start..], self.bias.unwrap_or_default()) {
            *score = *score * self.score_scale + bias;
        }
        let largest = fold(scores, f32::NEG_INFINITY, |x, y| if y > x { y } else { x });
        let is_all_hidden = |scores: &[f32]| scores.iter().all(|&score| score == f32::NEG_INFINITY);
        if self.bias.is_some() && largest == f32::NEG_INFINITY && is_all_hidden(scores) {
            scores.fill(0.0);
            return 0.0;
        }
        let scale = self.softmax_scale();
        for score in &mut *scores {
            *score = math.exp_nonpositive((*score - largest) * scale);
        }
        fold(scores, 0.0, f32::add).recip()
    }

    /// Replaces scores by the weights of the values: the probabilities after dropout.
    pub fn turn_into_weights(&self, scores: &mut [f32]) {
        vectorized!(|math| {
            let inverse_sum = self.exponentiate(math, scores);
            let Some(dropout) = self.dropout else {
                return scores.iter_mut().for_each(|score| *score *= inverse_sum);
            };
            for (position, score) in scores.iter_mut().enumerate() {
                *score *= if dropout.keeps(position) { inverse_sum * dropout.scale } else { 0.0 };
            }
        });
    }

    /// Like `turn_into_weights`, and replaces the weights' gradients by the scores' gradients.
    /// `bias_gradient` is added to, for each visible score.
    pub fn differentiate(
        &self,
        scores: &mut [f32],
        gradients: &mut [f32],
        bias_gradient: Option<&mut [f32]>,
    ) {
        self.differentiate_softmax(scores, gradients);
        if self.bias.is_some() {
            let (visible, scale) = (&mut gradients[self.visible.clone()], self.score_scale);
            if let Some(sums) = bias_gradient {
                add_to(sums, visible);
            }
            vectorized!(visible.iter_mut().for_each(|gradient| *gradient *= scale));
        }
    }

    fn differentiate_softmax(&self, scores: &mut [f32], gradients: &mut [f32]) {
        let softmax_scale = self.softmax_scale();
        vectorized!(|math| {
            let inverse_sum = self.exponentiate(math, scores);
            let scale = self.dropout.map_or(1.0, |dropout| dropout.scale);
            // A dropped probability is marked by its sign, which saves drawing its bit again.
            let weight = |marked: f32| if marked < 0.0 { 0.0 } else { marked * scale };
            if let Some(dropout) = self.dropout {
                for (position, score) in scores.iter_mut().enumerate() {
                    *score = if dropout.keeps(position) { *score } else { -*score };
                }
            }
            for (score, gradient) in zip(&mut *scores, &mut *gradients) {
                *score *= inverse_sum;
                *gradient *= weight(*score);
            }
            let weighted_sum = fold(gradients, 0.0, f32::add);
            for (score, gradient) in zip(scores, gradients) {
                *gradient = flush((*gradient - score.abs() * weighted_sum) * softmax_scale);
                *score = weight(*score);
            }
        });
    }
}
