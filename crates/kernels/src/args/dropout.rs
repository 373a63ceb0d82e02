use super::Check;
use crate::{DType, Result, View};

/// The mask of a [`Dropout`](crate::Dropout), for a kernel that applies it on its way.
#[derive(Clone, Copy)]
pub struct DropoutMask<'a> {
    /// `[rows, 2]`.
    pub keys: View<'a>,
    pub threshold: u32,
    pub scale: f32,
}

impl DropoutMask<'_> {
    pub(crate) fn check(&self, check: Check, rows: usize) -> Result<()> {
        check.typed("the mask's keys", self.keys, DType::U32, 2 * rows)
    }
}
