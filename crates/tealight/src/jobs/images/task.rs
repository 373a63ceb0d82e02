//! The loss of the images job.

use crate::data::{Batch, LabelType};
use crate::jobs::classify::{Labelling, score_classes};
use crate::models::ImageClassifier;
use crate::train::{Score, Task};
use crate::{Model, Result, Tensor};

/// A model learns a few hundred pictures by heart, and without this goes on to ever larger logits.
const LABEL_SMOOTHING: f32 = 0.1;
const PLAIN: Labelling = Labelling(LabelType::Class);

/// The classify job's task, with smoothed labels in training.
pub(super) struct SmoothedClasses;

impl Task<ImageClassifier> for SmoothedClasses {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Task::<ImageClassifier>::target_count(&PLAIN, batch)
    }

    fn score(&self, model: &ImageClassifier, batch: &Batch) -> Result<Score> {
        score_classes(&model.run(&batch.input_tensors()?)?, batch, LABEL_SMOOTHING)
    }

    fn predict(&self, model: &ImageClassifier, batch: &Batch) -> Result<Tensor> {
        PLAIN.predict(model, batch)
    }
}
