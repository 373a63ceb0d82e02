//! Tensors, and the tape that differentiates them.

pub(crate) mod cut;
pub(crate) mod gradient_check;
pub(crate) mod mixing;
pub(crate) mod pass;
pub(crate) mod recomputable;
pub(crate) mod recompute;
pub(crate) mod rows;
pub(crate) mod tape;
pub(crate) mod tensor;
