use super::{Check, KernelArgs};
use crate::{DType, Location, Result, View, ViewMut, Work};

/// A matrix of floats inside a view.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: View<'a>,
    pub rows: usize,
    pub columns: usize,
    /// Elements from one stored row to the next; at least a stored row's length.
    pub stride: usize,
    /// Whether the stored rows are this matrix's columns.
    pub transposed: bool,
}

impl<'a> Matrix<'a> {
    /// A contiguous row-major matrix.
    pub fn new(data: View<'a>, rows: usize, columns: usize) -> Self {
        Self { data, rows, columns, stride: columns, transposed: false }
    }

    /// The transpose, over the same elements.
    pub fn transpose(self) -> Self {
        Self { rows: self.columns, columns: self.rows, transposed: !self.transposed, ..self }
    }

    fn check(&self, check: Check, name: &str, batches: usize) -> Result<()> {
        let stored = if self.transposed { self.transpose() } else { *self };
        check.that(self.stride >= stored.columns, "a matrix's rows overlap")?;
        let shape = [check.count(&[batches, stored.rows])?, stored.columns];
        check.strided(name, self.data, &shape, &[self.stride, 1])
    }
}

/// Packs a right operand once, for several [`Product`]s that will read it.
pub struct Pack<'a> {
    pub matrix: Matrix<'a>,
    /// Float32, of [`Backend::packed_len`](crate::Backend::packed_len).
    pub out: ViewMut<'a>,
}

impl KernelArgs for Pack<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.matrix.check(check, "matrix", 1)?;
        check.typed("out", &self.out, DType::F32, self.out.view().len())
    }
}

/// `out = left × right` or `out += left × right`, summed in float32.
///
/// `left` and `right` are of one type, and `out` is of that type or float32. With several
/// `batches`, each operand's matrices follow one another, a stride apart like their rows.
pub struct Product<'a> {
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
    /// `right` after [`Pack`], for a single batch. The backend checks its length.
    pub packed_right: Option<View<'a>>,
    /// `[batches, left.rows, right.columns]`, contiguous.
    pub out: ViewMut<'a>,
    pub batches: usize,
    pub accumulate: bool,
}

impl<'a> Product<'a> {
    /// One product that overwrites `out`.
    pub fn new(left: Matrix<'a>, right: Matrix<'a>, out: ViewMut<'a>) -> Self {
        Self { left, right, packed_right: None, out, batches: 1, accumulate: false }
    }
}

impl KernelArgs for Product<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let (dtype, out) = (self.left.data.dtype(), self.out.view().dtype());
        check.that(self.left.columns == self.right.rows, "the inner sizes differ")?;
        check.that(self.right.data.dtype() == dtype, "the operands' types differ")?;
        check.that(out == dtype || out == DType::F32, "the output's type is not allowed")?;
        self.left.check(check, "left", self.batches)?;
        self.right.check(check, "right", self.batches)?;
        if let Some(packed) = self.packed_right {
            check.that(self.batches == 1, "a packed operand serves one batch")?;
            check.typed("packed_right", packed, DType::F32, packed.len())?;
        }
        let len = check.count(&[self.batches, self.left.rows, self.right.columns])?;
        check.floats("out", &self.out, len)
    }

    fn cost(&self, location: Location, checked_bytes: usize) -> Work {
        // The CPU first packs the right operand, which makes small micro-batches slower.
        let packs = location == Location::Cpu && self.packed_right.is_none();
        let packing_bytes = if packs { 2 * self.right.data.byte_len() } else { 0 };
        let sizes = [2, self.batches, self.left.rows, self.left.columns, self.right.columns];
        let flop = sizes.iter().map(|&size| size as f64).product();
        Work::moving(checked_bytes.saturating_add(packing_bytes))
            .with_flop(self.left.data.dtype(), flop)
    }
}
