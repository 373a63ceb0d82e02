//! The checked views of a call, and its scratch space.

use crate::{DType, View, ViewMut};

/// For the forward pass, or for the input's gradient.
pub(super) struct Operands<'a> {
    pub source: View<'a>,
    pub weight: View<'a>,
    pub bias: Option<View<'a>>,
    pub out: ViewMut<'a>,
    pub accumulate: bool,
}

pub(super) struct WeightOperands<'a> {
    pub input: View<'a>,
    pub gradient: View<'a>,
    pub out: ViewMut<'a>,
    pub accumulate: bool,
}

/// Hands out parts of float32 scratch space as any float type.
pub(super) struct Scratch<'a>(ViewMut<'a>);

impl<'a> Scratch<'a> {
    /// Skips to a multiple of 16 bytes, which tensor cores and vector accesses want.
    pub fn new(space: ViewMut<'a>) -> Self {
        let (address, len) = (space.view().address(), space.view().len());
        let skipped = (address.next_multiple_of(16) - address) / size_of::<f32>();
        Self(space.slice(skipped.min(len)..len))
    }

    pub fn bytes(&self) -> usize {
        self.0.view().byte_len()
    }

    /// # Panics
    /// If there is too little left.
    pub fn take(&mut self, dtype: DType, len: usize) -> ViewMut<'a> {
        let part = self.0.take_front((len * dtype.bytes()).div_ceil(size_of::<f32>())).into_view();
        // SAFETY: the part is no longer in `self`, and is large and aligned enough for the type.
        unsafe {
            ViewMut::new(View::new(part.allocation(), part.address(), len, dtype, part.location()))
        }
    }
}
