use tealight_core::internal::Cell;
use tealight_core::{Result, Tensor};

use super::Recurrent;

/// A long short-term memory layer, with PyTorch's formulas and both of its biases.
///
/// | Input | Output |
/// |---|---|
/// | packed sequences `[tokens, inputs]` | `[tokens, width]` |
/// | `[examples, time, inputs]` | `[examples, time, width]` |
/// | ids `[tokens]` or `[examples, time]`, which stand for one-hot rows | the same |
///
/// The initial weights follow Keras: Glorot-uniform, orthogonal, and a forget bias of 1.
///
/// ```
/// # use tealight_core::{Rows, Tensor};
/// # use tealight_nn::{Layer, Lstm};
/// let two_lines = Tensor::ids([3, 1, 4, 1, 5], [5])?.with_rows(Rows::sequences([3, 2])?)?;
/// assert_eq!(Lstm::new(6, 8).forward(&two_lines)?.shape(), [5, 8]);
/// assert_eq!(Lstm::new(6, 8).last().forward(&two_lines)?.shape(), [2, 8]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Lstm(pub(super) Recurrent);

/// What an [`Lstm`] carries from step to step.
#[derive(Clone, Debug)]
pub struct LstmState {
    /// `[examples, width]`.
    pub hidden: Tensor,
    /// `[examples, width]`, in float32 under every precision.
    pub cell: Tensor,
}

impl Lstm {
    /// A layer that gives its hidden state at every position.
    pub fn new(inputs: usize, width: usize) -> Self {
        Self(Recurrent::new("Lstm", Cell::Lstm, inputs, width))
    }

    /// Gives only each sequence's last hidden state, `[examples, width]`.
    #[must_use]
    pub fn last(mut self) -> Self {
        self.0.is_last_only = true;
        self
    }

    /// Starts from `initial`, or from zeros, and also returns the state at each sequence's end.
    pub fn forward_from(
        &self,
        input: &Tensor,
        initial: Option<&LstmState>,
    ) -> Result<(Tensor, LstmState)> {
        let initial =
            Vec::from_iter(initial.into_iter().flat_map(|state| [&state.hidden, &state.cell]));
        let (output, state) = self.0.run(input, &initial, true)?;
        Ok((output, LstmState { hidden: state[0].clone(), cell: state[1].clone() }))
    }
}

delegate_layer!(Lstm);
