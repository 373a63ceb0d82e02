use super::{Check, KernelArgs};
use crate::{DType, Location, Result, View, ViewMut, Work};

/// The index of no row, and the label of no class.
pub const NONE: u32 = u32::MAX;

/// `out[i] = table[indices[i]]`, on rows of floats. An index past the table gives zeros.
pub struct GatherRows<'a> {
    pub width: usize,
    pub table: View<'a>,
    pub indices: View<'a>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for GatherRows<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let table_rows = check.rows("table", self.table, self.width)?;
        check.floats("table", self.table, table_rows * self.width)?;
        let rows = check.rows("out", &self.out, self.width)?;
        check.floats("out", &self.out, rows * self.width)?;
        check.typed("indices", self.indices, DType::U32, rows)
    }

    fn cost(&self, _: Location, _: usize) -> Work {
        Work::moving(2 * self.out.view().byte_len())
    }
}

/// `table[indices[i]] = source[i]`, on rows of floats. An index past the table is skipped, and the
/// row of a repeated index is unspecified.
pub struct WriteRows<'a> {
    pub width: usize,
    pub source: View<'a>,
    pub indices: View<'a>,
    pub table: ViewMut<'a>,
}

impl KernelArgs for WriteRows<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let table_rows = check.rows("table", &self.table, self.width)?;
        check.floats("table", &self.table, table_rows * self.width)?;
        let rows = check.rows("source", self.source, self.width)?;
        check.floats("source", self.source, rows * self.width)?;
        check.typed("indices", self.indices, DType::U32, rows)
    }

    fn cost(&self, _: Location, _: usize) -> Work {
        Work::moving(2 * self.source.byte_len())
    }
}

/// Adds up groups of rows in a fixed order, so that an embedding's gradient is deterministic.
///
/// Group `g` is the rows `source[members[i]]` for `i` in `starts[g]..starts[g + 1]`. Its sum goes
/// to row `targets[g]` of `out`. Other rows of `out` stay as they are. A start is clamped to the
/// number of members, and a member or target that is out of range is skipped.
pub struct SumRows<'a> {
    pub width: usize,
    /// Rows of floats.
    pub source: View<'a>,
    pub members: View<'a>,
    pub starts: View<'a>,
    /// Strictly increasing.
    pub targets: View<'a>,
    /// Rows of float32.
    pub out: ViewMut<'a>,
    pub accumulate: bool,
}

impl KernelArgs for SumRows<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let rows = check.rows("source", self.source, self.width)?;
        check.floats("source", self.source, rows * self.width)?;
        check.typed("members", self.members, DType::U32, self.members.len())?;
        check.typed("targets", self.targets, DType::U32, self.targets.len())?;
        check.typed("starts", self.starts, DType::U32, self.targets.len() + 1)?;
        let rows = check.rows("out", &self.out, self.width)?;
        check.typed("out", &self.out, DType::F32, rows * self.width)
    }

    fn cost(&self, _: Location, _: usize) -> Work {
        Work::moving(2 * self.source.byte_len())
    }
}

/// Zeroes some of the floats `[rows, width]` and multiplies the others by `scale`.
///
/// An element is kept when [`random_bits`] of its row's key and its column is at least
/// `threshold`. No mask is stored: the same call is the backward pass.
pub struct Dropout<'a> {
    pub width: usize,
    pub mask: DropoutMask<'a>,
    /// `None` reads `out` itself.
    pub input: Option<View<'a>>,
    pub out: ViewMut<'a>,
}

impl KernelArgs for Dropout<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let rows = check.rows("out", &self.out, self.width)?;
        check.floats("out", &self.out, rows * self.width)?;
        check.optional("input", self.input, self.out.view().dtype(), rows * self.width)?;
        self.mask.check(check, rows)
    }
}

/// The random number at position `counter` of the stream `key`, the same on every device.
///
/// Three rounds of multiply and xor-shift, in 32 bits so that they fill SIMD lanes. Half of the
/// key enters after the first round, so that no two streams are shifted copies of each other.
#[inline(always)]
pub fn random_bits(key: [u32; 2], counter: u32) -> u32 {
    let mut bits = counter.wrapping_add(key[0]).wrapping_mul(0x9e37_79b1);
    bits = (bits ^ (bits >> 16) ^ key[1]).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

/// The part of a random stream that has this number. The mixing is SplitMix64's.
#[inline]
pub fn sub_stream(stream: u64, number: u64) -> u64 {
    let mut bits = stream.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The mask of a [`Dropout`], which other kernels can also apply.
#[derive(Clone, Copy)]
pub struct DropoutMask<'a> {
    /// `[rows, 2]` of u32: each row's example, and its position there. All masks can share them.
    pub places: View<'a>,
    pub stream: u64,
    pub threshold: u32,
    pub scale: f32,
}

impl DropoutMask<'_> {
    /// A row's key for [`random_bits`].
    #[inline]
    pub fn key(stream: u64, [example, position]: [u32; 2]) -> [u32; 2] {
        let bits = sub_stream(sub_stream(stream, example.into()), position.into());
        [bits as u32, (bits >> 32) as u32]
    }

    pub(crate) fn check(&self, check: Check, rows: usize) -> Result<()> {
        check.typed("the mask's places", self.places, DType::U32, 2 * rows)
    }
}
