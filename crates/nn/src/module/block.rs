use std::any::TypeId;
use std::sync::Arc;

use tealight_core::internal::{
    Forward, GroupCheck, LayerIdentity, Tier, count_block, in_groups, observe_block, recompute,
};
use tealight_core::{Device, Pass, Precision, Result, Tensor};

use super::arrangement::{Handling, Offload, PlannedHandling};
use super::{BatchStatistics, Layer, Module, ModuleTree, Parts};

/// A module with options for where and how it runs. The planner works on blocks.
///
/// [`Sequential`](crate::Sequential) wraps each layer in a block. In your own struct, `.on(..)`,
/// `.recomputed()` and the like wrap any child. A block does not change parameter names, and its
/// clones share their weights.
pub struct Block<M: ?Sized> {
    module: Arc<M>,
    identity: LayerIdentity,
    options: Options,
    planned: Arc<PlannedHandling>,
    groups: Arc<GroupCheck>,
}

#[derive(Clone, Copy, Default)]
struct Options {
    device: Option<Device>,
    precision: Option<Precision>,
    is_recomputed: bool,
    examples_at_a_time: Option<usize>,
    offload: Offload,
}

impl<M: Module> Block<M> {
    /// A block with no options set.
    pub fn new(module: M) -> Self {
        Self::shared(Arc::new(module))
    }
}

impl<M: Module + ?Sized> Block<M> {
    pub(crate) fn shared(module: Arc<M>) -> Self {
        Self {
            identity: LayerIdentity::new(M::kind(&module)),
            module,
            options: Options::default(),
            planned: Arc::default(),
            groups: Arc::default(),
        }
    }

    /// Keeps the weights, their gradients, their optimizer state and the computation on `device`.
    /// Inputs and gradients are copied between devices as needed. The innermost `on` takes
    /// precedence. Default: the trainer's device.
    #[must_use]
    pub fn on(mut self, device: Device) -> Self {
        self.options.device = Some(device);
        ModuleTree::of(&self).apply_pins();
        self
    }

    /// Runs in this precision, such as [`Precision::F32`] for a layer that overflows in 16 bits.
    /// Default: the trainer's.
    #[must_use]
    pub fn precision(mut self, precision: Precision) -> Self {
        self.options.precision = Some(precision);
        self
    }

    /// Keeps only the block's input, and runs the block again in the backward pass. The gradients
    /// are the same, dropout included.
    #[must_use]
    pub fn recomputed(mut self) -> Self {
        self.options.is_recomputed = true;
        self
    }

    /// Runs the block on groups of this many examples. If the block is also
    /// [recomputed](Self::recomputed), only one group's activations are in memory at once. This is
    /// an error for a block that mixes examples, as batch norm does with the whole batch's statistics.
    #[must_use]
    pub fn examples_at_a_time(mut self, examples: usize) -> Self {
        self.options.examples_at_a_time = Some(examples);
        self
    }

    /// Offloads the optimizer state, and updates the weights there: on the host for a block on a
    /// GPU, and on disk for a block on the CPU.
    #[must_use]
    pub fn optimizer_offloaded(mut self) -> Self {
        self.options.offload = self.options.offload.max(Offload::Optimizer);
        self
    }

    /// Offloads the weights and gradients as well as the optimizer state, and loads them one layer
    /// at a time. If the block is [recomputed](Self::recomputed), its input is offloaded too.
    #[must_use]
    pub fn streamed(mut self) -> Self {
        self.options.offload = Offload::Everything;
        self
    }

    pub(crate) fn planned(&self) -> Handling {
        *self.planned.lock()
    }

    /// The wrapped module. Calling it directly bypasses the block's options.
    pub fn module(&self) -> &M {
        &self.module
    }

