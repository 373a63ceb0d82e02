//! From gradients to new weights: loss scaling, clipping, the schedule and the update.

mod algorithms;
mod average;
mod custom;
mod groups;
mod joint_step;
mod loss_scale;
mod saving;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use algorithms::Kind;
pub use algorithms::{Adam, AdamW, Algorithm, RmsProp, Sgd};
use average::Average;
pub use custom::{Update, UpdateRule};
use groups::Groups;
pub use groups::ParameterGroup;
use loss_scale::LossScale;
pub use schedule::Schedule;
use serde::{Deserialize, Serialize};
use tealight_core::internal::{
    Changes, OptimizerClaim, ParameterExt, ParameterUpdate, backward_with_scaler, commit,
    discard_step, discard_unheld_statistics,
};
use tealight_core::{Error, Parameter, Precision, Result, Tensor};

use crate::TrainError;
use crate::metrics::StoredFloat;

/// Updates parameters from their gradients. A [`Trainer`](crate::Trainer) has its own; a
/// hand-written loop makes one.
///
/// ```
/// # use tealight_core::{Initializer, Parameter};
/// # use tealight_train::{Optimizer, Sgd};
/// let weight = Parameter::new([1], Initializer::Constant(3.0));
/// let mut optimizer = Optimizer::new(Sgd::new(0.5), [weight.clone()]);
///
/// // Two micro-batches of a batch with four targets.
/// for loss_sum in [weight.tensor().scale(3.0)?, weight.tensor().scale(5.0)?] {
///     optimizer.backward(&loss_sum, 4)?;
/// }
/// optimizer.step()?;
/// assert_eq!(weight.tensor().to_scalar()?, 3.0 - 0.5 * (3.0 + 5.0) / 4.0);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Optimizer {
    /// Identifies this optimizer, to tag the gradients that carry its loss scale.
    number: u64,
    /// For the parameters that are in no group.
    pub(crate) algorithm: Algorithm,
    groups: Groups,
    schedule: Schedule,
    /// A second schedule, and its name.
    custom_schedule: Option<(String, Arc<CustomSchedule>)>,
    /// The length for a schedule that has none of its own.
    pub(crate) run_steps: Option<usize>,
    clip_norm: Option<f64>,
    pub(crate) scales_loss: bool,
    pub(crate) has_8_bit_state: bool,
    pub(crate) parameters: Vec<Parameter>,
    /// Each parameter's moments. They are allocated at its first update.
    pub(crate) moments: Vec<Vec<Parameter>>,
    pub(crate) counters: Counters,
    average: Option<Average>,
    pub(crate) claim: OptimizerClaim,
}

type CustomSchedule = dyn Fn(usize) -> f64 + Send + Sync;

/// All of an optimizer's state but its tensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub updates: usize,
    /// These differ, because a parameter without a gradient skips the update.
    pub updates_by_parameter: Vec<u64>,
    rate_factor: StoredFloat,
    loss_scale: LossScale,
    /// Whether each parameter has an average yet. Empty without an EMA.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub is_averaged: Vec<bool>,
}

impl Counters {
    /// Whether counters from a file have as many entries as `other`.
    pub fn is_sized_as(&self, other: &Self) -> bool {
        let sizes = |own: &Self| (own.updates_by_parameter.len(), own.is_averaged.len());
        sizes(self) == sizes(other)
    }
}

/// What [`Optimizer::step`] did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// `false` after a float16 overflow: nothing changed but the loss scale, which is halved.
    pub is_applied: bool,
    /// The norm of all gradients together, unscaled and before clipping.
    pub gradient_norm: f64,
    /// The learning rate outside any group, with its schedule.
    pub learning_rate: f64,
}

