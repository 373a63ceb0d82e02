use tealight_core::internal::Cell;
use tealight_core::{Result, Tensor};

use super::Recurrent;

/// A gated recurrent unit layer, with PyTorch's formulas. Its shapes are those of
/// [`Lstm`](crate::Lstm), and its state is the hidden state alone.
///
/// The initial weights follow Keras: Glorot-uniform and orthogonal.
pub struct Gru(pub(super) Recurrent);

impl Gru {
    /// A layer that gives its hidden state at every position.
    pub fn new(inputs: usize, width: usize) -> Self {
        Self(Recurrent::new("Gru", Cell::Gru, inputs, width))
    }

    /// Gives only each sequence's last hidden state, `[examples, width]`.
    #[must_use]
    pub fn last(mut self) -> Self {
        self.0.is_last_only = true;
        self
    }

    /// Starts from `initial`, `[examples, width]`, or from zeros, and also returns the state at
    /// each sequence's end.
    pub fn forward_from(
        &self,
        input: &Tensor,
        initial: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let (output, mut state) = self.0.run(input, initial.as_slice(), true)?;
        Ok((output, state.remove(0)))
    }
}

delegate_layer!(Gru);
