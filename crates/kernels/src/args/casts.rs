use super::{Check, KernelArgs};
use crate::{DType, Result, View, ViewMut};

/// Converts each float32 view to the view beside it. The outputs have one float type.
pub struct Casts<'a>(pub Vec<(View<'a>, ViewMut<'a>)>);

impl KernelArgs for Casts<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.0.iter().try_for_each(|(source, out)| {
            check.that(out.view().dtype() == self.0[0].1.view().dtype(), "the types differ")?;
            check.typed("source", *source, DType::F32, source.len())?;
            check.floats("out", out, source.len())
        })
    }
}
