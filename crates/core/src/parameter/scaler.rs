//! Tracks whose loss scale a gradient carries, so that no optimizer divides it by a different scale.

use crate::{Parameter, Result, context};

/// Runs a backward pass. `scaler` is the optimizer's number, if that optimizer scales losses.
pub fn backward_with_scaler(
    scaler: Option<u64>,
    backward: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _scaler = context::replace(|state| &mut state.loss_scaler, scaler);
    backward()
}

impl Parameter {
    /// Notes that the running backward pass is about to add to the gradient.
    pub(crate) fn note_scaler(&self) {
        self.state().gradient.note_scaler(context::with(|state| state.loss_scaler));
    }
}
