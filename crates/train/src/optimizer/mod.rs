//! From gradients to new weights: loss scaling, clipping, the schedule and the update.

mod algorithms;
mod joint_step;
mod loss_scale;
mod saving;
mod schedule;

use std::sync::atomic::{AtomicU64, Ordering};

pub use algorithms::{Adam, AdamW, Algorithm, RmsProp, Sgd};
use loss_scale::LossScale;
pub use schedule::Schedule;
use serde::{Deserialize, Serialize};
use tealight_core::internal::{
    OptimizerClaim, ParameterExt, ParameterUpdate, backward_with_scaler, commit,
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
    pub(crate) algorithm: Algorithm,
    schedule: Schedule,
    /// The length for a schedule that has none of its own.
    pub(crate) run_steps: Option<usize>,
    clip_norm: Option<f64>,
    pub(crate) scales_loss: bool,
    pub(crate) has_8_bit_state: bool,
    pub(crate) parameters: Vec<Parameter>,
    /// Each parameter's moments. They are allocated at its first update.
    pub(crate) moments: Vec<Vec<Parameter>>,
    pub(crate) counters: Counters,
    pub(crate) claim: OptimizerClaim,
}

/// All of an optimizer's state but its moments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Counters {
    updates: usize,
    /// These differ, because a parameter without a gradient skips the update.
    pub updates_by_parameter: Vec<u64>,
    rate_factor: StoredFloat,
    loss_scale: LossScale,
}

