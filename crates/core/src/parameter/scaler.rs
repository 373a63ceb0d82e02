//! Tracks whose loss scale a gradient carries, so that no optimizer divides it by a different scale.

use std::cell::Cell;

use crate::{Parameter, Result, Tensor};

thread_local! {
    /// The scaler of the backward pass that is running.
    static SCALER: Cell<Option<u64>> = const { Cell::new(None) };
}

/// [`Tensor::backward_scaled`]. `scaler` is the optimizer's number, if that optimizer scales losses.
pub fn backward_with_scaler(loss: &Tensor, scaler: Option<u64>, scale: f32) -> Result<()> {
    let outer = SCALER.replace(scaler);
    let outcome = loss.backward_scaled(scale);
    SCALER.set(outer);
    outcome
}

impl Parameter {
    /// Notes that the running backward pass is about to add to the gradient.
    pub(crate) fn note_scaler(&self) {
        self.state().gradient.note_scaler(SCALER.get());
    }
}
