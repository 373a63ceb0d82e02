//! What a model is trained to do.

mod classification;
mod regression;
mod span;

pub use classification::{Average, BinaryClassification, Classification};
pub use regression::Regression;
pub use span::SpanExtraction;
use tealight_core::ErrorKind::{Data, Model};
use tealight_core::{Device, Result, Tensor};
use tealight_data::{Batch, Field};

use crate::Metrics;
use crate::confusions::Confusions;
use crate::metrics::{ClassCounts, LOSS, Role};

/// Turns a model and some examples into a loss.
///
/// Everything is a **sum** over targets. The trainer divides once, by the whole batch's count, which
/// is why micro-batches of any sizes give the gradient of the whole batch.
///
/// ```
/// # use tealight_core::Result;
/// # use tealight_data::{Batch, Dataset, Field};
/// # use tealight_nn::{Dense, Layer};
/// # use tealight_train::{Score, Sgd, Task, Trainer};
/// struct AbsoluteError;
///
/// impl<L: Layer> Task<L> for AbsoluteError {
///     fn target_count(&self, batch: &Batch) -> Result<usize> {
///         Ok(batch.len())
///     }
///
///     fn score(&self, model: &L, batch: &Batch) -> Result<Score> {
///         let errors = model.forward(&batch.input(0)?)?.sub(&batch.target(0)?)?;
///         Ok(Score::new(errors.abs()?.sum_all()?).metric("bias", errors))
///     }
/// }
///
/// let [inputs, targets] = [[0.0, 0.0], [1.0, -3.0]].map(|column| Field::float_rows(column, &[1]));
/// let data = Dataset::from_arrays([inputs?], [targets?])?;
/// let model = Dense::new(1, 1);
/// let metrics = Trainer::with_task(&model, Sgd::new(0.1), AbsoluteError).evaluate(&data)?;
/// assert_eq!((metrics.loss(), metrics.get("bias")), (2.0, Some(1.0)));
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub trait Task<M: ?Sized>: Send + Sync {
    /// The number of targets in these examples, without running the model.
    fn target_count(&self, batch: &Batch) -> Result<usize>;

    /// The sums of the loss and of the metrics over these examples, which have at least one target.
    fn score(&self, model: &M, batch: &Batch) -> Result<Score>;

    /// The model's answers, for [`Trainer::predict`](crate::Trainer::predict). Default: an error.
    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        let _ = (model, batch);
        Err(Model.error("this task makes no predictions. Implement `Task::predict` for it"))
    }

    /// Whether the task and its model are both tealight's, whose tests show that a split is exact.
    /// A run then traces its ops as usual, but spends no time on comparing real passes.
    #[doc(hidden)]
    fn is_built_in(&self) -> bool {
        false
    }
}

/// The sums that a [`Task`] gives for a micro-batch. They stay on their device until the step ends,
/// or for 256 micro-batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct Score {
    /// The loss first.
    pub(crate) sums: Vec<(&'static str, Tensor)>,
    /// One for each sum.
    roles: Vec<Role>,
    classes: Option<ClassCounts>,
    confusions: Option<Confusions>,
}

impl Score {
    /// The sum of the losses, as one number.
    pub fn new(loss_sum: Tensor) -> Self {
        Self {
            sums: vec![(LOSS, loss_sum)],
            roles: vec![Role::Mean],
            classes: None,
            confusions: None,
        }
    }

    /// Adds a metric: the sum of the tensor's elements, reported as a mean over the targets.
    pub fn metric(mut self, name: &'static str, sum: Tensor) -> Self {
        self.sums.push((name, sum));
        self.roles.push(Role::Mean);
        self
    }

    /// Adds a metric that is one sum over all the data divided by another, as precision is. The
    /// elements of each tensor are summed. The metric is 0 if the denominator's sum is.
    pub fn ratio(mut self, name: &'static str, numerator: Tensor, denominator: Tensor) -> Self {
        self.sums.extend([(name, numerator), (name, denominator)]);
        self.roles.extend([Role::Numerator, Role::Denominator]);
        self
    }

    /// Adds `f1`: the macro F1 from 0 to 100, over all the data's pairs of a label and its answer. The
    /// run's page then shows the most confused classes. For several labels, give a pair for each
    /// example and label, with `None` where that label does not apply or is not answered.
    pub fn macro_f1(mut self, cases: impl IntoIterator<Item = (Option<u32>, Option<u32>)>) -> Self {
        let confusions = self.confusions.get_or_insert_default();
        cases.into_iter().for_each(|(label, answer)| confusions.count(label, answer));
        self
    }

    /// The sum of the losses, for a hand-written loop to differentiate.
    pub fn loss(&self) -> &Tensor {
        &self.sums[0].1
    }

    /// Frees the activations that the tape still holds for the metrics.
    pub(crate) fn detached(self) -> Result<Self> {
        let sums = self.sums.into_iter().map(|(name, sum)| Ok((name, sum.detach()?)));
        Ok(Self { sums: sums.collect::<Result<_>>()?, ..self })
    }

    /// Adds this score to `metrics`, taking the total of each of its sums from `totals`.
    pub(crate) fn add_to(&self, metrics: &mut Metrics, totals: impl Iterator<Item = f64>) {
        for (((name, _), &role), total) in self.sums.iter().zip(&self.roles).zip(totals) {
            metrics.add_part(name, role, total);
        }
        self.classes.iter().for_each(|classes| metrics.add_classes(classes));
        self.confusions.iter().for_each(|confusions| metrics.add_confusions(confusions));
    }
}

/// The batch's target. The built-in tasks take exactly one.
fn only_target(batch: &Batch) -> Result<&Field> {
    match batch.targets() {
        [target] => Ok(target),
        [] => Err(Data.error("the examples have no targets. Only `predict` takes such data")),
        several => Err(Data.error(format!(
            "the examples have {} targets, and the built-in tasks take one. Implement `Task`",
            several.len()
        ))),
    }
}

/// The numbers of the one target, whether they are ids or floats.
fn target_numbers(batch: &Batch) -> Result<Vec<f32>> {
    let target = only_target(batch)?;
    let ids = target.as_ids().into_iter().flatten().map(|&id| id as f32);
    Ok(ids.chain(target.to_floats().into_iter().flatten()).collect())
}

/// The one target as floats on `device`.
fn float_target(batch: &Batch, device: Device) -> Result<Tensor> {
    let target = only_target(batch)?;
    let shape = [&[target.row_count()], target.row_shape()].concat();
    Tensor::new(target_numbers(batch)?, shape)?.to_device(device)
}
