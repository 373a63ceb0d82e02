//! Extractive question answering: decodes a model's logits into answers.

use std::ops::Range;

use tealight_core::{Error, ErrorKind, Pass, Result};
use tealight_data::{Batch, Question, SlidingWindows, Squad, Window};
use tealight_nn::Model;

use crate::SquadScores;

/// As in the script that BERT was published with.
const MAX_ANSWER_TOKENS: usize = 30;
/// Questions are read ahead until their windows fill this many batches.
const BATCHES_AHEAD: usize = 4;

/// Answers questions with a model that gives `[tokens, 2]`, as
/// [`BertForQuestionAnswering`](crate::BertForQuestionAnswering) does. Call it in an inference pass.
///
/// The answer is the span whose first and last token have the highest sum of logits, over all the
/// windows of the context.
#[derive(Clone, Debug)]
#[must_use]
pub struct Answerer {
    windows: SlidingWindows,
    max_answer_tokens: usize,
    no_answer_threshold: Option<f32>,
    batch_size: usize,
}

/// What an [`Answerer`] has found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// A piece of the original context; empty for no answer.
    pub text: String,
    /// The answer's byte range in the context.
    pub bytes: Range<usize>,
    /// The sum of the two logits of the best span.
    pub score: f32,
    /// The lowest such sum for `[CLS]` in any window. `[CLS]` stands for no answer.
    pub no_answer_score: f32,
}

impl Answerer {
    /// An answerer that cuts contexts into these windows.
    pub fn new(windows: &SlidingWindows) -> Self {
        Self {
            windows: windows.clone(),
            max_answer_tokens: windows.saved_answer_limit().unwrap_or(MAX_ANSWER_TOKENS),
            no_answer_threshold: None,
            batch_size: 16,
        }
    }

    /// The most tokens in an answer. Default: the limit that was saved with the
    /// [`Pretrained`](crate::Pretrained) that made the windows, or else 30.
    pub fn max_answer_tokens(self, max_answer_tokens: usize) -> Self {
        Self { max_answer_tokens, ..self }
    }

    /// The larger of the current limit and the tokens of the longest answer in `training`. Pass it
    /// to [`max_answer_tokens`](Self::max_answer_tokens), and save it [with the
    /// model](crate::BertConfig::with_max_answer_tokens).
    pub fn max_answer_tokens_for(&self, training: &Squad) -> Result<usize> {
        Ok(self.windows.longest_answer(training, self.max_answer_tokens)?)
    }

    /// Gives no answer where the no-answer score is more than this above the best span's.
    /// Default: always an answer, but 0 in [`evaluate`](Self::evaluate) on SQuAD 2.0.
    pub fn no_answer_threshold(self, threshold: impl Into<Option<f32>>) -> Self {
        Self { no_answer_threshold: threshold.into(), ..self }
    }

    /// The most windows in one pass, which affects only memory and time. A trainer's plan may allow
    /// fewer. Default: 16.
    pub fn batch_size(self, windows: usize) -> Self {
        Self { batch_size: windows, ..self }
    }

    /// Answers one question.
    pub fn answer(&self, model: &impl Model, question: &str, context: &str) -> Result<Answer> {
        let windows = self.windows.cut(question, context)?;
        let logits = self.logits(model, &Vec::from_iter(&windows))?;
        Ok(self.choose(context, &windows, &logits, self.no_answer_threshold))
    }

    /// Chooses the answer from logits that you have computed: two for each token of each of the
    /// question's windows.
    pub fn decode(
        &self,
        context: &str,
        windows: &[Window],
        logits: &[Vec<[f32; 2]>],
    ) -> Result<Answer> {
        self.check()?;
        let is_whole = |(window, own): (&Window, &Vec<_>)| window.context().end <= own.len();
        if windows.len() != logits.len() || !windows.iter().zip(logits).all(is_whole) {
            return Err(Error::shape("Answerer", "takes logits for each token of each window"));
        }
        logits.iter().try_for_each(|own| expect_finite(own.as_flattened()))?;
        Ok(self.choose(context, windows, logits, self.no_answer_threshold))
    }

    /// Calls `receive` with each question and its answer, in order, in bounded memory.
    pub fn answer_each(
        &self,
        model: &impl Model,
        squad: &Squad,
        mut receive: impl FnMut(&Question, Answer) -> Result<()>,
    ) -> Result<()> {
        self.answer_with_losses(model, squad, |question, answer, _| receive(question, answer))
    }

    /// Answers every question, and scores the answers as SQuAD's official script does.
    pub fn evaluate(&self, model: &impl Model, squad: &Squad) -> Result<SquadScores> {
        let mut scores = SquadScores::default();
        self.answer_with_losses(model, squad, |question, answer, losses| {
            scores.add(question, &answer.text, losses);
            Ok(())
        })?;
        Ok(scores)
    }

