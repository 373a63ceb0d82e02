mod factors;
mod gradient;
mod groups;
pub(crate) mod initializer;
mod origin;
mod placement;
mod replicas;
mod scaler;
mod state;
mod statistics;
pub(crate) mod store;
mod swap;
pub(crate) mod update;
mod values;

use std::{
    fmt,
    sync::{Arc, Weak},
};

pub(crate) use factors::Factors;
pub(crate) use gradient::{Gradient, SlicedGradient};
pub(crate) use groups::Groups;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
pub(crate) use state::State;
pub use statistics::Ownership;
pub(crate) use statistics::{move_statistics_after_backward, move_statistics_before};

use crate::{
    DType, Device, Entered, Error, Initializer, MemoryKind, PerReplica, Result, Tensor,
    autograd::mixing::note_cleared_gradient,
    context::dry_run,
    context::layer_name::unnamed_key,
    memory::array::{Array, element_count},
    parameter::store::PrefetchGroup,
};

/// A shared handle to float32 weights. Clones are the same parameter, which is how weights are tied.
///
/// Making one allocates nothing. Its values appear on first use, or come from a file.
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

pub(crate) struct WeakParameter(Weak<Shared>);

struct Shared {
    shape: Vec<usize>,
    initializer: Initializer,
    kind: MemoryKind,
    is_coded: bool,
    state: PerReplica<Mutex<State>>,
    /// What the rehearsal with this number sees in place of `state`.
    understudy: Mutex<(u64, State)>,
    optimizers: Mutex<Vec<Weak<()>>>,
}

impl Parameter {
    /// A parameter of this shape, on the CPU until a model or a pin says otherwise.
    pub fn new(shape: impl AsRef<[usize]>, initializer: Initializer) -> Self {
        Self::of_kind(shape.as_ref(), initializer, MemoryKind::Weights, false)
    }

    fn of_kind(
        shape: &[usize],
        initializer: Initializer,
        kind: MemoryKind,
        is_coded: bool,
    ) -> Self {
        let state = State::new(unnamed_key());
        let (understudy, state) =
            (Mutex::new((0, state.understudy())), PerReplica::new(Mutex::new(state)));
        Self(Arc::new(Shared {
            shape: shape.to_vec(),
            initializer,
            kind,
            is_coded,
            state,
            understudy,
            optimizers: Mutex::default(),
        }))
    }

    /// The weights, for use in ops. The tensor refers to the parameter, and so follows its updates;
    /// [`detach`](Tensor::detach) it for the values as they are now.
    pub fn tensor(&self) -> Tensor {
        Tensor::of_parameter(self.clone())
    }

    /// The shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of weights.
    pub fn element_count(&self) -> usize {
        element_count(self.shape())
    }

    /// The path in its model, such as `encoder.weight`, once the model has been prepared.
    pub fn name(&self) -> String {
        self.state().name.clone()
    }

    /// Where the weights, their gradient and their optimizer state are.
    pub fn device(&self) -> Device {
        self.state().device
    }

    /// Whether the weights get no gradient and no update.
    pub fn is_frozen(&self) -> bool {
        self.state().is_frozen
    }

    /// Stops or resumes training this parameter. Default: it is trained.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.state().is_frozen = is_frozen;
    }

    /// Whether an update touches only the rows that a batch looked up.
    pub fn is_row_wise(&self) -> bool {
        self.state().is_row_wise
    }

    /// Makes an update touch only the rows that a batch looked up, as PyTorch's `SparseAdam` does.
    /// Default: all rows, those with a gradient of zero too.
    pub fn set_row_wise(&self, is_row_wise: bool) {
        self.state().is_row_wise = is_row_wise;
    }

    /// Whether both handles are one parameter.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Replaces the weights by a copy of `values`, which has the same shape.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        values.note_kept_by("set");
        statistics::move_statistics_with_update()?;
        let values = self.fit(values)?.cast(MemoryKind::Scratch, DType::F32)?;
        self.make_writable()?;
        self.state().overwrite(&values)
    }

    /// The gradient that has accumulated since the last step, as a whole tensor.
    pub fn gradient(&self) -> Result<Option<Tensor>> {
        let state = self.state();
        let dense =
            state.gradient.as_ref().map(|gradient| gradient.to_dense(self.shape(), state.device));
        Ok(dense.transpose()?.map(Tensor::of_gradient))
    }

    /// Throws away the gradient that has accumulated since the last step.
    pub fn clear_gradient(&self) {
        note_cleared_gradient();
        let mut state = self.state();
        (state.gradient, state.visitor) = (None, None);
        let stop = state.stop.clone();
        drop(state);
        stop.iter().for_each(PrefetchGroup::end_tour);
    }

    fn fit(&self, values: &Tensor) -> Result<Array> {
        let _owner = self.enter();
        if values.shape() != self.shape() {
            let (found, name, shape) = (values.shape(), self.name(), self.shape());
            return Err(Error::shape(
                "set",
                format!("was given {found:?} for `{name}`, which is {shape:?}"),
            ));
        }
        values.floats("set")
    }

    pub(crate) fn row_len(&self) -> usize {
        element_count(self.shape().get(1..).unwrap_or_default())
    }

    pub(crate) fn state(&self) -> MappedMutexGuard<'_, State> {
        let number = dry_run::number();
        if number == 0 {
            return MutexGuard::map(self.real_state().lock(), |state| state);
        }
        MutexGuard::map(self.0.understudy.lock(), |(rehearsal, state)| {
            if std::mem::replace(rehearsal, number) != number {
                *state = self.real_state().lock().understudy();
            }
            state
        })
    }

    pub(crate) fn enter(&self) -> Option<Entered> {
        self.state().enter()
    }

    pub(crate) fn downgrade(&self) -> WeakParameter {
        WeakParameter(Arc::downgrade(&self.0))
    }
}

impl WeakParameter {
    pub fn upgrade(&self) -> Option<Parameter> {
        self.0.upgrade().map(Parameter)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Parameter({}, {:?}, {})", self.name(), self.shape(), self.device())
    }
}
