//! The update rules, with PyTorch's formulas.

use std::sync::Arc;

use tealight_core::internal::{ParameterExt, Rule};
use tealight_core::{Error, Parameter, Result};

use super::custom::{CustomRule, UpdateRule};

/// An update rule and its constants: an [`Adam`], [`AdamW`], [`Sgd`] or [`RmsProp`], or a
/// [`custom`](Self::custom) one.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Algorithm {
    pub(crate) learning_rate: f64,
    weight_decay: f64,
    decays_vectors: bool,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Fused(FusedRule),
    Custom(CustomRule),
}

/// The rules that have a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FusedRule {
    Sgd { momentum: f64 },
    Adam { betas: [f64; 2], epsilon: f64 },
    RmsProp { smoothing: f64, epsilon: f64 },
}

/// Adam, with Keras's constants.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Adam {
    learning_rate: f64,
    betas: [f64; 2],
    epsilon: f64,
}

impl Adam {
    /// The usual learning rate is `1e-3`.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], epsilon: 1e-7 }
    }

    /// The decay rates of the gradient's running mean and mean square. Default: 0.9, 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Default: `1e-7`, as in Keras. PyTorch has `1e-8`.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

/// Adam with decoupled weight decay, with PyTorch's constants.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct AdamW {
    adam: Adam,
    weight_decay: f64,
    decays_vectors: bool,
}

impl AdamW {
    /// The usual learning rate is `1e-3`, and `5e-5` for fine-tuning.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            adam: Adam::new(learning_rate).epsilon(1e-8),
            weight_decay: 0.01,
            decays_vectors: true,
        }
    }

    /// As [`Adam::betas`]. Default: 0.9, 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { adam: self.adam.betas(first, second), ..self }
    }

    /// Default: `1e-8`.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { adam: self.adam.epsilon(epsilon), ..self }
    }

    /// Each step multiplies the weights by `1 - learning_rate * weight_decay`. Default: 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Whether parameters of one dimension, which are biases and norms, decay too. Default: `true`.
    pub fn decay_vectors(self, decays_vectors: bool) -> Self {
        Self { decays_vectors, ..self }
    }
}

/// Stochastic gradient descent.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sgd {
    learning_rate: f64,
    momentum: f64,
}

impl Sgd {
    /// Plain descent, which keeps no state.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, momentum: 0.0 }
    }

    /// Default: 0.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }
}

/// RMSprop, with Keras's constants.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RmsProp {
    learning_rate: f64,
    smoothing: f64,
    epsilon: f64,
}

impl RmsProp {
    /// The usual learning rate is `1e-3`.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, smoothing: 0.9, epsilon: 1e-7 }
    }

    /// The decay rate of the gradient's running mean square. Default: 0.9, Keras's `rho`. PyTorch's
    /// `alpha` is 0.99.
    pub fn smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Default: `1e-7`, as in Keras. PyTorch has `1e-8`.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

impl From<Adam> for Algorithm {
    fn from(Adam { learning_rate, betas, epsilon }: Adam) -> Self {
        Self::new(learning_rate, Kind::Fused(FusedRule::Adam { betas, epsilon }))
    }
}

impl From<AdamW> for Algorithm {
    fn from(AdamW { adam, weight_decay, decays_vectors }: AdamW) -> Self {
        Self { weight_decay, decays_vectors, ..adam.into() }
    }
}

impl From<Sgd> for Algorithm {
    fn from(Sgd { learning_rate, momentum }: Sgd) -> Self {
        Self::new(learning_rate, Kind::Fused(FusedRule::Sgd { momentum }))
    }
}

impl From<RmsProp> for Algorithm {
    fn from(RmsProp { learning_rate, smoothing, epsilon }: RmsProp) -> Self {
        Self::new(learning_rate, Kind::Fused(FusedRule::RmsProp { smoothing, epsilon }))
    }
}

impl Algorithm {
    /// An optimizer of your own, with this learning rate.
    pub fn custom(rule: impl UpdateRule, learning_rate: f64) -> Self {
        Self::new(learning_rate, Kind::Custom(CustomRule(Arc::new(rule))))
    }

