//! Flash attention: [`Attention`](crate::Attention) on a card's tensor cores, with no scores in memory.

use std::fmt;

use super::{Check, KernelArgs};
use crate::{DType, DropoutMask, Heads, Location, Result, View, ViewMut, Work};

/// Every row of flash attention's operands starts at a multiple of this many bytes.
pub const FLASH_ALIGNMENT: usize = 16;

/// Positions, and sums of three of them, must fit the kernels' 32-bit integers.
pub(crate) const MAX_FLASH_ROWS: usize = 1 << 29;

/// The limit on a grid's second dimension.
const MAX_HEADS: usize = 65_535;

/// How a device computes attention of one type and head width.
///
/// Every case but the first names the reason for using matrix products on scratch space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttentionPath {
    /// Flash attention, which has passed its check on this card.
    Flash,
    /// Flash attention is for cards, 16-bit types, and head widths of 32, 64 and 128.
    NotCovered,
    /// The card's compute capability is below 8.0.
    OldCard,
    /// The program was built for a compute capability below 8.0.
    OldBuild,
    /// `TEALIGHT_FLASH_ATTENTION=0` is set.
    TurnedOff,
    /// Flash attention did not load on this card, or gave other results than the products.
    FailedCheck,
}

impl fmt::Display for AttentionPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self {
            Self::Flash => return formatter.write_str("flash attention"),
            Self::NotCovered => "flash attention needs a GPU, 16 bits, and heads of 32, 64 or 128",
            Self::OldCard => "flash attention needs compute capability 8.0",
            Self::OldBuild => "flash attention needs a build with CUDA_COMPUTE_CAP=80 or higher",
            Self::TurnedOff => "TEALIGHT_FLASH_ATTENTION is 0",
            Self::FailedCheck => "flash attention failed its check",
        };
        write!(formatter, "matrix products, because {reason}")
    }
}

/// Whether there are flash kernels for this type and head width.
pub fn flash_covers(dtype: DType, head_width: usize) -> bool {
    matches!((dtype, head_width), (DType::F16 | DType::BF16, 32 | 64 | 128))
}

/// Where the queries, the keys or the values lie in [`FlashInputs::matrices`].
#[derive(Clone, Copy, Debug)]
pub struct ColumnRange {
    pub matrix: usize,
    pub first_column: usize,
    /// All the columns of that matrix.
    pub row_len: usize,
}

impl ColumnRange {
    /// For queries, keys and values that are three whole matrices.
    pub fn separate(heads: &Heads<'_>) -> [Self; 3] {
        let whole = |matrix, row_len| Self { matrix, first_column: 0, row_len };
        [whole(0, heads.features()), whole(1, heads.key_features()), whole(2, heads.key_features())]
    }
}

/// The inputs of both passes, for a card whose path is [`AttentionPath::Flash`].
#[derive(Clone, Copy)]
pub struct FlashInputs<'a> {
    /// Without a cache.
    pub heads: Heads<'a>,
    /// The heads' query offsets and key offsets again, as u32 on the card. Other values give
    /// unspecified results, but nothing outside the views is touched.
    pub offsets: [View<'a>; 2],
    /// Of one 16-bit type, and [aligned](FLASH_ALIGNMENT).
    pub matrices: &'a [View<'a>],
    /// The queries, the keys and the values. No two overlap.
    pub ranges: [ColumnRange; 3],
    /// As [`AttentionInputs::dropout`](crate::AttentionInputs::dropout).
    pub dropout: Option<DropoutMask<'a>>,
}

