//! Scores over whole entities, which may reach across windows.

use super::guesses::guesses;
use crate::data::{Batch, TagSet, TaggedTexts, WordWindow, WordWindows};
use crate::models::EntityScores;
use crate::train::Metrics;
use crate::{Model, Pass, Result};

/// The most tokens in a pass, unless the trainer's plan allows fewer.
const MOST_TOKENS: usize = 2048;

/// `f1`, `precision`, `recall`, and `f1_TYPE` for each type that `texts` have. Call it inside an
/// inference pass.
pub(super) fn entity_metrics(
    model: &impl Model,
    texts: &TaggedTexts,
    windows: &WordWindows,
    tags: &TagSet,
) -> Result<Metrics> {
    let limit = Pass::current_token_limit().map_or(MOST_TOKENS, |limit| limit.min(MOST_TOKENS));
    let (mut scores, mut unread) = (EntityScores::default(), texts.texts().peekable());
    while unread.peek().is_some() {
        let (mut group, mut cut, mut words) = (Vec::new(), Vec::new(), 0);
        while let Some(text) = unread.next_if(|_| words < MOST_TOKENS).transpose()? {
            cut.extend(windows.cut(&text.words)?);
            words += text.words.len();
            group.push(text);
        }
        let mut labels = likeliest(model, &cut, limit)?.into_iter();
        for text in group {
            scores.add(&text.entities, &tags.entities(labels.by_ref().take(text.words.len())));
        }
    }
    // A type that was only guessed would come and go between epochs.
    let types = scores.by_type().filter(|(_, own)| own.support() > 0);
    let types = Vec::from_iter(types.map(|(name, own)| (format!("f1_{name}"), own.f1())));
    let all = [("f1", scores.f1()), ("precision", scores.precision()), ("recall", scores.recall())];
    let types = types.iter().map(|(name, f1)| (name.as_str(), *f1));
    Ok(Metrics::from_means(texts.len(), all.into_iter().chain(types)))
}

fn likeliest(model: &impl Model, mut windows: &[WordWindow], limit: usize) -> Result<Vec<usize>> {
    let mut labels = Vec::new();
    while !windows.is_empty() {
        let totals = windows.iter().scan(0, |total, window| {
            *total += window.ids().len();
            Some(*total)
        });
        let (own, rest) =
            windows.split_at(totals.take_while(|&total| total <= limit).count().max(1));
        let batch = Batch::from_examples(own.iter().map(WordWindow::example))?;
        let logits = model.run(&batch.input_tensors()?)?;
        labels.extend(guesses(own, &logits)?.into_iter().map(|(label, _)| label));
        windows = rest;
    }
    Ok(labels)
}
