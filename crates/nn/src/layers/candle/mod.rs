mod discovery;
mod pooling;

use candle_core::{DType, ModuleT, Tensor as CandleTensor};
use candle_nn::VarBuilder;
pub use pooling::max_pool2d;
use tealight_core::internal::{CandleCache, CandleCall, LayerIdentity, ParameterExt};
use tealight_core::{Parameter, Pass, Precision, Result, Tensor};

use crate::{Layer, Module, Parts};

/// Takes the weights, the input and whether the pass is training.
type Computation =
    Box<dyn Fn(VarBuilder<'static>, &CandleTensor, bool) -> CandleResult + Send + Sync>;
type CandleResult<T = CandleTensor> = candle_core::Result<T>;

/// A candle or candle-nn computation as a layer, in float32, differentiated by candle.
///
/// Some of candle's ops silently drop their gradient, and some give a wrong one. Here both are
/// errors: the first training pass compares candle's gradients with finite differences, which
/// detect an error of more than about 10%. Use [`max_pool2d`] in place of candle's own.
///
/// As in PyTorch, freezing the layer does not stop batch normalisation's running statistics.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{CandleLayer, Layer, Module};
/// let activation = CandleLayer::new(|weights| candle_nn::prelu(Some(4), weights))?;
/// assert_eq!(activation.parameter_count(), 4);
///
/// let images = Tensor::new([0.5; 2 * 64], [2, 4, 4, 4])?;
/// assert_eq!(activation.forward(&images)?.shape(), [2, 4, 4, 4]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct CandleLayer {
    learnt: Vec<(String, Parameter)>,
    /// Batch normalisation's running statistics.
    statistics: Vec<(String, Parameter)>,
    computation: Computation,
    cache: CandleCache,
    is_trusted: bool,
    identity: LayerIdentity,
}

impl CandleLayer {
    /// Wraps the module that `build` makes. The tensors that `build` requests from the `VarBuilder`
    /// become this layer's parameters, with candle's names and initial distributions. `build` is
    /// called in every pass.
    pub fn new<M: ModuleT>(
        build: impl Fn(VarBuilder<'static>) -> CandleResult<M> + Send + Sync + 'static,
    ) -> Result<Self> {
        let identity = LayerIdentity::new("CandleLayer");
        let _layer = identity.enter();
        let is_statistic = |(name, _): &(String, Parameter)| {
            name.ends_with("running_mean") || name.ends_with("running_var")
        };
        let (statistics, learnt): (Vec<_>, _) =
            discovery::parameters_of(&build)?.into_iter().partition(is_statistic);
        statistics.iter().for_each(|(_, statistic)| statistic.mark_as_statistic(false));
        let computation: Computation = Box::new(move |weights, input, is_training| {
            build(weights)?.forward_t(input, is_training)
        });
        Ok(Self { learnt, statistics, identity, ..Self::of(computation) })
    }

    /// A layer without parameters, such as `|images| candle_nn::ops::pixel_shuffle(images, 2)`.
    pub fn function(
        function: impl Fn(&CandleTensor) -> CandleResult + Send + Sync + 'static,
    ) -> Self {
        Self::of(Box::new(move |_, input, _| function(input)))
    }

    /// Skips the comparison with finite differences, for a computation that alters its gradient on
    /// purpose. A missing gradient is still an error.
    #[must_use]
    pub fn trust_gradients(self) -> Self {
        Self { is_trusted: true, ..self }
    }

    fn of(computation: Computation) -> Self {
        Self {
            learnt: Vec::new(),
            statistics: Vec::new(),
            computation,
            cache: CandleCache::default(),
            is_trusted: false,
            identity: LayerIdentity::new("CandleLayer"),
        }
    }

    fn named(&self) -> impl Iterator<Item = &(String, Parameter)> {
        self.learnt.iter().chain(&self.statistics)
    }
}

impl Module for CandleLayer {
    fn visit(&self, parts: &mut Parts) {
        parts.set_placement(None, Some(Precision::F32));
        parts.add_site(&self.identity);
        self.named().for_each(|(name, parameter)| parts.add(name, parameter));
    }
}

impl Layer for CandleLayer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let with_weights = self.named().next().map(|(_, parameter)| parameter.device());
        let device = with_weights.or(Pass::current_device()).unwrap_or(input.device());
        let (candle_device, is_training) = (device.to_candle()?, Pass::is_training());
        let computation = |operands: &[CandleTensor]| {
            let weights =
                self.named().map(|(name, _)| name.clone()).zip(operands[1..].iter().cloned());
            let weights = VarBuilder::from_tensors(weights.collect(), DType::F32, &candle_device);
            (self.computation)(weights, &operands[0], is_training)
        };
        let weights =
            self.named().map(|(name, parameter)| (format!("`{name}`"), parameter.tensor()));
        let operands = [("the input".into(), input.clone())].into_iter().chain(weights).collect();
        let call = CandleCall {
            device,
            operands,
            inputs: 1,
            statistics: self.statistics.len(),
            computation: &computation,
            cache: &self.cache,
        };

        if is_training {
            call.check_repeatable()?;
        }
        if !self.is_trusted {
            call.audit()?;
        }
        let (output, statistics) = call.run()?;
        for ((_, statistic), values) in
            self.statistics.iter().zip(statistics).filter(|_| is_training)
        {
            statistic.set_at_next_step(&values)?;
        }
        match input.rows().filter(|rows| output.shape().first() == Some(&rows.row_count())) {
            Some(rows) => output.with_rows(rows.clone()),
            None => Ok(output),
        }
    }
}
