//! Scores answer spans from one window's logits: a start logit and an end logit for each token.

use std::ops::Range;

pub(super) struct Span {
    pub first: usize,
    pub last: usize,
    pub score: f32,
}

/// The best span of at most `max_tokens` within `context`. Ties go to the earliest.
pub(super) fn best_span(
    logits: &[[f32; 2]],
    context: Range<usize>,
    max_tokens: usize,
) -> Option<Span> {
    let spans = context.clone().flat_map(|first| {
        let span =
            move |last: usize| Span { first, last, score: logits[first][0] + logits[last][1] };
        (first..context.end).take(max_tokens).map(span)
    });
    spans.reduce(|best, next| if next.score > best.score { next } else { best })
}

/// The mean of the two cross-entropies, as in training.
pub(super) fn loss(logits: &[[f32; 2]], labels: [usize; 2]) -> f64 {
    let cross_entropy = |end: usize| {
        let logits = || logits.iter().map(|pair| f64::from(pair[end]));
        let largest = logits().fold(f64::NEG_INFINITY, f64::max);
        largest + logits().map(|logit| (logit - largest).exp()).sum::<f64>().ln()
    };
    (0..2).map(|end| cross_entropy(end) - f64::from(logits[labels[end]][end])).sum::<f64>() / 2.0
}