impl FlashInputs<'_> {
    pub(crate) fn dtype(&self) -> DType {
        self.matrices[0].dtype()
    }

    fn check(&self, check: Check, out: View<'_>, log_sums: View<'_>) -> Result<()> {
        let heads = &self.heads;
        let [queries, keys] = heads.check(check)?;
        check.that(heads.key_starts.is_none(), "it cannot read a cache")?;
        let fits = queries.max(keys) <= MAX_FLASH_ROWS && heads.count <= MAX_HEADS;
        check.that(fits, "too many rows or heads")?;
        check.that(flash_covers(out.dtype(), heads.width), "no kernel has this type and width")?;
        for offsets in self.offsets {
            check.typed("offsets", offsets, DType::U32, heads.query_offsets.len())?;
        }

        let of_keys = (keys, heads.key_features());
        let shapes = [(queries, heads.features()), of_keys, of_keys];
        for (at, (range, (rows, columns))) in self.ranges.iter().zip(shapes).enumerate() {
            let ColumnRange { matrix, first_column, row_len } = *range;
            let end = first_column.saturating_add(columns);
            let is_apart = self.ranges[..at].iter().zip(shapes).all(|(other, (_, columns))| {
                other.matrix != matrix
                    || other.first_column >= end
                    || other.first_column + columns <= first_column
            });
            let is_inside = matrix < self.matrices.len() && end <= row_len;
            check.that(is_inside && is_apart, "the ranges of columns overlap or end too late")?;
            let step = FLASH_ALIGNMENT / out.dtype().bytes();
            let is_aligned = first_column.is_multiple_of(step) && row_len.is_multiple_of(step);
            check.that(is_aligned, "a range of columns is not aligned")?;
            let len = check.count(&[rows, row_len])?;
            check_aligned(check, "matrices", self.matrices[matrix], out.dtype(), len)?;
        }
        check_aligned(check, "out", out, self.dtype(), queries * heads.features())?;
        check.typed("log_sums", log_sums, DType::F32, heads.count * queries)?;
        self.dropout.map_or(Ok(()), |mask| mask.check(check, queries))
    }
}

fn check_aligned(check: Check, name: &str, view: View<'_>, dtype: DType, len: usize) -> Result<()> {
    check.typed(name, view, dtype, len)?;
    check.that(view.address().is_multiple_of(FLASH_ALIGNMENT), "a view is not aligned")
}

/// [`Attention`](crate::Attention) without a bias or a cache, in one launch.
pub struct FlashAttention<'a> {
    pub inputs: FlashInputs<'a>,
    /// `[queries, heads.count × heads.width]`, aligned.
    pub out: ViewMut<'a>,
    /// Float32 `[heads.count, queries]`: the base-2 logarithm of each softmax's denominator, or zero
    /// for a query that sees no keys.
    pub log_sums: ViewMut<'a>,
}

impl KernelArgs for FlashAttention<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.inputs.check(check, self.out.view(), self.log_sums.view())
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        self.inputs.heads.cost(self.inputs.dtype(), 2, checked_bytes)
    }
}

/// The gradients of [`FlashAttention`], from its inputs and results, in two launches.
pub struct FlashAttentionBackward<'a> {
    pub inputs: FlashInputs<'a>,
    pub out: View<'a>,
    pub log_sums: View<'a>,
    /// The gradient of `out`, aligned.
    pub incoming: View<'a>,
    /// Shaped as `log_sums`.
    pub scratch: ViewMut<'a>,
    /// Shaped and aligned as the inputs' matrices. Only the three ranges of columns are written.
    pub gradients: Vec<ViewMut<'a>>,
}

impl KernelArgs for FlashAttentionBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let (matrices, dtype) = (self.inputs.matrices, self.out.dtype());
        self.inputs.check(check, self.out, self.log_sums)?;
        check_aligned(check, "incoming", self.incoming, dtype, self.out.len())?;
        check.typed("scratch", &self.scratch, DType::F32, self.log_sums.len())?;
        check.that(self.gradients.len() == matrices.len(), "each matrix needs a gradient")?;
        self.gradients.iter().zip(matrices).try_for_each(|(gradient, matrix)| {
            check_aligned(check, "gradients", gradient.view(), dtype, matrix.len())
        })
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        self.inputs.heads.cost(self.inputs.dtype(), 7, checked_bytes)
    }
}