impl Optimizer {
    /// An optimizer for these parameters, such as `model.parameters()`. Frozen ones stay as they are.
    pub fn new(
        algorithm: impl Into<Algorithm>,
        parameters: impl IntoIterator<Item = Parameter>,
    ) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let (algorithm, mut distinct) = (algorithm.into(), Vec::<Parameter>::new());
        for parameter in parameters {
            if !distinct.iter().any(|known| known.is_same(&parameter)) {
                distinct.push(parameter);
            }
        }
        Self {
            number: CREATED.fetch_add(1, Ordering::Relaxed),
            groups: Groups::default(),
            schedule: Schedule::constant(),
            custom_schedule: None,
            run_steps: None,
            clip_norm: None,
            scales_loss: false,
            has_8_bit_state: false,
            moments: distinct.iter().map(|own| algorithm.new_state(own, false)).collect(),
            algorithm,
            counters: Counters {
                updates: 0,
                updates_by_parameter: vec![0; distinct.len()],
                rate_factor: StoredFloat(1.0),
                loss_scale: LossScale::default(),
                is_averaged: Vec::new(),
            },
            average: None,
            claim: OptimizerClaim::of(&distinct),
            parameters: distinct,
        }
    }

    /// Default: constant.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Multiplies the learning rate by `factor` of the update's number, from 0, as PyTorch's
    /// `LambdaLR` does. It applies on top of [`schedule`](Self::schedule), and must depend on
    /// nothing but that number. Checkpoints store `name`, to tell of a change. Default: none.
    #[must_use]
    pub fn schedule_with(
        self,
        name: &str,
        factor: impl Fn(usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self { custom_schedule: Some((name.into(), Arc::new(factor))), ..self }
    }

    /// Scales all gradients down together when their joint norm is above this. Default: never.
    #[must_use]
    pub fn clip_norm(self, norm: f64) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Keeps the moments in 8 bits, a quarter of the memory. That changes the numbers a little.
    /// Embeddings, tensors of under 4,096 weights, a custom rule's state and the EMA keep 32 bits.
    /// A change starts the moments afresh. Default: `false`.
    #[must_use]
    pub fn eight_bit_state(mut self, has_8_bit_state: bool) -> Self {
        if std::mem::replace(&mut self.has_8_bit_state, has_8_bit_state) != has_8_bit_state {
            self.moments = (0..self.parameters.len()).map(|at| self.new_moments(at)).collect();
            self.counters.updates_by_parameter.fill(0);
        }
        self
    }

    /// The precision of the passes. [`Precision::MixedF16`] turns on dynamic loss scaling.
    /// Default: float32.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.scales_loss = precision == Precision::MixedF16;
        self
    }

    /// Adds one micro-batch's share of the gradient: that of its **sum** of losses, divided by the
    /// **whole batch's** number of targets.
    pub fn backward(&self, loss_sum: &Tensor, batch_targets: usize) -> Result<()> {
        self.backward_by(batch_targets, |seed| loss_sum.backward_scaled(seed))
    }

    /// Updates the weights and clears the gradients. After an error no weight has changed, unless
    /// a device or the disk that memory spills to has broken down.
    pub fn step(&mut self) -> Result<Step> {
        Self::step_together([self]).map(|[step]| step)
    }

    /// Discards the gradients that have accumulated since the last step, and what the passes that
    /// led to them would add to running statistics.
    pub fn clear_gradients(&self) {
        discard_step(&self.parameters);
    }

    /// The number of updates that have been applied.
    pub fn updates(&self) -> usize {
        self.counters.updates
    }

    /// What the loss is multiplied by before the backward pass: 1 unless the precision is float16.
    pub fn loss_scale(&self) -> f64 {
        if self.scales_loss { self.counters.loss_scale.value() } else { 1.0 }
    }

    /// The learning rate of the next update, for the parameters that are in no group.
    pub fn learning_rate(&self) -> Result<f64> {
        self.learning_rate_at(self.counters.updates)
    }

    /// Replaces the algorithm's learning rate, to which the schedule still applies. The rates of
    /// [groups](Self::group) change in proportion.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.algorithm.learning_rate = learning_rate;
    }

    /// Multiplies the learning rate from now on, on top of the schedule.
    pub fn scale_learning_rate(&mut self, factor: f64) {
        self.counters.rate_factor.0 *= factor;
    }

    /// Calls `backward` with the loss's gradient, and marks the results with this optimizer's loss scale.
    pub(crate) fn backward_by(
        &self,
        batch_targets: usize,
        backward: impl FnOnce(f32) -> Result<()>,
    ) -> Result<()> {
        let seed = (self.loss_scale() / batch_targets.max(1) as f64) as f32;
        backward_with_scaler(self.scaler(), || backward(seed))
    }

    /// A copy that shares the parameters and moments, for another replica's thread.
    pub(crate) fn replica(&self) -> Self {
        Self {
            algorithm: self.algorithm.clone(),
            groups: self.groups.clone(),
            custom_schedule: self.custom_schedule.clone(),
            parameters: self.parameters.clone(),
            moments: self.moments.clone(),
            counters: self.counters.clone(),
            average: self.average.clone(),
            claim: self.claim.clone(),
            ..*self
        }
    }

    fn new_moments(&self, index: usize) -> Vec<Parameter> {
        self.algorithm_of(index).new_state(&self.parameters[index], self.has_8_bit_state)
    }

    /// The settings that affect an update, as `(name, value)` texts for checkpoints.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let clipping = self.clip_norm.map_or("off".into(), |norm| norm.to_string());
        let mut schedule = format!("{:?}", self.schedule);
        schedule.extend(self.custom_schedule.iter().map(|(name, _)| format!(" times {name:?}")));
        let settings = [
            ("the learning rate", self.describe_rates()),
            ("the schedule", schedule),
            ("the clipping norm", clipping),
        ];
        let decay = self.ema_decay().map(|decay| ("the EMA's decay", decay.to_string()));
        settings.into_iter().chain(decay).map(|(what, value)| (what.into(), value)).collect()
    }

    /// The learning rate before the schedule, and then each group's.
    pub(crate) fn describe_rates(&self) -> String {
        let rates = [self.algorithm.learning_rate].into_iter().chain(self.group_rates());
        Vec::from_iter(rates.map(|rate| rate.to_string())).join(" and ")
    }

    pub(crate) fn latest_learning_rate(&self) -> Result<f64> {
        self.learning_rate_at(self.counters.updates.saturating_sub(1))
    }

    pub(crate) fn learning_rate_at(&self, update: usize) -> Result<f64> {
        self.scheduled(self.algorithm.learning_rate, update)
    }

    fn scheduled(&self, base_rate: f64, update: usize) -> Result<f64> {
        let mut schedule = self.schedule;
        schedule.steps = schedule.steps.or(self.run_steps);
        let scheduled = schedule.factor(update)?;
        let custom = self.custom_schedule.as_ref().map_or(1.0, |(_, factor)| factor(update));
        Ok(base_rate * self.counters.rate_factor.0 * scheduled * custom)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.algorithm.check()?;
        self.check_groups()?;
        self.check_average()?;
        if let Some(norm) = self.clip_norm.filter(|norm| norm.is_nan() || *norm <= 0.0) {
            return Err(Error::setting("the clipping norm", norm, "above 0"));
        }
        let mut rates = [self.algorithm.learning_rate].into_iter().chain(self.group_rates());
        rates.try_for_each(|rate| match self.scheduled(rate, self.counters.updates)? {
            rate if rate >= 0.0 && (rate as f32).is_finite() => Ok(()),
            rate => Err(Error::setting("the learning rate", rate, "0 or more, and within float32")),
        })
    }

    /// Updates the weights, or skips the update, given each gradient's sum of squares.
    pub(crate) fn step_with(&mut self, squares: &[f64]) -> Result<Step> {
        let parameters = self.parameters.clone();
        let learning =
            Vec::from_iter((0..parameters.len()).filter(|&index| parameters[index].has_gradient()));
        self.step_with_commit(squares, &learning, |changes| {
            commit(changes, &parameters, || Ok(()))?.finish()
        })
    }

    /// As [`step_with`](Self::step_with), with the caller's own `commit`. `learning` lists the
    /// parameters that have a gradient on any worker. `commit` receives the changes for those whose
    /// gradient is on this worker.
    pub(crate) fn step_with_commit(
        &mut self,
        squares: &[f64],
        learning: &[usize],
        commit: impl FnOnce(&Changes<'_>) -> Result<()>,
    ) -> Result<Step> {
        self.check()?;
        let step = self.step_for(squares)?;
        if step.is_applied {
            return self.apply(step.gradient_norm, learning, commit).map(|()| step);
        }
        self.clear_gradients();
        discard_unheld_statistics();
        if self.scales_loss && self.counters.loss_scale.halve() {
            return Ok(step);
        }
        // Backward starts at the model's end, so the last bad gradient is nearest the cause.
        let first_bad = squares.iter().rposition(|square| !square.is_finite()).unwrap_or(0);
        let cause =
            format!("the gradient of `{}` is NaN or infinite", self.parameters[first_bad].name());
        let advice =
            "Lower the learning rate, or look for a square root, logarithm or division at zero";
        Err(TrainError::NotFinite { step: self.counters.updates + 1, cause, advice }.into())
    }

    fn step_for(&self, squares: &[f64]) -> Result<Step> {
        let gradient_norm = squares.iter().sum::<f64>().sqrt() / self.loss_scale();
        let learning_rate = self.learning_rate()?;
        Ok(Step { is_applied: gradient_norm.is_finite(), gradient_norm, learning_rate })
    }

    fn apply(
        &mut self,
        gradient_norm: f64,
        learning: &[usize],
        commit: impl FnOnce(&Changes<'_>) -> Result<()>,
    ) -> Result<()> {
        commit(&self.changes(gradient_norm, learning)?)?;
        for &index in learning {
            self.counters.updates_by_parameter[index] += 1;
            if let Some(is_averaged) = self.counters.is_averaged.get_mut(index) {
                *is_averaged = true;
            }
        }
        self.counters.updates += 1;
        if self.scales_loss {
            self.counters.loss_scale.count_good_step();
        }
        Ok(())
    }

    fn changes(&self, gradient_norm: f64, learning: &[usize]) -> Result<Changes<'_>> {
        let (mut fused, mut custom) = (Vec::new(), Vec::new());
        for &index in learning.iter().filter(|&&index| self.parameters[index].has_gradient()) {
            let (parameter, moments) = (&self.parameters[index], &self.moments[index][..]);
            let (algorithm, count) =
                (self.algorithm_of(index), self.counters.updates_by_parameter[index] + 1);
            let rate = self.scheduled(self.base_rate_of(index), self.counters.updates)?;
            let weight_decay = algorithm.weight_decay_of(parameter);
            match &algorithm.kind {
                Kind::Fused(rule) => {
                    let (rule, factor) = rule.rule(count, parameter.updates_row_wise());
                    let (step_size, decay) =
                        ((rate * factor) as f32, (1.0 - rate * weight_decay) as f32);
                    fused.push(ParameterUpdate {
                        parameter,
                        moments,
                        rule,
                        step_size,
                        decay,
                        count,
                    });
                }
                Kind::Custom(rule) => {
                    custom.push(rule.update_of((parameter, moments), count, rate, weight_decay));
                }
            }
        }
        // PyTorch's `clip_grad_norm_` adds the same 1e-6.
        let clipping =
            self.clip_norm.map_or(1.0, |limit| (limit / (gradient_norm + 1e-6)).min(1.0));
        let gradient_scale = (clipping / self.loss_scale()) as f32;
        Ok(Changes { fused, custom, averages: self.average_updates(learning), gradient_scale })
    }
}

/// The moments of `parameter` that a file holds, which is none before its first update. It also
/// places them where the parameter is stored.
pub(crate) fn stored_moments<'a>(
    parameter: &Parameter,
    moments: &'a [Parameter],
    updates: u64,
) -> &'a [Parameter] {
    let stored = if updates > 0 { moments } else { &[] };
    stored.iter().for_each(|moment| moment.colocate_with(parameter));
    stored
}

impl std::fmt::Debug for Optimizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Optimizer")
            .field("algorithm", &self.algorithm)
            .field("schedule", &self.schedule)
            .field("updates", &self.updates())
            .finish_non_exhaustive()
    }
}