    /// `receive` is also given the loss of each of the question's windows.
    fn answer_with_losses(
        &self,
        model: &impl Model,
        squad: &Squad,
        mut receive: impl FnMut(&Question, Answer, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let threshold = self.no_answer_threshold.or(squad.has_unanswerable().then_some(0.0));
        let mut questions = self.windows.cut_all(squad);
        loop {
            let (mut group, mut windows) = (Vec::new(), 0);
            for question in questions.by_ref().take(self.batch_size.max(1)) {
                let (question, own) = question?;
                windows += own.len();
                group.push((question, own));
                if windows / BATCHES_AHEAD >= self.batch_size {
                    break;
                }
            }
            if group.is_empty() {
                return Ok(());
            }
            let logits =
                self.logits(model, &Vec::from_iter(group.iter().flat_map(|(_, own)| own)))?;
            let mut rest = logits.as_slice();
            for (question, windows) in &group {
                let own;
                (own, rest) = rest.split_at(windows.len());
                let losses =
                    windows.iter().zip(own).map(|(window, own)| loss(own, window.labels()));
                let answer = self.choose(question.context(), windows, own, threshold);
                receive(question, answer, &Vec::from_iter(losses))?;
            }
        }
    }

    /// For each window, the two logits of each token.
    fn logits(&self, model: &impl Model, windows: &[&Window]) -> Result<Vec<Vec<[f32; 2]>>> {
        self.check()?;
        let mut all = Vec::with_capacity(windows.len());
        let mut examples = windows.iter().map(|window| window.example()).peekable();
        while let Some(first) = examples.next() {
            let mut room =
                Pass::current_token_limit().unwrap_or(usize::MAX).checked_sub(first.tokens());
            let fitting = std::iter::from_fn(|| {
                examples.next_if(|next| {
                    room = room.and_then(|room| room.checked_sub(next.tokens()));
                    room.is_some()
                })
            });
            let batch =
                Batch::from_examples([first].into_iter().chain(fitting).take(self.batch_size))?;
            let (output, tokens) = (model.run(&batch.input_tensors()?)?, batch.tokens());
            if output.shape() != [tokens, 2] {
                let problem =
                    format!("takes logits [{tokens}, 2], but was given {:?}", output.shape());
                return Err(Error::shape("Answerer", problem));
            }
            let logits = output.to_vec()?;
            expect_finite(&logits)?;
            let mut logits = logits.as_chunks().0.iter().copied();
            all.extend(batch.lengths().map(|length| logits.by_ref().take(length).collect()));
        }
        Ok(all)
    }

    fn choose(
        &self,
        context: &str,
        windows: &[Window],
        logits: &[Vec<[f32; 2]>],
        threshold: Option<f32>,
    ) -> Answer {
        let spans = windows.iter().zip(logits).filter_map(|(window, logits)| {
            let (first, last, score) = best_span(logits, window.context(), self.max_answer_tokens)?;
            Some((window.bytes(first, last)?, score))
        });
        let best = spans.reduce(|best, next| if next.1 > best.1 { next } else { best });
        let (mut bytes, score) = best.unwrap_or((0..0, f32::NEG_INFINITY));
        let no_answer_score =
            logits.iter().map(|logits| logits[0][0] + logits[0][1]).fold(f32::INFINITY, f32::min);
        if threshold.is_some_and(|threshold| no_answer_score - score > threshold) {
            bytes = 0..0;
        }
        // Some tokenizers' offsets take in the space before a word.
        let whole = context.get(bytes.clone()).unwrap_or_default();
        let (text, start) = (whole.trim(), bytes.start + whole.len() - whole.trim_start().len());
        let bytes = start..start + text.len();
        Answer { text: text.into(), bytes, score, no_answer_score }
    }

    /// Checks the options. Answering checks them too.
    pub fn check(&self) -> Result<()> {
        match self {
            Self { batch_size: 0, .. } => Err(Error::setting("the batch size", 0, "at least 1")),
            Self { max_answer_tokens: 0, .. } => {
                Err(Error::setting("the longest answer", 0, "at least 1 token"))
            }
            Self { no_answer_threshold: Some(threshold), .. } if threshold.is_nan() => {
                Err(Error::setting("the no-answer threshold", threshold, "a number"))
            }
            _ => Ok(()),
        }
    }
}

fn expect_finite(logits: &[f32]) -> Result<()> {
    match logits.iter().all(|logit| logit.is_finite()) {
        true => Ok(()),
        false => Err(ErrorKind::NotFinite.error(
            "the model's logits are NaN or infinite. Use --precision f32, or sound weights",
        )),
    }
}

/// The first token, the last token and the score of the best span of at most `max_tokens` within
/// `context`. Ties go to the earliest.
fn best_span(
    logits: &[[f32; 2]],
    context: Range<usize>,
    max_tokens: usize,
) -> Option<(usize, usize, f32)> {
    let spans = context.clone().flat_map(|first| {
        let span = move |last: usize| (first, last, logits[first][0] + logits[last][1]);
        (first..context.end).take(max_tokens).map(span)
    });
    spans.reduce(|best, next| if next.2 > best.2 { next } else { best })
}

/// The mean of the two cross-entropies, as in training.
fn loss(logits: &[[f32; 2]], labels: [usize; 2]) -> f64 {
    let cross_entropy = |end: usize| {
        let logits = || logits.iter().map(|pair| f64::from(pair[end]));
        let largest = logits().fold(f64::NEG_INFINITY, f64::max);
        largest + logits().map(|logit| (logit - largest).exp()).sum::<f64>().ln()
    };
    (0..2).map(|end| cross_entropy(end) - f64::from(logits[labels[end]][end])).sum::<f64>() / 2.0
}
