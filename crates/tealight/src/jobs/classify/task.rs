//! The losses and scores, and their names in `transformers`.

use std::iter::zip;

use crate::data::{Batch, LabelType};
use crate::models::BertConfig;
use crate::train::{BinaryClassification, Classification, Monitor, Regression, Score, Task};
use crate::{CrossEntropyOptions, Model, Pass, Result, Tensor, loss};

/// A label of several applies above this probability.
pub(super) const THRESHOLD: f32 = 0.5;

#[derive(Clone, Copy)]
pub(in crate::jobs) struct Labelling(pub LabelType);

impl Labelling {
    /// What a trained model predicts. Without a `problem_type`, one output is a number.
    pub fn of(config: &BertConfig) -> Self {
        let all = [LabelType::Class, LabelType::Several, LabelType::Number].map(Self);
        let named = all.into_iter().find(|own| Some(own.problem_type()) == config.problem_type());
        match (named, config.labels()) {
            (None | Some(Self(LabelType::Class)), [_]) => Self(LabelType::Number),
            (named, _) => named.unwrap_or(Self(LabelType::Class)),
        }
    }

    pub fn problem_type(self) -> &'static str {
        match self.0 {
            LabelType::Class => "single_label_classification",
            LabelType::Several => "multi_label_classification",
            LabelType::Number => "regression",
        }
    }

    /// What makes an epoch the best. On little data scores often tie, and the later epoch then wins.
    pub fn monitor(self) -> Monitor {
        const TIE: f64 = -1e-9;
        match self.0 {
            LabelType::Class => Monitor::highest("accuracy").margin(TIE),
            LabelType::Several => Monitor::highest("f1").margin(TIE),
            LabelType::Number => Monitor::lowest("loss"),
        }
    }

    /// The built-in task that counts the targets and predicts.
    fn with_task<M: Model, T>(self, work: impl FnOnce(&dyn Task<M>) -> T) -> T {
        match self.0 {
            LabelType::Class => work(&Classification::new()),
            LabelType::Several => work(&BinaryClassification::new()),
            LabelType::Number => work(&Regression::new()),
        }
    }
}

impl<M: Model> Task<M> for Labelling {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        self.with_task::<M, _>(|task| task.target_count(batch))
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        match self.0 {
            LabelType::Class => score_classes(&model.run(&batch.input_tensors()?)?, batch, 0.0),
            LabelType::Several => score_several(&model.run(&batch.input_tensors()?)?, batch),
            LabelType::Number => Regression::new().score(model, batch),
        }
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        self.with_task(|task| task.predict(model, batch))
    }
}

/// Answers are read only in validation, so that a training step never waits for a GPU. Labels are
/// smoothed only in training.
pub(in crate::jobs) fn score_classes(
    logits: &Tensor,
    batch: &Batch,
    smoothing: f32,
) -> Result<Score> {
    let smoothing = if Pass::is_training() { smoothing } else { 0.0 };
    let options = CrossEntropyOptions::new().label_smoothing(smoothing);
    let classified = logits.classify(&batch.target(0)?, options)?;
    let score = Score::new(classified.loss).metric("accuracy", classified.correct);
    if Pass::is_training() {
        return Ok(score);
    }
    let (labels, values) = (batch.targets()[0].as_ids().unwrap_or_default(), logits.to_vec()?);
    let answers = values.chunks(logits.shape()[1]).map(|row| Some(greatest(row) as u32));
    Ok(score.macro_f1(zip(labels.iter().copied().map(Some), answers)))
}

/// An example is right only if all its labels are, as in scikit-learn.
fn score_several(logits: &Tensor, batch: &Batch) -> Result<Score> {
    let device = logits.device();
    let score =
        Score::new(loss::binary_cross_entropy(logits, &batch.target(0)?.to_device(device)?, None)?);
    if Pass::is_training() {
        return Ok(score);
    }
    let (targets, width) = (batch.targets()[0].as_floats().unwrap_or_default(), logits.shape()[1]);
    let cases = zip(targets, logits.to_vec()?).zip((0..width as u32).cycle());
    let cases = cases
        .map(|((&target, logit), id)| ((target > 0.5).then_some(id), (logit > 0.0).then_some(id)));
    let cases = Vec::from_iter(cases);
    let right = cases.chunks(width).filter(|row| row.iter().all(|(label, answer)| label == answer));
    let [right, all] = [right.count(), batch.len()]
        .map(|count| Tensor::new([count as f32], [1])?.to_device(device));
    Ok(score.ratio("accuracy", right?, all?).macro_f1(cases))
}

/// The index of the first greatest value.
pub(super) fn greatest(values: &[f32]) -> usize {
    (0..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}
