use tealight_core::{Result, Tensor};

use crate::{Layer, LayerNorm};

/// How a Transformer's block joins a branch to its input.
#[derive(Clone, Copy, Default)]
pub(super) struct Residual {
    pub is_pre_norm: bool,
    /// On the branch's output.
    pub dropout: f32,
}

impl Residual {
    pub fn around(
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
