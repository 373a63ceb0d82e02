use tealight_core::internal::expect_logits;
use tealight_core::{
    CrossEntropyOptions, DType, Error, ErrorKind, IGNORED_LABEL, Pass, Result, Tensor,
};
use tealight_data::Batch;
use tealight_nn::Model;
use tealight_nn::loss::binary_cross_entropy;

use super::{Score, Task, float_target, only_target, target_numbers};
use crate::metrics::{ACCURACY, ClassCounts, F1, PRECISION, RECALL};

/// Picks one class for each label: softmax cross-entropy and accuracy. It is a trainer's default.
///
/// The model gives logits, as a `SoftmaxHead` does, and the labels are ids, one for each example
/// or for each token. [`IGNORED_LABEL`] counts for nothing, and a target that is the
/// [unknown word](Batch::unknown_target) is never a right answer. It predicts probabilities.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Classification {
    class_weights: Option<Vec<f32>>,
    label_smoothing: f32,
    average: Option<Average>,
}

/// Which classes precision, recall and F1 are about, as scikit-learn's `average` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Average {
    /// Class 1 of two.
    Binary,
    /// The unweighted mean over the classes that occur as a label or as an answer.
    Macro,
}

impl Classification {
    /// All classes weigh the same.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies each label's loss by its class's weight, in validation too.
    ///
    /// The divisor is still the whole batch's **number of labels**, as in Keras; PyTorch divides by
    /// the sum of their weights. Accuracy is not weighted.
    pub fn class_weights(self, weights: impl Into<Vec<f32>>) -> Self {
        Self { class_weights: Some(weights.into()), ..self }
    }

    /// In training, spreads this share of each target evenly over all classes. Default: 0.
    ///
    /// Validation reports the **plain** cross-entropy, so its exponential is the perplexity and runs
    /// with any smoothing compare. Keras and PyTorch smooth there too. A class weight multiplies
    /// its label's whole smoothed loss, as in Keras.
    pub fn label_smoothing(self, share: f32) -> Self {
        Self { label_smoothing: share, ..self }
    }

    /// Also reports `precision`, `recall` and `f1`, from counts over all the data. One whose
    /// denominator is zero is 0, as in scikit-learn. Finding the answers computes a head's logits
    /// once more, and waits for a GPU in each pass. Default: not reported.
    pub fn precision_recall_f1(self, average: Average) -> Self {
        Self { average: Some(average), ..self }
    }
}

impl<M: Model + ?Sized> Task<M> for Classification {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        let labels = only_target(batch)?.as_ids().ok_or_else(|| {
            ErrorKind::Data.error(
                "classification takes integer labels, but the targets are floats. Give each class \
                 an id (`Field::id`) and no one-hot row, or use `.task(Regression::new())`",
            )
        })?;
        Ok(labels.iter().filter(|&&label| label != IGNORED_LABEL).count())
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        let weights = self.class_weights.as_deref().map(checked).transpose()?;
        let smoothing = if Pass::is_training() { self.label_smoothing } else { 0.0 };
        let options = CrossEntropyOptions::new().class_weights(weights).label_smoothing(smoothing);
        let options = options.unknown_class(batch.unknown_target());
        let logits = class_logits(model, batch)?;
        let classified = logits.classify(&batch.target(0)?, options)?;
        let classes = self.average.map(|average| count_classes(&logits, batch, average));
        let score = Score::new(classified.loss).metric(ACCURACY, classified.correct);
        Ok(Score { classes: classes.transpose()?, ..score })
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        let logits = class_logits(model, batch)?;
        logits.softmax(logits.shape().len().saturating_sub(1))
    }
}

fn count_classes(logits: &Tensor, batch: &Batch, average: Average) -> Result<ClassCounts> {
    if let (Average::Binary, &[.., classes @ (3..)]) = (average, logits.shape()) {
        let expected = "2 for `Average::Binary`. Use `Average::Macro`";
        return Err(Error::setting("the number of classes", classes, expected));
    }
    let likeliest = match logits.likeliest(1) {
        // The loss is NaN too, and the step says where that began.
        Err(Error::NotFinite { .. }) => Vec::new(),
        found => found?,
    };
    let (labels, mut counts) =
        (only_target(batch)?.as_ids().unwrap_or_default(), ClassCounts::default());
    for (&label, likeliest) in labels.iter().zip(likeliest) {
        let Some(&(answer, _)) = likeliest.first().filter(|_| label != IGNORED_LABEL) else {
            continue;
        };
        counts.0.entry(label).or_default().labels += 1;
        let of_answer = counts.0.entry(answer).or_default();
        of_answer.answers += 1;
        of_answer.correct += u64::from(answer == label && Some(label) != batch.unknown_target());
    }
    counts.0.retain(|&class, _| average == Average::Macro || class == 1);
    Ok(counts)
}

