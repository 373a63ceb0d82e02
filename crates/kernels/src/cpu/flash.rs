//! Flash attention is only for cards. The CPU's attention keeps its scores in the cache already.

use crate::{Error, FlashAttention, FlashAttentionBackward, Result};

fn refuse(kernel: &'static str) -> Result<()> {
    Err(Error::Contract { kernel, problem: "it runs only on a card".into() })
}

pub(super) fn flash_attention(_: FlashAttention<'_>) -> Result<()> {
    refuse("flash_attention")
}

pub(super) fn flash_attention_backward(_: FlashAttentionBackward<'_>) -> Result<()> {
    refuse("flash_attention_backward")
}