    /// Runs any method of the module through the block, with several inputs or outputs.
    ///
    /// Every tensor that `forward` uses must come through `inputs`.
    ///
    /// ```
    /// # use tealight_core::{Rows, Tensor};
    /// # use tealight_nn::{Gru, Module};
    /// let decoder = Gru::new(2, 3).recomputed();
    /// let input = Tensor::new([0.5; 8], [4, 2])?.with_rows(Rows::sequences([4])?)?;
    /// let state = Tensor::new([0.1; 3], [1, 3])?;
    ///
    /// let [output, state] = decoder.call([&input, &state], |gru, [input, state]| {
    ///     Ok(gru.forward_from(input, Some(state))?.into())
    /// })?;
    /// assert_eq!((output.shape(), state.shape()), (&[4, 3][..], &[1, 3][..]));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn call<const INPUTS: usize, const OUTPUTS: usize>(
        &self,
        inputs: [&Tensor; INPUTS],
        forward: impl Fn(&M, [&Tensor; INPUTS]) -> Result<[Tensor; OUTPUTS]> + Send + Sync + 'static,
    ) -> Result<[Tensor; OUTPUTS]> {
        let (module, computation) = (self.module.clone(), std::any::Any::type_id(&forward));
        let forward = move |inputs: &[Tensor]| {
            Ok(forward(&module, std::array::from_fn(|index| &inputs[index]))?.into())
        };
        let outputs = self.call_with_options(&inputs, computation, Arc::new(forward))?;
        Ok(std::array::from_fn(|index| outputs[index].clone()))
    }

    fn expect_whole_groups(&self, examples: usize) -> Result<()> {
        let divided =
            BatchStatistics::find_groups(&*self.module, |group| !examples.is_multiple_of(group));
        divided.map_or(Ok(()), |mixing| {
            let split = format!("feeding {} {examples} examples at a time", self.identity.owner());
            Err(mixing.refusal(split, "Make `examples_at_a_time` a multiple of that number"))
        })
    }

    fn call_with_options(
        &self,
        inputs: &[&Tensor],
        computation: TypeId,
        forward: Forward,
    ) -> Result<Vec<Tensor>> {
        let Options { device, precision, is_recomputed, examples_at_a_time, offload } =
            self.options;
        let planned = self.planned();
        let _block = self.identity.enter_with(device, precision);
        let to_device = |input: &&Tensor| match device.filter(|_| input.dtype().is_float()) {
            Some(device) => input.to_device(device),
            None => Ok(Tensor::clone(input)),
        };
        let inputs: Vec<Tensor> = inputs.iter().map(to_device).collect::<Result<_>>()?;
        let input_tier = |device| match offload {
            Offload::Everything => planned.parking.max(Tier::below(device)),
            _ => planned.parking,
        };
        let once = |inputs: &[Tensor]| match is_recomputed || planned.is_recomputed {
            true => recompute(inputs, &M::parameters(&self.module), input_tier, forward.clone()),
            false => forward(inputs),
        };
        count_block(|is_plain| {
            if is_plain {
                return forward(&inputs);
            }
            if let Some(examples) = examples_at_a_time.filter(|_| Pass::is_training()) {
                self.expect_whole_groups(examples)?;
            }
            let mut group_size = examples_at_a_time.or(planned.examples_at_a_time);
            let mixing = group_size.map(|size| {
                let computation =
                    (computation, BatchStatistics::WholeBatch.count_in(&*self.module));
                self.groups.mixing(computation, size, &inputs, &*forward)
            });
            if let Some(mixing) = mixing.transpose()?.flatten() {
                if examples_at_a_time.is_some() {
                    let split =
                        format!("feeding {} a few examples at a time", self.identity.owner());
                    return Err(mixing.refusal(
                        split,
                        "Leave `examples_at_a_time` out, or put it on the layers that do not mix",
                    ));
                }
                group_size = None;
            }
            observe_block(|| match group_size {
                Some(examples) => in_groups(examples, &inputs, once),
                None => once(&inputs),
            })
        })
    }
}

impl<M: ?Sized> Clone for Block<M> {
    fn clone(&self) -> Self {
        Self {
            module: self.module.clone(),
            identity: self.identity.clone(),
            options: self.options,
            planned: self.planned.clone(),
            groups: self.groups.clone(),
        }
    }
}

impl<M: Module + ?Sized> Module for Block<M> {
    fn visit(&self, parts: &mut Parts) {
        parts.add_site(&self.identity);
        let Options { device, precision, examples_at_a_time, offload, .. } = self.options;
        parts.add_block(self.planned.clone(), offload, examples_at_a_time.is_some());
        parts.set_placement(device, precision);
        self.module.visit(parts);
    }

    fn kind(&self) -> &'static str {
        M::kind(&self.module)
    }
}

impl<L: Layer + ?Sized> Layer for Block<L> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [output] = self.call([input], |layer, [input]| Ok([layer.forward(input)?]))?;
        Ok(output)
    }
}
