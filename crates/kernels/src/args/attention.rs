//! Scaled dot-product attention over packed sequences.

use std::ops::{Range, RangeInclusive};

use super::{Check, KernelArgs};
use crate::{DType, DropoutMask, Location, Result, View, ViewMut, Work};

/// On a card, the sides of scratch matrices are padded to a multiple of this, for tensor cores.
pub(crate) const PADDED_SIDE: usize = 8;

/// Which queries see which keys, and how their features divide into heads.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub count: usize,
    /// The features of one head.
    pub width: usize,
    /// The first query row of each sequence, rising from zero, and then the number of queries.
    pub query_offsets: &'a [u32],
    /// The same offsets for the keys and values, with the same number of sequences.
    pub key_offsets: &'a [u32],
    /// Whether a sequence's last query sees all its keys, and each earlier query one key fewer.
    pub is_causal: bool,
}

impl Heads<'_> {
    /// The float32 elements of scratch space for a call: from the minimum to the most that helps.
    ///
    /// The CPU needs none. On a card the upper end grows with the number of tokens up to 64 MiB, or
    /// further if a single head's keys need more.
    pub fn scratch_lens(&self, location: Location) -> RangeInclusive<usize> {
        const MAX_LEN: usize = 16 << 20;
        const FEATURE_COPIES: usize = 6;
        const WORTHWHILE_QUERIES: usize = 64;
        if location == Location::Cpu {
            return 0..=0;
        }
        let [queries, keys] = [self.query_offsets, self.key_offsets].map(|offsets| {
            let lengths = offsets.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
            lengths.max().unwrap_or(0) as usize
        });
        let tokens = total(self.query_offsets) + total(self.key_offsets);
        let wanted = tokens.saturating_mul(self.features()).saturating_mul(FEATURE_COPIES);
        let worthwhile = self.scratch_for(queries.min(WORTHWHILE_QUERIES), keys);
        self.scratch_for(1, keys)..=wanted.min(MAX_LEN).max(worthwhile)
    }

    /// One head's scratch space: three score matrices, two query matrices and four key matrices.
    pub(crate) fn scratch_for(&self, queries: usize, keys: usize) -> usize {
        let [queries, keys] = [queries, keys].map(|len| len.max(1).next_multiple_of(PADDED_SIDE));
        let features = self.width.saturating_mul(2 * queries + 4 * keys);
        (3 * queries).saturating_mul(keys).saturating_add(features)
    }

    pub(crate) fn features(&self) -> usize {
        self.count.saturating_mul(self.width)
    }

    pub(crate) fn sequences(&self) -> usize {
        self.query_offsets.len() - 1
    }

    /// The rows of a sequence's queries, and those of its keys.
    pub(crate) fn rows(&self, sequence: usize) -> [Range<usize>; 2] {
        [self.query_offsets, self.key_offsets]
            .map(|offsets| offsets[sequence] as usize..offsets[sequence + 1] as usize)
    }

    pub(crate) fn score_scale(&self) -> f32 {
        (self.width as f32).sqrt().recip()
    }
}

fn total(offsets: &[u32]) -> usize {
    offsets.last().map_or(0, |&end| end as usize)
}

/// The inputs of the forward and backward pass. Queries, keys and values have one float type.
#[derive(Clone, Copy)]
pub struct AttentionInputs<'a> {
    pub heads: Heads<'a>,
    /// `[queries, heads.count × heads.width]`.
    pub queries: View<'a>,
    /// `[keys, heads.count × heads.width]`.
    pub keys: View<'a>,
    /// Shaped as `keys`.
    pub values: View<'a>,
    /// Dropout on the probabilities, with a mask row for each query. The random counter is the
    /// key's position in its sequence times `heads.count`, plus the head.
    pub dropout: Option<DropoutMask<'a>>,
}

impl AttentionInputs<'_> {
    fn check(&self, check: Check, scratch: &ViewMut<'_>) -> Result<()> {
        let Heads { count, width, query_offsets, key_offsets, .. } = self.heads;
        let features = check.count(&[count, width])?;
        check.that(u32::try_from(features).is_ok_and(|features| features > 0), "a wrong width")?;
        check.that(query_offsets.len() == key_offsets.len(), "the numbers of sequences differ")?;
        for offsets in [query_offsets, key_offsets] {
            let rises = offsets.first() == Some(&0) && offsets.is_sorted();
            check.that(rises, "offsets must rise from zero")?;
        }
        let (queries, keys) = (total(query_offsets), total(key_offsets));
        check.floats("queries", self.queries, check.count(&[queries, features])?)?;
        for (name, view) in [("keys", self.keys), ("values", self.values)] {
            check.typed(name, view, self.queries.dtype(), check.count(&[keys, features])?)?;
        }
        self.dropout.map_or(Ok(()), |mask| mask.check(check, queries))?;
        let least = *self.heads.scratch_lens(self.queries.location()).start();
        check.typed("scratch", scratch, DType::F32, scratch.view().len().max(least))
    }

    /// The cost of `products` matrix products the size of each head's queries times its keys.
    fn cost(&self, products: usize, bytes: usize) -> Work {
        let pairs = (0..self.heads.sequences()).map(|sequence| {
            let [queries, keys] = self.heads.rows(sequence);
            queries.len() as f64 * keys.len() as f64
        });
        let flop = pairs.sum::<f64>() * (2 * products * self.heads.features()) as f64;
        Work::moving(bytes).with_flop(self.queries.dtype(), flop)
    }
}

/// `out = dropout(softmax(queries × keysᵀ / √width)) × values`, for each sequence and head.
///
/// Scores and their softmax are float32. A query that sees no keys gives zeros.
pub struct Attention<'a> {
    pub inputs: AttentionInputs<'a>,
    /// Float32, of [`Heads::scratch_lens`].
    pub scratch: ViewMut<'a>,
    /// Shaped as the queries.
    pub out: ViewMut<'a>,
}

impl KernelArgs for Attention<'_> {
    fn check(&self, check: Check) -> Result<()> {
        self.inputs.check(check, &self.scratch)?;
        check.typed("out", &self.out, self.inputs.queries.dtype(), self.inputs.queries.len())
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        self.inputs.cost(2, checked_bytes)
    }
}

/// The gradients of [`Attention`], from its inputs alone: the probabilities are computed again.
pub struct AttentionBackward<'a> {
    pub inputs: AttentionInputs<'a>,
    /// Float32, of [`Heads::scratch_lens`].
    pub scratch: ViewMut<'a>,
    /// Holds the output's gradient, and receives the queries'.
    pub gradient: ViewMut<'a>,
    pub key_gradient: ViewMut<'a>,
    pub value_gradient: ViewMut<'a>,
}

impl KernelArgs for AttentionBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let AttentionInputs { queries, keys, .. } = self.inputs;
        self.inputs.check(check, &self.scratch)?;
        check.typed("gradient", &self.gradient, queries.dtype(), queries.len())?;
        check.typed("key_gradient", &self.key_gradient, keys.dtype(), keys.len())?;
        check.typed("value_gradient", &self.value_gradient, keys.dtype(), keys.len())
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        self.inputs.cost(5, checked_bytes)
    }
}
