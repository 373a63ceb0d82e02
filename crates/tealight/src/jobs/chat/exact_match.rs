//! The share of greedy answers that equal the expected ones.

use std::iter::zip;

use tealight_sys::warn;

use crate::data::{ChatFormat, Reference};
use crate::models::{Decoder, Generator, Sampling};
use crate::train::Metrics;
use crate::{ErrorKind, Result};

/// From 0 to 100. Call it inside an inference pass.
pub(super) fn exact_match(
    model: &Decoder,
    format: &ChatFormat,
    references: &[Reference],
) -> Result<Metrics> {
    // An answer that has not ended within the expected one's tokens is wrong, however it would go on.
    let limits = references.iter().map(|reference| reference.answer_tokens);
    let generator = Generator::new(Sampling::greedy(), limits.clone().max().unwrap_or(0));
    let generator = generator.limits(limits).stop_ids(format.stop_ids()?);
    let prompts = Vec::from_iter(references.iter().map(|reference| &reference.prompt[..]));
    let answers = match model.generate(&generator, &prompts) {
        // The plan is for training, and a score is not worth the end of a run.
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            warn(format_args!("exact match is left out: {error}"));
            return Ok(Metrics::default());
        }
        answers => answers?,
    };
    let mut right = 0;
    for (ids, reference) in zip(answers, references) {
        let has_ended = ids.len() < reference.answer_tokens;
        right +=
            u32::from(has_ended && reference.is_exact_match(&format.tokenizer().decode(&ids)?));
    }
    let share = f64::from(right) / references.len() as f64;
    Ok(Metrics::from_means(references.len(), [("exact_match", 100.0 * share)]))
}
