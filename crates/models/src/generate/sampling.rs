//! Choosing one token from a model's logits.

use tealight_core::{Error, ErrorKind, Result};

/// The likeliest tokens that are put in order before any others.
const FIRST_SORTED: usize = 64;

/// How a language model's next token is chosen. A [`Generator`](super::Generator) applies it.
///
/// As in `transformers`, the temperature is applied first, then top-k, then top-p.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: Option<usize>,
    top_p: Option<f64>,
    pub(super) seed: u64,
}

impl Sampling {
    /// Always the likeliest token. A tie goes to the lower id.
    pub fn greedy() -> Self {
        Self::temperature(0.0)
    }

    /// Draws from the softmax of the logits divided by `temperature`. Zero is greedy.
    pub fn temperature(temperature: f64) -> Self {
        Self { temperature, top_k: None, top_p: None, seed: 0 }
    }

    /// Draws among the `top_k` likeliest tokens only. Default: among all.
    pub fn top_k(self, top_k: impl Into<Option<usize>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// Draws among the fewest likeliest tokens whose probabilities add up to `top_p`, which is above
    /// 0 and at most 1. Default: among all.
    pub fn top_p(self, top_p: impl Into<Option<f64>>) -> Self {
        Self { top_p: top_p.into(), ..self }
    }

    /// Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(0.0..f64::INFINITY).contains(&self.temperature) {
            return Err(Error::setting("the temperature", self.temperature, "0 or more"));
        }
        if self.top_k == Some(0) {
            return Err(Error::setting("top-k", 0, "at least 1"));
        }
        match self.top_p.filter(|&top_p| !(top_p > 0.0 && top_p <= 1.0)) {
            Some(top_p) => Err(Error::setting("top-p", top_p, "above 0 and at most 1")),
            None => Ok(()),
        }
    }

    /// `draw` is uniform from 0 to 1. A token whose logit is minus infinity is never chosen.
    pub(super) fn choose(&self, logits: &[f32], draw: f64) -> Result<u32> {
        if logits.iter().any(|&logit| logit.is_nan() || logit == f32::INFINITY) {
            return Err(ErrorKind::NotFinite.error(
                "the model's logits are not numbers. If it runs in f16, a value has overflowed: use \
                 `--precision bf16` or `--precision f32`",
            ));
        }
        // Sort only the ids, in place: the ledger does not count this memory.
        let is_possible = |&id: &u32| logits[id as usize].is_finite();
        let possible = (0..logits.len() as u32).filter(is_possible);
        let order =
            |&a: &u32, &b: &u32| logits[b as usize].total_cmp(&logits[a as usize]).then(a.cmp(&b));
        let mut ranked = match self.temperature == 0.0 {
            true => Vec::from_iter(possible.min_by(order)),
            false => Vec::from_iter(possible),
        };
        if let Some(most) = self.top_k.filter(|&most| most < ranked.len()) {
            ranked.select_nth_unstable_by(most, order);
            ranked.truncate(most);
        }
        let likeliest = ranked.iter().copied().min_by(order).ok_or_else(|| {
            ErrorKind::NotFinite
                .error("no token can be chosen: each is suppressed, or its logit is minus infinity")
        })?;
        if ranked.len() == 1 {
            return Ok(likeliest);
        }

        let logit = |id: u32| f64::from(logits[id as usize]);
        let weight = |&id: &u32| ((logit(id) - logit(likeliest)) / self.temperature).exp();
        // The first rank at which the weights so far exceed, or reach, a share of their total.
        let place_of = |ids: &mut [u32], share: f64, has_passed: fn(f64) -> bool| {
            let (mut left, mut sorted) = (share * ids.iter().map(weight).sum::<f64>(), 0);
            (0..ids.len()).find(|&place| {
                // Few tokens hold most of the weight, and sorting all would outlast a small model.
                if place == sorted {
                    sorted = ids.len().min(FIRST_SORTED.max(8 * place));
                    ids[place..].select_nth_unstable_by(sorted - place - 1, order);
                    ids[place..sorted].sort_unstable_by(order);
                }
                left -= weight(&ids[place]);
                has_passed(left)
            })
        };
        if let Some(last) =
            self.top_p.and_then(|top_p| place_of(&mut ranked, top_p, |left| left <= 0.0))
        {
            ranked.truncate(last + 1);
        }
        let place = place_of(&mut ranked, draw, |left| left < 0.0);
        Ok(ranked[place.unwrap_or(0)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each id is chosen by 1,000 evenly spread draws.
    fn shares(sampling: Sampling) -> [u32; 4] {
        let logits = [0f32, 1.0, 3.0, 6.0].map(f32::ln);
        let mut counts = [0; 4];
        for draw in 0..1000 {
            counts[sampling.choose(&logits, (f64::from(draw) + 0.5) / 1000.0).unwrap() as usize] +=
                1;
        }
        counts
    }

    #[test]
    fn tokens_are_drawn_by_their_tempered_probability() {
        assert_eq!(shares(Sampling::greedy()), [0, 0, 0, 1000]);
        assert_eq!(shares(Sampling::temperature(1.0)), [0, 100, 300, 600]);
        assert_eq!(shares(Sampling::temperature(0.5).top_k(2)), [0, 0, 200, 800]);
    }

    #[test]
    fn draws_go_through_a_large_vocabulary_from_the_likeliest_token() {
        // Weights of 1 to 1,000 in a shuffled order, which add up to 500,500.
        let weight = |id: u32| id * 377 % 1000 + 1;
        let logits = Vec::from_iter((0..1000).map(|id| (weight(id) as f32).ln()));
        for wanted in [1000, 937, 936, 489, 488, 3] {
            let before = f64::from((wanted + 1..=1000).sum::<u32>());
            let draw = (before + f64::from(wanted) / 2.0) / 500_500.0;
            assert_eq!(weight(Sampling::temperature(1.0).choose(&logits, draw).unwrap()), wanted);
        }
    }
}
