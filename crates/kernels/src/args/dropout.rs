use super::Check;
use crate::{DType, Result, View};

/// The mask of a [`Dropout`](crate::Dropout), which other kernels can also apply.
#[derive(Clone, Copy)]
pub struct DropoutMask<'a> {
    /// `[rows, 2]` of u32: each row's key for [`random_bits`](crate::random_bits).
    pub keys: View<'a>,
    pub threshold: u32,
    pub scale: f32,
}

impl DropoutMask<'_> {
    pub(crate) fn check(&self, check: Check, rows: usize) -> Result<()> {
        check.typed("the mask's keys", self.keys, DType::U32, 2 * rows)
    }
}
