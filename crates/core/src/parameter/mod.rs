//! Parameters: lazy, shared handles to weights.
//!
//! A [`Parameter`] is a [`Definition`], which never changes, and a [`State`] for each replica.
//! `store` keeps elements on a device, on the host or on disk, and `update` is the optimizer's step.

mod extension;
mod factors;
mod gradient;
mod identity;
mod in_file;
mod initializer;
mod load;
mod narrowed;
mod observations;
mod row_groups;
mod slices;
mod state;
mod statistics;
mod storage;
pub(crate) mod store;
mod training_lock;
pub(crate) mod update;
mod usage;

use std::fmt;
use std::sync::{Arc, Weak};

pub use extension::ParameterExt;
pub(crate) use factors::Factors;
pub use gradient::backward_with_scaler;
pub(crate) use gradient::{Gradient, SlicedGradient};
pub(crate) use in_file::WeightRows;
pub use initializer::Initializer;
pub use narrowed::NarrowedWeights;
pub(crate) use observations::Tally;
use parking_lot::Mutex;
pub(crate) use row_groups::RowGroups;
use state::{State, States};
pub use statistics::{OptimizerClaim, discard_step, discard_unheld_statistics};
pub(crate) use statistics::{move_statistics_after_backward, move_statistics_before};
pub use training_lock::TrainingLock;

use crate::autograd::mixing::note_cleared_gradient;
use crate::memory::array::{Array, element_count};
use crate::{DType, Device, Error, MemoryKind, Result, Tensor};

/// A shared handle to float32 weights. Clones are the same parameter, which is how weights are tied.
///
/// Making one allocates nothing. Its values are initialized on first use, or read from a file.
/// While it is frozen, it may [stay in that file](Self::is_in_file), and in the file's type.
///
/// ```
/// # use tealight_core::{Initializer, Parameter};
/// let weight = Parameter::new([2], Initializer::Constant(3.0));
/// weight.tensor().powf(2.0)?.sum_all()?.backward()?;
/// assert_eq!(weight.gradient()?.unwrap().to_vec()?, [6.0, 6.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameter(Arc<Shared>);

struct WeakParameter(Weak<Shared>);

struct Shared {
    definition: Definition,
    states: States,
    /// The [claims](OptimizerClaim) of the optimizers that hold this parameter.
    optimizers: Mutex<Vec<Weak<()>>>,
    /// The thread that holds a [`TrainingLock`] on this parameter.
    trainer: Mutex<Option<std::thread::ThreadId>>,
    /// The 16-bit type in which a product has last asked for the weights.
    narrowed_to: Mutex<Option<DType>>,
}

/// What is fixed when a parameter is made, and is the same in every replica.
struct Definition {
    shape: Vec<usize>,
    initializer: Initializer,
    /// What the ledger counts the values as: weights, or optimizer state.
    kind: MemoryKind,
    /// Whether the floats hold 8-bit codes of optimizer state. `shape` then counts those floats.
    is_quantized: bool,
}

impl Parameter {
    /// A parameter of this shape. It is on the CPU until its model is placed on a device.
    pub fn new(shape: impl AsRef<[usize]>, initializer: Initializer) -> Self {
        let (shape, kind) = (shape.as_ref().to_vec(), MemoryKind::Weights);
        Self::define(Definition { shape, initializer, kind, is_quantized: false })
    }

    fn define(definition: Definition) -> Self {
        let (optimizers, trainer, narrowed_to) = Default::default();
        Self(Arc::new(Shared {
            definition,
            states: States::new(),
            optimizers,
            trainer,
            narrowed_to,
        }))
    }

    /// The weights, for use in ops. The tensor refers to the parameter and shows its later updates;
    /// [`detach`](Tensor::detach) the tensor to keep the present values.
    pub fn tensor(&self) -> Tensor {
        Tensor::of_parameter(self.clone())
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.definition.shape
    }

