//! A parameter among several workers.

use parking_lot::Mutex;

use super::{Gradient, Parameter, State, gradient::places_in};
use crate::{
    DType::F32, DryRun, MemoryKind::Gradients, Replica, Result, context::dry_run,
    memory::array::Array, parameter::store::Store,
};

#[doc(hidden)]
impl Parameter {
    /// Whether this thread's replica uses the first one's values, as all do with a pinned parameter.
    pub fn is_borrowed(&self) -> bool {
        self.state().is_borrowed()
    }

    /// Takes on what a user may have changed, which only the first replica sees.
    pub fn follow_first_replica(&self) {
        if Replica::current() == 0 {
            return;
        }
        let (mut own, first) = (self.state(), self.0.state.first().lock());
        (own.is_frozen, own.is_row_wise, own.is_table) =
            (first.is_frozen, first.is_row_wise, first.is_table);
        if first.is_pinned {
            (own.is_pinned, own.device, own.version, own.values) =
                (true, first.device, first.version, None);
        }
    }

    /// Frees all replicas but the first.
    pub fn drop_replicas(&self) {
        for state in self.0.state.others() {
            *state.lock() = self.blank_state().into_inner();
        }
    }

    /// Frees optimizer state that another worker keeps.
    pub fn forget_values(&self) {
        let mut state = self.state();
        (state.values, state.source) = (None, None);
    }
}

impl Parameter {
    pub(super) fn real_state(&self) -> &Mutex<State> {
        self.0.state.current(|| self.blank_state())
    }

    fn blank_state(&self) -> Mutex<State> {
        Mutex::new(self.0.state.first().lock().understudy())
    }

    /// Shows the values to `read`, wherever this replica has them from.
    pub(super) fn with_values<T>(
        &self,
        state: &mut State,
        read: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        let owner = state.enter();
        let mut first =
            (state.is_borrowed() && !dry_run::is_running()).then(|| self.0.state.first().lock());
        let values = match &mut first {
            Some(first) => self.settled(first)?,
            None if state.is_borrowed() => DryRun::off_the_books(|| self.settled(state))?,
            None => self.settled(state)?,
        };
        drop(owner);
        read(values)
    }

    pub(crate) fn is_table(&self) -> bool {
        let state = self.state();
        state.is_table || state.is_row_wise
    }

    /// Whether the values are still those that all workers last had.
    pub(crate) fn is_agreed(&self) -> bool {
        let state = self.state();
        state.agreed_version == Some(state.version)
    }

    pub(crate) fn mark_as_agreed(&self) {
        let mut state = self.state();
        state.agreed_version = Some(state.version);
    }

    /// The ids of the gradient's rows, if it is only a few.
    pub(crate) fn gradient_rows(&self) -> Option<Vec<u32>> {
        match &self.state().gradient {
            Some(Gradient::Rows { ids, .. }) => Some(ids.clone()),
            _ => None,
        }
    }

    /// Takes out the gradient, whole or as these rows, with zeros where there was none.
    pub(crate) fn take_gradient(&self, ids: Option<&[u32]>) -> Result<Store> {
        let (_owner, mut state) = (self.enter(), self.state());
        let (shape, device) = (self.shape(), state.device);
        let zeros = |shape: &[usize]| Array::new(device, Gradients, F32, shape)?.filled(0.0);
        let values = match (state.gradient.take(), ids) {
            (Some(Gradient::Rows { ids: own, values }), Some(ids)) => {
                values.gather(Gradients, F32, &places_in(&own, ids.iter().copied()))?
            }
            (_, Some(ids)) => zeros(&[&[ids.len()], &shape[1..]].concat())?,
            (Some(gradient), None) if state.is_streamed() => {
                return gradient.into_store(shape, state.home());
            }
            (None, None) if state.is_streamed() => {
                return Store::zeros(state.home(), Gradients, shape);
            }
            (Some(gradient), None) => gradient.to_dense(shape, device)?,
            (None, None) => zeros(shape)?,
        };
        values.writable(Gradients).map(Store::Memory)
    }

    /// Puts back what [`take_gradient`](Self::take_gradient) gave for the same ids.
    pub(crate) fn put_gradient(&self, gradient: Store, ids: Option<Vec<u32>>) {
        let mut state = self.state();
        state.gradient = Some(match (gradient, ids) {
            (Store::Memory(values), Some(ids)) => Gradient::Rows { ids, values },
            (Store::Memory(values), None) if !state.is_streamed() => Gradient::Dense(values),
            (resting, _) => Gradient::Resting(resting),
        });
    }
}
