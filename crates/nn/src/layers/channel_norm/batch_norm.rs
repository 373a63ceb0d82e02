use tealight_core::internal::{
    LayerIdentity, ParameterExt, RunningStatistics, Statistics, expect_pass,
};
use tealight_core::{Initializer, Parameter, Pass, Result, Tensor};

use super::fused::{Affine, FusedNorm, Norm};
use crate::module::StatisticsSlot;
use crate::{BatchStatistics, Layer, Module, Parts};

/// Normalises each channel over the batch, with a learnt scale and shift: `[examples, channels, ..]`
/// to the same. It is PyTorch's `BatchNorm1d` and `BatchNorm2d`.
///
/// Training takes the [batch's statistics](Self::statistics), and moves the running ones once a
/// step. Inference takes the running ones. All are float32 under every precision. As in PyTorch,
/// freezing the layer's weights does not stop them.
///
/// ```
/// # use tealight_core::{Pass, Tensor};
/// # use tealight_nn::{BatchNorm, Layer};
/// let (norm, input) = (BatchNorm::new(1).epsilon(1e-12), Tensor::new([3.0, 7.0], [2, 1])?);
/// assert_eq!(Pass::inference().run(|| norm.forward(&input))?.to_vec()?, [3.0, 7.0]);
/// assert_eq!(Pass::training(0, 0).run(|| norm.forward(&input))?.to_vec()?, [-1.0, 1.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct BatchNorm {
    affine: Affine,
    running: RunningStatistics,
    statistics: StatisticsSlot,
}

impl BatchNorm {
    /// The weight and the running variance start at one, and all else at zero.
    pub fn new(channels: usize) -> Self {
        let statistic = |shape: &[usize], value| {
            let statistic = Parameter::new(shape, Initializer::Constant(value));
            statistic.mark_as_statistic(shape.is_empty());
            statistic
        };
        Self {
            affine: Affine::new(channels, LayerIdentity::new("BatchNorm")),
            running: RunningStatistics {
                mean: statistic(&[channels], 0.0),
                variance: statistic(&[channels], 1.0),
                batches: statistic(&[], 0.0),
                momentum: 0.1,
            },
            statistics: StatisticsSlot::default(),
        }
    }

    /// What is added to the variance. Default: 1e-5, as in PyTorch; Keras has 1e-3.
    #[must_use]
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        self.affine.epsilon = epsilon;
        self
    }

    /// The new batch's share in the running statistics. Default: 0.1, as in PyTorch. Keras's
    /// momentum is the old values' share, so its 0.99 is 0.01 here.
    #[must_use]
    pub fn momentum(mut self, momentum: f32) -> Self {
        self.running.momentum = momentum;
        self
    }

    /// What training takes its statistics from. [`BatchStatistics::apply`] sets this for a whole
    /// model. Default: the whole batch.
    #[must_use]
    pub fn statistics(self, statistics: BatchStatistics) -> Self {
        self.statistics.set(statistics);
        self
    }

    /// This layer with a convolution before it, or a residual, an activation or pooling after it.
    pub fn fused(&self) -> FusedNorm<'_> {
        FusedNorm::new(self)
    }

    /// `[channels]`.
    pub fn weight(&self) -> &Parameter {
        &self.affine.weight
    }

    /// `[channels]`.
    pub fn bias(&self) -> &Parameter {
        &self.affine.bias
    }

    /// `[channels]`.
    pub fn running_mean(&self) -> &Parameter {
        &self.running.mean
    }

    /// `[channels]`. It follows the unbiased variance, as in PyTorch.
    pub fn running_var(&self) -> &Parameter {
        &self.running.variance
    }

    /// The number of steps that have moved the running statistics, up to 2²⁴. It has no dimensions.
    pub fn num_batches_tracked(&self) -> &Parameter {
        &self.running.batches
    }
}

impl Norm for BatchNorm {
    fn affine(&self) -> &Affine {
        &self.affine
    }

    fn current_statistics(&self) -> Result<Statistics<'_>> {
        let running = &self.running;
        Ok(match self.statistics.get() {
            BatchStatistics::Frozen => Statistics::Running(running),
            _ if !Pass::is_training() => expect_pass().map(|()| Statistics::Running(running))?,
            BatchStatistics::WholeBatch => Statistics::Batch(Some(running)),
            BatchStatistics::Groups(examples) => Statistics::ExampleGroups(examples, running),
        })
    }
}

impl Module for BatchNorm {
    fn visit(&self, parts: &mut Parts) {
        // A checkpoint compares this, and so refuses to go on under another choice.
        let channels = self.weight().element_count();
        parts.describe(match self.statistics.get() {
            BatchStatistics::WholeBatch => channels.to_string(),
            BatchStatistics::Groups(examples) => format!("{channels}, by {examples} examples"),
            BatchStatistics::Frozen => format!("{channels}, frozen statistics"),
        });
        parts.attach(self.statistics.clone());
        self.affine.add_to(parts);
        parts.add("running_mean", self.running_mean());
        parts.add("running_var", self.running_var());
        parts.add("num_batches_tracked", self.num_batches_tracked());
    }
}

impl Layer for BatchNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.fused().forward(input.clone())
    }
}
