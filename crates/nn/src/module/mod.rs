//! The `Module` trait, the walk over a model's parts, and blocks.

mod arrangement;
mod batch_statistics;
mod block;
mod debug;
mod parts;
mod summary;

use std::path::Path;

pub use arrangement::{Arrangement, Handling};
pub use batch_statistics::BatchStatistics;
pub(crate) use batch_statistics::StatisticsSlot;
pub use block::Block;
pub use debug::debug_module;
pub(crate) use parts::ModuleTree;
pub use parts::{Part, Parts};
pub use summary::{Summary, SummaryRow};
use tealight_core::{Device, ErrorKind, Parameter, Precision, Result, Tensor};

use crate::weights;

/// Anything made of parameters and other modules. Derive it for a struct of your own.
///
/// A parameter's name is the path of fields that leads to it, as in PyTorch. One that is reached
/// by several paths (tied weights) is counted and saved once, under the first. Parameters that are
/// named `x[0]`, `x[1]` and so on are saved as one tensor `x`, joined along their first dimension.
///
/// ```
/// # extern crate tealight_nn as tealight;
/// # use tealight::{Dense, Layer, Module};
/// # use tealight_core::{Result, Tensor};
/// /// Scales each feature by a learnt gate: `[rows, width]` to `[rows, width]`.
/// #[derive(Module)]
/// struct Gate {
///     opening: Dense,
/// }
///
/// impl Layer for Gate {
///     fn forward(&self, input: &Tensor) -> Result<Tensor> {
///         self.opening.forward(input)?.sigmoid()?.mul(input)
///     }
/// }
///
/// # fn main() {
/// let gate = Gate { opening: Dense::new(3, 3) };
/// assert_eq!(gate.named_parameters()[0].0, "opening.weight");
/// assert_eq!(gate.parameter_count(), 3 * 3 + 3);
/// # }
/// ```
pub trait Module: Send + Sync + 'static {
    /// Adds each parameter and each child to `parts`, always in the same order.
    fn visit(&self, parts: &mut Parts);

    /// What summaries and errors call this kind of module. Default: the type's name.
    fn kind(&self) -> &'static str {
        let name = std::any::type_name::<Self>();
        let path = name.split_once('<').map_or(name, |(path, _)| path);
        path.rsplit_once("::").map_or(path, |(_, name)| name)
    }

    /// Every parameter once, with its name.
    fn named_parameters(&self) -> Vec<(String, Parameter)> {
        let nodes = ModuleTree::of(self).parameters;
        nodes.into_iter().map(|node| (node.name, node.parameter)).collect()
    }

    /// Every parameter once, the frozen ones included.
    fn parameters(&self) -> Vec<Parameter> {
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
    }

    /// The number of weights.
    fn parameter_count(&self) -> usize {
        self.parameters().iter().map(Parameter::element_count).fold(0, usize::saturating_add)
    }

    /// Names every part, seeds the weights that have no values yet, and places those that are not
    /// pinned on `device`. Allocates nothing. A `Trainer` calls this; a hand-written loop calls it
    /// once, on the whole model.
    fn prepare(&self, device: Device, seed: u64) {
        ModuleTree::of(self).prepare(device, seed);
    }

    /// Each layer's type, device, shape, parameter count and bytes. `Trainer::summary` shows them
    /// on the trainer's device and in its precision.
    fn summary(&self) -> Summary {
        Summary::new(self, ModuleTree::of(self).default_device(), Precision::F32)
    }

    /// Writes the weights as a safetensors file that PyTorch's `load_state_dict` takes. An existing
    /// file is replaced atomically, and the same weights always give the same bytes.
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        weights::save(&self.named_parameters(), path.as_ref())
    }

    /// Loads the weights from a safetensors file. If a name or a shape does not match, nothing
    /// changes. Weights that have not been used yet are read on their first use, straight to their
    /// device, and frozen ones [stay in the file](Parameter::is_in_file). Meanwhile the file may be
    /// moved or replaced, but not overwritten in place.
    ///
    /// A run's file leaves out a decoder's frozen base. Load that first: another is refused.
    fn load(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        weights::load(&self.named_parameters(), path.as_ref())
    }

    /// See [`Block::on`].
    fn on(self, device: Device) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).on(device)
    }

    /// See [`Block::precision`].
    fn precision(self, precision: Precision) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).precision(precision)
    }

    /// See [`Block::recomputed`].
    fn recomputed(self) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).recomputed()
    }

    /// See [`Block::examples_at_a_time`].
    fn examples_at_a_time(self, examples: usize) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).examples_at_a_time(examples)
    }

    /// See [`Block::optimizer_offloaded`].
    fn optimizer_offloaded(self) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).optimizer_offloaded()
    }

    /// See [`Block::streamed`].
    fn streamed(self) -> Block<Self>
    where
        Self: Sized,
    {
        Block::new(self).streamed()
    }

    /// Freezes all of the module's parameters. [`Parameter::set_frozen`] can unfreeze them.
    #[must_use]
    fn frozen(self) -> Self
    where
        Self: Sized,
    {
        self.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
        self
    }
}

/// A module with one input tensor and one output tensor.
pub trait Layer: Module {
    /// Computes the output. It must have no side effects, because the library may run it again, or
    /// on a part of the batch.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

/// A module that the built-in tasks can call. Every [`Layer`] is one; implement it for a model
/// with several inputs.
///
/// ```
/// # extern crate tealight_nn as tealight;
/// # use tealight::{Dense, Layer, Model, Module};
/// # use tealight_core::{Result, Tensor};
/// /// The distance between two inputs after a shared layer.
/// #[derive(Module)]
/// struct Siamese {
///     shared: Dense,
/// }
///
/// impl Model for Siamese {
///     fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
///         let [first, second] = inputs else { return Err("Siamese takes two inputs".into()) };
///         self.shared.forward(first)?.sub(&self.shared.forward(second)?)?.abs()?.sum(1)
///     }
/// }
///
/// # fn main() -> Result<()> {
/// let (model, input) = (Siamese { shared: Dense::new(2, 4) }, Tensor::new([1.0, 2.0], [1, 2])?);
/// assert_eq!(model.run(&[input.clone(), input])?.to_vec()?, [0.0]);
/// # Ok(())
/// # }
/// ```
pub trait Model: Module {
    /// Computes the output from one tensor for each input of a batch.
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor>;
}

impl<L: Layer + ?Sized> Model for L {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        match inputs {
            [input] => self.forward(input),
            _ => Err(ErrorKind::Model.error(format!(
                "{} takes one input, but the examples have {}. For several, implement `Model` on a \
                 struct of your own",
                self.kind(),
                inputs.len()
            ))),
        }
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, parts: &mut Parts) {
        M::visit(self, parts);
    }

    fn kind(&self) -> &'static str {
        M::kind(self)
    }
}

impl<L: Layer + ?Sized> Layer for Box<L> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        L::forward(self, input)
    }
}