    /// The number of weights.
    pub fn element_count(&self) -> usize {
        element_count(self.shape())
    }

    /// The path in its model, such as `encoder.weight`, once the model has been prepared.
    pub fn name(&self) -> String {
        self.state().identity.name().into()
    }

    /// The device on which ops use the weights.
    pub fn device(&self) -> Device {
        self.state().device()
    }

    /// Whether the weights get no gradient and no update.
    pub fn is_frozen(&self) -> bool {
        self.state().identity.options.is_frozen
    }

    /// Stops or resumes training this parameter. Default: it is trained.
    /// A [statistic](Self::is_statistic) stays frozen.
    pub fn set_frozen(&self, is_frozen: bool) {
        let is_frozen = is_frozen || self.is_statistic();
        self.state().identity.options.is_frozen = is_frozen;
    }

    /// Whether an update touches only the rows that a batch looked up.
    pub fn is_row_wise(&self) -> bool {
        self.state().identity.options.is_row_wise
    }

    /// Makes an update touch only the rows that a batch looked up, as PyTorch's `SparseAdam` does.
    /// Default: all rows are updated, including those whose gradient is zero.
    pub fn set_row_wise(&self, is_row_wise: bool) {
        self.state().identity.options.is_row_wise = is_row_wise;
    }

    /// Whether both handles refer to one parameter.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Replaces the weights by a copy of `values`, which has the same shape.
    ///
    /// This counts as a hand-written step: running statistics first take the values that are
    /// waiting from [`set_at_next_step`](Self::set_at_next_step).
    pub fn set(&self, values: &Tensor) -> Result<()> {
        values.note_statistic_by("set");
        statistics::move_all_statistics()?;
        let values = self.checked_values(values)?.cast(MemoryKind::Scratch, DType::F32)?;
        self.change_store(|store| store.write(0, values.view(), values.device()))
    }

    /// The gradient that has accumulated since the last step, as a dense tensor.
    pub fn gradient(&self) -> Result<Option<Tensor>> {
        let state = self.state();
        let dense = state.gradient.get().map(|own| own.to_dense(self.shape(), state.device()));
        Ok(dense.transpose()?.map(Tensor::of_gradient))
    }

    /// Discards the gradient that has accumulated since the last step.
    pub fn clear_gradient(&self) {
        note_cleared_gradient();
        let mut state = self.state();
        state.gradient.take();
        state.storage.device_copy = None;
        let group = state.storage.prefetch_group.clone();
        drop(state);
        group.iter().for_each(store::PrefetchGroup::restart_order);
    }

    /// The elements of `values`, which must be floats of this parameter's shape.
    fn checked_values(&self, values: &Tensor) -> Result<Array> {
        let _layer = self.state().identity.enter();
        if values.shape() != self.shape() {
            let (found, name, shape) = (values.shape(), self.name(), self.shape());
            let problem = format!("was given {found:?} for `{name}`, which is {shape:?}");
            return Err(Error::shape("set", problem));
        }
        values.floats("set")
    }

    /// The number of elements for each index of the first dimension.
    pub(crate) fn row_len(&self) -> usize {
        element_count(self.shape().get(1..).unwrap_or_default())
    }

    /// The shape of `count` rows.
    fn shape_of_rows(&self, count: usize) -> Vec<usize> {
        [&[count], &self.shape()[1..]].concat()
    }

    /// Whether the gradient is expected to be a few rows, as an embedding's is.
    pub(crate) fn is_table(&self) -> bool {
        let options = self.state().identity.options;
        options.is_table || options.is_row_wise
    }

    fn downgrade(&self) -> WeakParameter {
        WeakParameter(Arc::downgrade(&self.0))
    }
}

impl WeakParameter {
    fn upgrade(&self) -> Option<Parameter> {
        self.0.upgrade().map(Parameter)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Parameter({}, {:?}, {})", self.name(), self.shape(), self.device())
    }
}