    /// Decoupled decay, as in [`AdamW`]: each step also takes `learning_rate * weight_decay` times
    /// the old weights off. Default: 0, or an `AdamW`'s own.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    fn new(learning_rate: f64, kind: Kind) -> Self {
        Self { learning_rate, weight_decay: 0.0, decays_vectors: true, kind }
    }

    /// Checkpoints store these names, so they must not change.
    pub(crate) fn name(&self) -> String {
        match &self.kind {
            Kind::Fused(FusedRule::Sgd { momentum: 0.0 }) => "SGD".into(),
            Kind::Fused(FusedRule::Sgd { .. }) => "SGD with momentum".into(),
            Kind::Fused(FusedRule::Adam { .. }) => "Adam".into(),
            Kind::Fused(FusedRule::RmsProp { .. }) => "RMSprop".into(),
            // Marked, so that it never passes for a built-in rule of the same name.
            Kind::Custom(rule) => format!("{} (custom)", rule.0.name()),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let require = |holds: bool, setting, value: f64, expected| {
            holds.then_some(()).ok_or_else(|| Error::setting(setting, value, expected))
        };
        let amount = |setting, value: f64| {
            require(value >= 0.0 && value.is_finite(), setting, value, "0 or more")
        };
        let share = |setting, value| {
            require((0.0..1.0).contains(&value), setting, value, "at least 0 and below 1")
        };
        let small = |epsilon: f64| {
            require(epsilon as f32 > 0.0 && epsilon.is_finite(), "epsilon", epsilon, "above 0")
        };
        amount("the learning rate", self.learning_rate)?;
        amount("the weight decay", self.weight_decay)?;
        match self.kind {
            Kind::Custom(_) => Ok(()),
            Kind::Fused(FusedRule::Sgd { momentum }) => share("the momentum", momentum),
            Kind::Fused(FusedRule::Adam { betas, epsilon }) => {
                share("a beta", betas[0]).and(share("a beta", betas[1])).and(small(epsilon))
            }
            Kind::Fused(FusedRule::RmsProp { smoothing, epsilon }) => {
                share("the smoothing", smoothing).and(small(epsilon))
            }
        }
    }

    /// The state for a parameter, which is not allocated yet. A custom rule's has 32 bits, because
    /// the 8-bit codes suit only the built-in moments.
    pub(super) fn new_state(&self, parameter: &Parameter, wants_8_bits: bool) -> Vec<Parameter> {
        match &self.kind {
            Kind::Fused(fused) => {
                let states = 0..fused.rule(1, false).0.states();
                states.map(|_| parameter.new_optimizer_state(wants_8_bits)).collect()
            }
            Kind::Custom(rule) => {
                let shapes = rule.0.state_shapes(parameter.shape()).into_iter();
                shapes.map(|shape| parameter.new_optimizer_state_of(shape)).collect()
            }
        }
    }

    pub(super) fn weight_decay_of(&self, parameter: &Parameter) -> f64 {
        if self.decays_vectors || parameter.shape().len() > 1 { self.weight_decay } else { 0.0 }
    }
}

impl FusedRule {
    /// The rule for a parameter's `count`-th update, from 1, and a factor for the learning rate.
    pub(super) fn rule(self, count: u64, is_row_wise: bool) -> (Rule, f64) {
        match self {
            Self::Sgd { momentum: 0.0 } => (Rule::Plain, 1.0),
            Self::Sgd { momentum } => (Rule::Momentum { momentum: momentum as f32 }, 1.0),
            Self::RmsProp { smoothing, epsilon } => {
                (Rule::RmsProp { rate: (1.0 - smoothing) as f32, epsilon: epsilon as f32 }, 1.0)
            }
            Self::Adam { betas, epsilon } => {
                let [first, second] = betas.map(|beta| 1.0 - beta.powf(count as f64));
                // `SparseAdam` corrects the bias after adding epsilon, and `Adam` before.
                let (root_scale, factor) = match is_row_wise {
                    true => (1.0, second.sqrt() / first),
                    false => (1.0 / second.sqrt(), 1.0 / first),
                };
                let [first_rate, second_rate] = betas.map(|beta| (1.0 - beta) as f32);
                let (root_scale, epsilon) = (root_scale as f32, epsilon as f32);
                (Rule::Adam { first_rate, second_rate, root_scale, epsilon }, factor)
            }
        }
    }
}
