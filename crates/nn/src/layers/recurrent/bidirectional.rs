use tealight_core::{Result, Tensor};

use super::Recurrent;
use crate::{Gru, Layer, Lstm, Module, Parts};

/// Reads each sequence from both ends and joins the two outputs, which doubles the width.
///
/// With `.last()`, the second half is the state after reading back to the first position. The
/// second direction's parameters end in `_reverse`, as in PyTorch.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Bidirectional, Gru, Layer};
/// let layer = Bidirectional::new(Gru::new(3, 5).last());
/// assert_eq!(layer.forward(&Tensor::new([0.5; 24], [2, 4, 3])?)?.shape(), [2, 10]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Bidirectional([Recurrent; 2]);

impl Bidirectional {
    /// Adds a second direction to an [`Lstm`] or a [`Gru`].
    pub fn new(layer: impl Into<Self>) -> Self {
        layer.into()
    }
}

impl From<Lstm> for Bidirectional {
    fn from(lstm: Lstm) -> Self {
        Self(lstm.0.with_reverse())
    }
}

impl From<Gru> for Bidirectional {
    fn from(gru: Gru) -> Self {
        Self(gru.0.with_reverse())
    }
}

impl Module for Bidirectional {
    fn visit(&self, parts: &mut Parts) {
        self.0.iter().for_each(|direction| direction.visit(parts));
    }
}

impl Layer for Bidirectional {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [forward, backward] = &self.0;
        let _layer = forward.identity.enter();
        let halves = [&forward.forward(input)?, &backward.forward(input)?];
        Tensor::concatenate(&halves, halves[0].shape().len() - 1)
    }
}
