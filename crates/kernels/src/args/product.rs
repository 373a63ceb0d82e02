use super::{Check, KernelArgs, nf4_len};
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

    /// Checks a matrix whose data are words of NF4, in which it starts at the value `start`.
    fn check_nf4(&self, check: Check, start: usize) -> Result<()> {
        let stored = if self.transposed { self.transpose() } else { *self };
        check.that(self.stride >= stored.columns, "a matrix's rows overlap")?;
        let before_last = check.count(&[stored.rows.saturating_sub(1), self.stride])?;
        let wanted = nf4_len(start.saturating_add(before_last).saturating_add(stored.columns));
        check.typed("right", self.data, DType::F32, self.data.len().max(wanted))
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

/// A product of small depth, which a [`Product`] adds last, while its own result is in the cache.
///
/// Only the CPU takes one, for a single batch. Its operands are float32. The bits are those of a
/// second product that accumulates, before a 16-bit result is rounded.
#[derive(Clone, Copy)]
pub struct LowRank<'a> {
    /// `[rows, rank]`, not transposed.
    pub left: Matrix<'a>,
    /// `[rank, columns]`.
    pub right: Matrix<'a>,
}

impl LowRank<'_> {
    /// The highest rank.
    pub const MAX_RANK: usize = 64;

    fn check(&self, check: Check, product: &Product<'_>) -> Result<()> {
        let Self { left, right } = self;
        let is_plain = [left.data, right.data].iter().all(|view| view.dtype() == DType::F32)
            && left.data.location() == Location::Cpu
            && product.batches == 1
            && !left.transposed;
        check.that(is_plain, "a low-rank term must be one batch of float32 on the CPU")?;
        let fits = [left.rows, right.columns] == [product.left.rows, product.right.columns]
            && left.columns == right.rows
            && (1..=Self::MAX_RANK).contains(&right.rows)
            && product.left.columns > 0;
        check.that(fits, "the low-rank term's sizes do not fit")?;
        left.check(check, "low_rank.left", 1)?;
        right.check(check, "low_rank.right", 1)
    }
}

/// `out = left × right` or `out += left × right`, summed in float32.
///
/// `left` and `right` are of one type, and `out` is of that type or float32. On the CPU `right`
/// may have any float type or be NF4, with the same bits as if it were first converted to the type of
/// `left`. With several `batches`, each operand's matrices follow one another, a stride apart like
/// their rows.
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
    /// If the data of `right` are words of [NF4](super::QuantizeNf4): the index of its first value
    /// in them. Its stride then counts values. For a single batch.
    pub nf4_start: Option<usize>,
    pub low_rank: Option<LowRank<'a>>,
    /// What the next kernel will work on, with rows that go with those of `out`. This is
    /// only a hint: the CPU fetches it into the cache during its arithmetic.
    pub upcoming: [Option<View<'a>>; 3],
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
            nf4_start: None,
            low_rank: None,
            upcoming: [None; 3],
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
        let is_mixed = self.right.data.dtype() != dtype || self.nf4_start.is_some();
        let converts = self.left.data.location() == Location::Cpu;
        check.that(!is_mixed || converts, "the operands' types differ")?;
        check.that(out == dtype || out == DType::F32, "the output's type is not allowed")?;
        self.left.check(check, "left", self.batches)?;
        check.that(self.nf4_start.is_none() || self.batches == 1, "NF4 serves one batch")?;
        match self.nf4_start {
            Some(start) => self.right.check_nf4(check, start)?,
            None => self.right.check(check, "right", self.batches)?,
        }
        self.low_rank.map_or(Ok(()), |term| term.check(check, self))?;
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
        let right_bytes = match self.nf4_start {
            Some(_) => self.right.rows * self.right.columns * self.left.data.dtype().bytes(),
            None => self.right.data.byte_len(),
        };
        let packing_bytes = if packs { 2 * right_bytes } else { 0 };
        let depth = self.left.columns + self.low_rank.map_or(0, |term| term.left.columns);
        let sizes = [2, self.batches, self.left.rows, depth, self.right.columns];
        let flop = sizes.iter().map(|&size| size as f64).product();
        Work::moving(bytes.saturating_add(packing_bytes)).with_flop(self.left.data.dtype(), flop)
    }
}
