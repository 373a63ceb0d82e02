//! The options that every encoder's job has.

use crate::data::{Files, HoldOut};
use crate::jobs::record::Tuning;
use crate::jobs::run::RunOptions;
use crate::train::Checkpoints;

/// The options of an [`EncoderTraining`](super::EncoderTraining). `O` holds those of its job. If the
/// run is resumed, its settings take the place of the defaults, and it refuses others.
#[derive(Clone, Debug)]
#[must_use]
pub struct EncoderTrainingBuilder<O> {
    pub(in crate::jobs) own: O,
    pub(in crate::jobs) held_out: HoldOut,
    pub(in crate::jobs) validation_files: Option<Files>,
    pub(in crate::jobs) skip_bad_rows: bool,
    pub(in crate::jobs) only_scores: bool,
    pub(in crate::jobs) run: RunOptions,
    pub(in crate::jobs) dropout: Option<f32>,
}

impl<O> EncoderTrainingBuilder<O> {
    pub(in crate::jobs) fn new(own: O) -> Self {
        Self {
            own,
            held_out: usual_hold_out(),
            validation_files: None,
            skip_bad_rows: false,
            only_scores: false,
            run: RunOptions::default(),
            dropout: None,
        }
    }

    /// Whether the user has said what to validate on.
    pub(in crate::jobs) fn has_own_validation(&self) -> bool {
        self.validation_files.is_some() || self.held_out != usual_hold_out()
    }

    /// The run's folder: a path, or [`Checkpoints`], which can resume. Default: nothing is saved.
    pub fn checkpoints(mut self, checkpoints: impl Into<Checkpoints>) -> Self {
        self.run.checkpoints = Some(checkpoints.into());
        self
    }

    /// LoRA adapts every linear layer of the blocks, with an alpha of twice the rank, and trains the
    /// head whole. Default: all weights.
    pub fn tuning(mut self, tuning: impl Into<Option<Tuning>>) -> Self {
        self.run.tuning = tuning.into();
        self
    }

    /// The most tokens in an example. Default: the job's, or the model's limit if that is less.
    pub fn max_length(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.run.max_length = tokens.into();
        self
    }

    /// Every dropout probability. Default: the model's own.
    pub fn dropout(self, probability: impl Into<Option<f32>>) -> Self {
        Self { dropout: probability.into(), ..self }
    }

    /// The share of the rows to validate on. Default: a fifth, and at most 10,000.
    pub fn hold_out(self, held_out: impl Into<HoldOut>) -> Self {
        Self { held_out: held_out.into(), ..self }
    }

    /// Validates on these files, and holds nothing out.
    pub fn validation(self, files: impl Into<Files>) -> Self {
        Self { validation_files: Some(files.into()), ..self }
    }

    /// Whether bad rows are skipped and counted. Default: `false`, so the first is an error.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Whether the model will only be scored. It then keeps its head and its labels, of which the
    /// data may lack some. Default: `false`.
    pub fn only_scores(self, only_scores: bool) -> Self {
        Self { only_scores, ..self }
    }
}

fn usual_hold_out() -> HoldOut {
    HoldOut::new(0.2).at_most(10_000)
}