/// What [`Optimizer::step`] did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// `false` after a float16 overflow: nothing changed but the loss scale, which is halved.
    pub is_applied: bool,
    /// The norm of all gradients together, unscaled and before clipping.
    pub gradient_norm: f64,
    /// The learning rate, with its schedule.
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
            algorithm,
            schedule: Schedule::constant(),
            run_steps: None,
            clip_norm: None,
            scales_loss: false,
            has_8_bit_state: false,
            moments: moments_of(&distinct, algorithm, false),
            counters: Counters {
                updates: 0,
                updates_by_parameter: vec![0; distinct.len()],
                rate_factor: StoredFloat(1.0),
                loss_scale: LossScale::default(),
            },
            claim: OptimizerClaim::of(&distinct),
            parameters: distinct,
        }
    }

    /// Default: constant.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Scales all gradients down together when their joint norm is above this. Default: never.
    #[must_use]
    pub fn clip_norm(self, norm: f64) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Keeps the moments in 8 bits, a quarter of the memory. That changes the numbers a little.
    /// Embeddings and tensors of under 4,096 weights keep 32 bits. A change starts the moments
    /// afresh. Default: `false`.
    #[must_use]
    pub fn eight_bit_state(mut self, has_8_bit_state: bool) -> Self {
        if std::mem::replace(&mut self.has_8_bit_state, has_8_bit_state) != has_8_bit_state {
            self.moments = moments_of(&self.parameters, self.algorithm, has_8_bit_state);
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

    /// Discards the gradients that have accumulated since the last step.
    pub fn clear_gradients(&self) {
        self.parameters.iter().for_each(Parameter::discard_step);
    }

    /// The number of updates that have been applied.
    pub fn updates(&self) -> usize {
        self.counters.updates
    }

    /// What the loss is multiplied by before the backward pass: 1 unless the precision is float16.
    pub fn loss_scale(&self) -> f64 {
        if self.scales_loss { self.counters.loss_scale.value() } else { 1.0 }
    }

    /// The learning rate of the next update.
    pub fn learning_rate(&self) -> Result<f64> {
        self.learning_rate_at(self.counters.updates)
    }

    /// Replaces the algorithm's learning rate, to which the schedule still applies.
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
        let (parameters, moments) = (self.parameters.clone(), self.moments.clone());
        let (counters, claim) = (self.counters.clone(), self.claim.clone());
        Self { parameters, moments, counters, claim, ..*self }
    }

    /// The settings that affect an update, as `(name, value)` texts for checkpoints.
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let clipping = self.clip_norm.map_or("off".into(), |norm| norm.to_string());
        let settings = [
            ("the learning rate", self.algorithm.learning_rate.to_string()),
            ("the schedule", format!("{:?}", self.schedule)),
            ("the clipping norm", clipping),
        ];
        settings.map(|(what, value)| (what.into(), value)).into()
    }

    pub(crate) fn latest_learning_rate(&self) -> Result<f64> {
        self.learning_rate_at(self.counters.updates.saturating_sub(1))
    }

    pub(crate) fn learning_rate_at(&self, update: usize) -> Result<f64> {
        let mut schedule = self.schedule;
        schedule.steps = schedule.steps.or(self.run_steps);
        let scheduled = schedule.factor(update)?;
        Ok(self.algorithm.learning_rate * self.counters.rate_factor.0 * scheduled)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.algorithm.check()?;
        if let Some(norm) = self.clip_norm.filter(|norm| norm.is_nan() || *norm <= 0.0) {
            return Err(Error::setting("the clipping norm", norm, "above 0"));
        }
        match self.learning_rate()? {
            rate if rate >= 0.0 && (rate as f32).is_finite() => Ok(()),
            rate => Err(Error::setting("the learning rate", rate, "0 or more, and within float32")),
        }
    }

    /// Updates the weights, or skips the update, given each gradient's sum of squares.
    pub(crate) fn step_with(&mut self, squares: &[f64]) -> Result<Step> {
        let parameters = self.parameters.clone();
        let learning =
            Vec::from_iter((0..parameters.len()).filter(|&index| parameters[index].has_gradient()));
        self.step_with_commit(squares, &learning, |changes, scale| {
            commit(changes, scale, &parameters, || Ok(()))
        })
    }

    /// As [`step_with`](Self::step_with), with the caller's own `commit`. `learning` lists the
    /// parameters that have a gradient on any worker. `commit` receives the changes for those whose
    /// gradient is on this worker, and the factor for the gradients.
    pub(crate) fn step_with_commit(
        &mut self,
        squares: &[f64],
        learning: &[usize],
        commit: impl FnOnce(&[ParameterUpdate<'_>], f32) -> Result<()>,
    ) -> Result<Step> {
        self.check()?;
        let step = self.step_for(squares)?;
        if step.is_applied {
            return self.apply(step, learning, commit).map(|()| step);
        }
        self.clear_gradients();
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
        Step { gradient_norm, learning_rate, .. }: Step,
        learning: &[usize],
        commit: impl FnOnce(&[ParameterUpdate<'_>], f32) -> Result<()>,
    ) -> Result<()> {
        let change = |&index: &usize| {
            let (parameter, count) =
                (&self.parameters[index], self.counters.updates_by_parameter[index] + 1);
            let (rule, factor) = self.algorithm.rule(count, parameter.updates_row_wise());
            let decay = 1.0 - learning_rate * self.algorithm.weight_decay_of(parameter);
            let (step_size, decay) = ((learning_rate * factor) as f32, decay as f32);
            let moments = &self.moments[index];
            ParameterUpdate { parameter, moments, rule, step_size, decay, count }
        };
        // PyTorch's `clip_grad_norm_` adds the same 1e-6.
        let clipping =
            self.clip_norm.map_or(1.0, |limit| (limit / (gradient_norm + 1e-6)).min(1.0));
        let here = learning.iter().filter(|&&index| self.parameters[index].has_gradient());
        commit(&Vec::from_iter(here.map(change)), (clipping / self.loss_scale()) as f32)?;

        learning.iter().for_each(|&index| self.counters.updates_by_parameter[index] += 1);
        self.counters.updates += 1;
        if self.scales_loss {
            self.counters.loss_scale.count_good_step();
        }
        Ok(())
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

fn moments_of(
    parameters: &[Parameter],
    algorithm: Algorithm,
    has_8_bits: bool,
) -> Vec<Vec<Parameter>> {
    let own = |parameter: &Parameter| {
        (0..algorithm.states()).map(|_| parameter.new_optimizer_state(has_8_bits)).collect()
    };
    parameters.iter().map(own).collect()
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