/// Refuses a single logit, which would always give a loss of 0 and a probability of 1.
fn class_logits(model: &(impl Model + ?Sized), batch: &Batch) -> Result<Tensor> {
    let logits = model.run(&batch.input_tensors()?)?;
    expect_logits(&logits, "classification")?;
    if let [_, .., 1] = logits.shape() {
        return Err(ErrorKind::Model.error(
            "classification takes a logit for each of two or more classes, but the model gives \
             one number. Use `.task(BinaryClassification::new())` or `.task(Regression::new())`",
        ));
    }
    Ok(logits)
}

/// Answers yes or no to each of one or more questions: binary cross-entropy and accuracy.
///
/// The model gives one logit for each target, **without a sigmoid**. Targets are ids or floats from
/// 0 to 1. It predicts the probability of 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BinaryClassification {
    class_weights: Option<[f32; 2]>,
    reports_f1: bool,
}

impl BinaryClassification {
    /// Both answers weigh the same.
    pub fn new() -> Self {
        Self::default()
    }

    /// The weights of 0 and of 1, used as in [`Classification::class_weights`].
    pub fn class_weights(self, weights: [f32; 2]) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// Also reports `precision`, `recall` and `f1` of the answer 1, from counts over all the data and
    /// all questions. A logit above 0 and a target above 0.5 count as 1. Default: not reported.
    pub fn precision_recall_f1(self) -> Self {
        Self { reports_f1: true, ..self }
    }
}

impl<M: Model + ?Sized> Task<M> for BinaryClassification {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        let targets = target_numbers(batch)?;
        let expected = "from 0 to 1. For more classes, use `Classification`";
        match targets.iter().find(|target| !(0.0..=1.0).contains(*target)) {
            Some(target) => Err(Error::setting("a binary target", target, expected)),
            None => Ok(targets.len()),
        }
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        let logits = model.run(&batch.input_tensors()?)?;
        let targets = float_target(batch, logits.device())?;
        let weights = self
            .class_weights
            .map(|[no, yes]| checked(&[no, yes]).and_then(|_| targets.affine(yes - no, no)));
        let loss = binary_cross_entropy(&logits, &targets, weights.transpose()?.as_ref())?;

        // 1 where a value is above zero, and otherwise 0. Computed with ops, so that the host need
        // not wait for the device.
        let is_positive = |values: &Tensor| {
            let above = values.relu()?;
            above.div(&above.affine(1.0, f32::MIN_POSITIVE)?)
        };
        let (logits, centred) =
            (logits.detach()?, targets.reshape(logits.shape())?.affine(1.0, -0.5)?);
        let score = Score::new(loss).metric(ACCURACY, is_positive(&logits.mul(&centred)?)?);
        if !self.reports_f1 {
            return Ok(score);
        }
        let (answers, labels) =
            (is_positive(&logits.to_dtype(DType::F32)?)?, is_positive(&centred)?);
        let correct = answers.mul(&labels)?;
        Ok(score
            .ratio(PRECISION, correct.clone(), answers.clone())
            .ratio(RECALL, correct.clone(), labels.clone())
            .ratio(F1, correct.scale(2.0)?, answers.add(&labels)?))
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        let logits = model.run(&batch.input_tensors()?)?;
        expect_logits(&logits, "binary classification")?;
        logits.to_dtype(DType::F32)?.sigmoid()
    }
}

fn checked(weights: &[f32]) -> Result<&[f32]> {
    match weights.iter().find(|weight| !(0.0..f32::INFINITY).contains(*weight)) {
        Some(weight) => Err(Error::setting("a class weight", weight, "0 or more")),
        None => Ok(weights),
    }
}
