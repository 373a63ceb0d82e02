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
/// `left` and `right` are of one type, and `out` is of that type or float32. On the CPU a float32
/// `left` also takes a 16-bit `right`, with the same bits as if that were widened first. With several
/// `batches`, each operand's matrices follow one another, a stride apart like their rows.
pub struct Product<'a> {
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
    /// `right` after [`Pack`], for a single batch. The backend checks its length.
    pub packed_right: Option<View<'a>>,
    /// `[batches, left.rows, right.columns]`.
    pub out: ViewMut<'a>,
    /// Elements from one row of `out` to the next, if it is not contiguous. Needs a depth above zero.
    pub out_stride: Option<usize>,
    pub batches: usize,
    pub accumulate: bool,
    /// The depth of the product that this is a slice of. See [`depth_step`](Self::depth_step).
    pub whole_depth: Option<usize>,
}

impl<'a> Product<'a> {
    /// One product that overwrites `out`.
    pub fn new(left: Matrix<'a>, right: Matrix<'a>, out: ViewMut<'a>) -> Self {
        Self {
            left,
            right,
            packed_right: None,
            out,
            out_stride: None,
            batches: 1,
            accumulate: false,
            whole_depth: None,
        }
    }

    pub(crate) fn out_stride(&self) -> usize {
        self.out_stride.unwrap_or(self.right.columns)
    }
}

impl KernelArgs for Product<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let (dtype, out) = (self.left.data.dtype(), self.out.view().dtype());
        check.that(self.left.columns == self.right.rows, "the inner sizes differ")?;
        let is_mixed = self.right.data.dtype() != dtype;
        let widens = dtype == DType::F32 && self.left.data.location() == Location::Cpu;
        check.that(!is_mixed || widens, "the operands' types differ")?;
        check.that(out == dtype || out == DType::F32, "the output's type is not allowed")?;
        self.left.check(check, "left", self.batches)?;
        self.right.check(check, "right", self.batches)?;
        if let Some(packed) = self.packed_right {
            check.that(self.batches == 1, "a packed operand serves one batch")?;
            let is_whole = !is_mixed && self.whole_depth.is_none();
            check.that(is_whole, "a packed operand serves a whole product of its own type")?;
            check.typed("packed_right", packed, DType::F32, packed.len())?;
        }
        let shape = [check.count(&[self.batches, self.left.rows])?, self.right.columns];
        let Some(stride) = self.out_stride else {
            return check.floats("out", &self.out, check.count(&shape)?);
        };
        check.that(stride >= self.right.columns, "the output's rows overlap")?;
        check.that(self.left.columns > 0, "a strided output needs a depth")?;
        check.strided("out", &self.out, &shape, &[stride, 1])
    }

    fn cost(&self, location: Location, checked_bytes: usize) -> Work {
        // A slice's views span the columns of the other slices too.
        let skipped = |view: View<'_>, columns: usize| {
            let used = self.batches.saturating_mul(self.left.rows).saturating_mul(columns);
            view.len().saturating_sub(used) * view.dtype().bytes()
        };
        let for_left = self.whole_depth.map_or(0, |_| skipped(self.left.data, self.left.columns));
        let bytes =
            checked_bytes.saturating_sub(for_left + skipped(self.out.view(), self.right.columns));
        // The CPU first packs the right operand, which makes small micro-batches slower.
        let packs = location == Location::Cpu && self.packed_right.is_none();
        let packing_bytes = if packs { 2 * self.right.data.byte_len() } else { 0 };
        let sizes = [2, self.batches, self.left.rows, self.left.columns, self.right.columns];
        let flop = sizes.iter().map(|&size| size as f64).product();
        Work::moving(bytes.saturating_add(packing_bytes)).with_flop(self.left.data.dtype(), flop)
    }
}
