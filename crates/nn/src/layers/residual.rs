use tealight_core::{Result, Tensor};

use crate::{Layer, LayerNorm};

/// The residual connection and the norm around one branch of a Transformer block.
#[derive(Clone, Copy, Default)]
pub(super) struct Residual {
    pub is_pre_norm: bool,
    /// The dropout probability of the branch's output.
    pub dropout: f32,
}

impl Residual {
    pub fn apply(
        self,
        norm: &LayerNorm,
        input: &Tensor,
        branch: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.is_pre_norm {
            true => branch(&norm.forward(input)?)?.dropout(self.dropout)?.add(input),
            false => norm.forward_sum(&branch(input)?, self.dropout, input),
        }
    }
}
