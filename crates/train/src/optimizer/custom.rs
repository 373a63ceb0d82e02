//! The trait for an optimizer of one's own.

use std::fmt;
use std::sync::Arc;

use tealight_core::internal::CustomUpdate;
use tealight_core::{Parameter, Result, Tensor};

/// An optimizer of your own, written with tensor ops. Train with it through
/// [`Algorithm::custom`](crate::Algorithm::custom).
///
/// The rule only proposes new weights and state. The library applies them once every parameter has
/// its proposal, so an error or running out of memory changes nothing.
///
/// ```
/// # use tealight_core::{Initializer, Parameter, Result, Tensor};
/// # use tealight_train::{Algorithm, Optimizer, Update, UpdateRule};
/// struct Adagrad;
///
/// impl UpdateRule for Adagrad {
///     fn name(&self) -> &str {
///         "Adagrad"
///     }
///
///     fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
///         vec![shape.to_vec()]
///     }
///
///     fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
///         state[0] = state[0].add(&update.gradient.mul(&update.gradient)?)?;
///         update.descend(&update.gradient.div(&state[0].sqrt()?)?)
///     }
/// }
///
/// let weight = Parameter::new([1], Initializer::Constant(3.0));
/// let mut optimizer = Optimizer::new(Algorithm::custom(Adagrad, 0.5), [weight.clone()]);
/// optimizer.backward(&weight.tensor().scale(4.0)?, 1)?;
/// optimizer.step()?;
/// assert_eq!(weight.tensor().to_scalar()?, 2.5);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub trait UpdateRule: Send + Sync + 'static {
    /// Checkpoints store the name, and refuse to resume under another.
    fn name(&self) -> &str;

    /// The shape of each state that the rule keeps for weights of this shape. States start as zeros.
    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>>;

    /// Returns one parameter's new weights, and replaces the tensors in `state` by their new values.
    ///
    /// It runs in float32 on the parameter's device, and records no gradients. It must have no side
    /// effects: the planner also calls it in dry runs, where every value reads as zero.
    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor>;
}

/// What an [`UpdateRule`] is given for one parameter.
///
/// For a [row-wise](Parameter::set_row_wise) table, the tensors and the state hold only the rows that
/// the batch looked up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The weights before the step.
    pub weights: Tensor,
    /// The whole batch's gradient, after clipping and without the loss scale. It is shaped as `weights`.
    pub gradient: Tensor,
    /// The learning rate, with its schedule.
    pub learning_rate: f32,
    /// Which of this parameter's updates this is, from 1.
    pub step: u64,
}

impl Update {
    /// `weights − learning_rate · direction`.
    pub fn descend(&self, direction: &Tensor) -> Result<Tensor> {
        self.weights.sub(&direction.scale(self.learning_rate)?)
    }
}

/// A shared rule, which is printed and compared by its name.
#[derive(Clone)]
pub(super) struct CustomRule(pub Arc<dyn UpdateRule>);

impl CustomRule {
    pub fn update_of<'a>(
        &'a self,
        (parameter, moments): (&'a Parameter, &'a [Parameter]),
        count: u64,
        learning_rate: f64,
        weight_decay: f64,
    ) -> CustomUpdate<'a> {
        let decay = (learning_rate * weight_decay) as f32;
        let propose = move |weights, gradient, state: &mut [Tensor]| {
            let learning_rate = learning_rate as f32;
            let update = Update { weights, gradient, learning_rate, step: count };
            let proposed = self.0.update(&update, state)?;
            // A wrong shape is refused by the caller, so it must not be broadcast here.
            match decay != 0.0 && proposed.shape() == update.weights.shape() {
                true => proposed.sub(&update.weights.scale(decay)?),
                false => Ok(proposed),
            }
        };
        CustomUpdate { parameter, moments, name: self.0.name(), count, propose: Box::new(propose) }
    }
}

impl PartialEq for CustomRule {
    fn eq(&self, other: &Self) -> bool {
        self.0.name() == other.0.name()
    }
}

impl fmt::Debug for CustomRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.name())
    }
}
