//! What follows a matrix product, in one pass over floats `[rows, width]`.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{DropoutMask, Function, Result, View, ViewMut};

/// Float32 sums that a kernel writes beside its other results.
pub struct Sums<'a> {
    pub out: ViewMut<'a>,
    /// Adds the sums to `out`.
    pub accumulate: bool,
}

/// `out = dropout(function(input + bias)) + residual`, rounded once.
pub struct Epilogue<'a> {
    pub width: usize,
    /// `None` reads `out` itself.
    pub input: Option<View<'a>>,
    /// Float32, for equal groups of columns, or none. See [`Epilogue::can_join`].
    pub biases: &'a [View<'a>],
    pub function: Option<Function>,
    pub dropout: Option<DropoutMask<'a>>,
    pub residual: Option<View<'a>>,
    pub out: ViewMut<'a>,
}

impl Epilogue<'_> {
    /// Whether so many biases of this length can be added side by side.
    pub fn can_join(count: usize, len: usize) -> bool {
        count <= 1 || (count <= 3 && len.is_multiple_of(8))
    }
}

/// Returns the columns of each of `count` biases.
fn check_groups(check: Check, width: usize, count: usize) -> Result<usize> {
    let len = width / count.max(1);
    let fits = len * count.max(1) == width && Epilogue::can_join(count, len);
    check.that(fits, "the biases cannot be joined").map(|()| len)
}

impl KernelArgs for Epilogue<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.out.view().len();
        let bias_len = check_groups(check, self.width, self.biases.len())?;
        check.that(self.width > 0 && len.is_multiple_of(self.width), "the rows are not whole")?;
        check.floats("out", &self.out, len)?;
        check.floats("input", self.input.unwrap_or(self.out.view()), len)?;
        self.biases.iter().try_for_each(|&bias| check.typed("bias", bias, F32, bias_len))?;
        self.residual.map_or(Ok(()), |residual| check.floats("residual", residual, len))?;
        self.dropout.map_or(Ok(()), |mask| mask.check(check, len / self.width))
    }
}

/// Where an [`EpilogueBackward`] takes its function's derivative.
#[derive(Clone, Copy)]
pub struct Derivative<'a> {
    pub function: Function,
    /// With `bias` added, this is what [`UnaryBackward`](crate::UnaryBackward) takes.
    pub saved: View<'a>,
    /// `[width]` of float32.
    pub bias: Option<View<'a>>,
}

/// The gradient of an [`Epilogue`]'s input, and its column sums, which are the biases' gradients.
/// The residual's gradient is the incoming one.
pub struct EpilogueBackward<'a> {
    pub width: usize,
    /// `None` reads `out` itself.
    pub incoming: Option<View<'a>>,
    pub derivative: Option<Derivative<'a>>,
    pub dropout: Option<DropoutMask<'a>>,
    /// `None` if only the sums are wanted.
    pub out: Option<ViewMut<'a>>,
    /// One for each bias, or none. They are sums of the gradient before it is rounded.
    pub bias_gradients: Vec<Option<Sums<'a>>>,
}

impl KernelArgs for EpilogueBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let out = self.out.as_ref().map(ViewMut::view);
        let incoming = self.incoming.or(out);
        let incoming = incoming.ok_or_else(|| check.violation("there is no gradient".into()))?;
        let len = incoming.len();
        let bias_len = check_groups(check, self.width, self.bias_gradients.len())?;
        check.that(self.width > 0 && len.is_multiple_of(self.width), "the rows are not whole")?;
        check.floats("incoming", incoming, len)?;
        out.map_or(Ok(()), |out| check.floats("out", out, len))?;
        if let Some(Derivative { saved, bias, .. }) = self.derivative {
            check.floats("saved", saved, len)?;
            check.optional("bias", bias, F32, self.width)?;
        }
        for sums in self.bias_gradients.iter().flatten() {
            check.typed("a bias's gradient", &sums.out, F32, bias_len)?;
        }
        self.dropout.map_or(Ok(()), |mask| mask.check(check, len / self.width))
    }
}
