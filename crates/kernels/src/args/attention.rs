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
    /// The heads of the keys and values. Each serves as many neighbouring query heads.
    pub key_count: usize,
    /// The features of one head.
    pub width: usize,
    /// The first query row of each sequence, rising from zero, and then the number of queries.
    pub query_offsets: &'a [u32],
    /// The same offsets for the keys and values, with the same number of sequences.
    pub key_offsets: &'a [u32],
    /// For a cache with spare rows: the row of each sequence's first key. `key_offsets` then give
    /// only the lengths. There is no backward pass.
    pub key_starts: Option<&'a [u32]>,
    /// Whether a query sees no keys after its own. The last query's own key is the last.
    pub is_causal: bool,
    /// A query sees only keys that are fewer than this many positions from its own.
    pub window: u32,
    /// Multiplies the scores. Above zero.
    pub scale: f32,
}

impl<'a> Heads<'a> {
    /// Each query sees all keys of its sequence, in a head of its own, at a scale of `1 / √width`.
    pub fn new(count: usize, width: usize, [query_offsets, key_offsets]: [&'a [u32]; 2]) -> Self {
        Self {
            count,
            key_count: count,
            width,
            query_offsets,
            key_offsets,
            key_starts: None,
            is_causal: false,
            window: u32::MAX,
            scale: (width as f32).sqrt().recip(),
        }
    }

    /// The float32 elements of scratch space for a call: from the minimum to the most that helps.
    ///
    /// The CPU needs none, but then allocates its own: see [`Backend::attention_scratch_len`](crate::Backend::attention_scratch_len).
    /// On a card the upper end grows with the number of tokens up to 64 MiB, or further if a single
    /// head's keys need more.
    pub fn scratch_lens(&self, location: Location) -> RangeInclusive<usize> {
        const MAX_LEN: usize = 16 << 20;
        const FEATURE_COPIES: usize = 6;
        const WORTHWHILE_QUERIES: usize = 64;
        if location == Location::Cpu {
            return 0..=0;
        }
        let [queries, keys] = self.longest();
        if self.reads_in_place(queries) {
            let (least, heads) =
                (self.scratch_for(1, keys), self.sequences().saturating_mul(self.count));
            return least..=least.saturating_mul(heads).min(MAX_LEN).max(least);
        }
        let tokens = total(self.query_offsets) + total(self.key_offsets);
        let wanted = tokens.saturating_mul(self.features()).saturating_mul(FEATURE_COPIES);
        let worthwhile = self.scratch_for(queries.min(WORTHWHILE_QUERIES), keys);
        self.scratch_for(1, keys)..=wanted.min(MAX_LEN).max(worthwhile)
    }

    /// The most queries in a sequence, and the most keys.
    fn longest(&self) -> [usize; 2] {
        [self.query_offsets, self.key_offsets].map(|offsets| {
            let lengths = offsets.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
            lengths.max().unwrap_or(0) as usize
        })
    }

    /// Whether a cache is read where it lies. For one query, a copy would cost more than the sums.
    pub(crate) fn reads_in_place(&self, queries: usize) -> bool {
        self.key_starts.is_some() && queries <= 1
    }

    /// One head's scratch space: three score matrices, two query matrices and four key matrices,
    /// or one row of scores if the keys are read in place.
    pub(crate) fn scratch_for(&self, queries: usize, keys: usize) -> usize {
        if self.reads_in_place(queries) {
            return keys.max(1).next_multiple_of(PADDED_SIDE);
        }
        let [queries, keys] = [queries, keys].map(|len| len.max(1).next_multiple_of(PADDED_SIDE));
        let features = self.width.saturating_mul(2 * queries + 4 * keys);
        (3 * queries).saturating_mul(keys).saturating_add(features)
    }

    pub(crate) fn features(&self) -> usize {
        self.count.saturating_mul(self.width)
    }

    pub(crate) fn key_features(&self) -> usize {
        self.key_count * self.width
    }

    /// The query heads that share one head of keys.
    pub(crate) fn per_key_head(&self) -> usize {
        self.count / self.key_count
    }

    pub(crate) fn sequences(&self) -> usize {
        self.query_offsets.len().saturating_sub(1)
    }

    /// The scores of one head in a sequence, visible or not.
    pub(crate) fn scores(&self, sequence: usize) -> usize {
        self.rows(sequence).iter().map(Range::len).product()
    }

    /// The rows of a sequence's queries, and those of its keys.
    pub(crate) fn rows(&self, sequence: usize) -> [Range<usize>; 2] {
        let [queries, keys] = [self.query_offsets, self.key_offsets]
            .map(|offsets| offsets[sequence] as usize..offsets[sequence + 1] as usize);
        let first_key = self.key_starts.map_or(keys.start, |starts| starts[sequence] as usize);
        [queries, first_key..first_key + keys.len()]
    }

    /// Returns the numbers of queries and of keys.
    pub(super) fn check(&self, check: Check) -> Result<[usize; 2]> {
        let Self { count, key_count, width, query_offsets, key_offsets, window, scale, .. } = *self;
        let features = check.count(&[count, width])?;
        check.that(u32::try_from(features).is_ok_and(|features| features > 0), "a wrong width")?;
        check.that(count.is_multiple_of(key_count), "the key heads must divide the heads")?;
        check.that(window > 0 && scale > 0.0, "the window and the scale must be above zero")?;
        check.that(query_offsets.len() == key_offsets.len(), "the numbers of sequences differ")?;
        for offsets in [query_offsets, key_offsets] {
            let rises = offsets.first() == Some(&0) && offsets.is_sorted();
            check.that(rises, "offsets must rise from zero")?;
        }
        Ok([query_offsets, key_offsets].map(total))
    }

    /// The cost of `products` matrix products the size of each head's queries times its keys.
    pub(super) fn cost(&self, dtype: DType, products: usize, bytes: usize) -> Work {
        let pairs = (0..self.sequences()).map(|sequence| {
            let [queries, keys] = self.rows(sequence);
            queries.len() as f64 * keys.len() as f64
        });
        let flop = pairs.sum::<f64>() * (2 * products * self.features()) as f64;
        Work::moving(bytes).with_flop(dtype, flop)
    }
}

/// Float32 that is added to the scaled scores. Minus infinity hides a key.
#[derive(Clone, Copy)]
pub struct ScoreBias<'a> {
    pub values: View<'a>,
    /// `[sequences, heads, queries, keys]`, where each of the first three may be 1. The last two
    /// cover the longest sequence, and a shorter one uses their start.
    pub shape: [usize; 4],
    /// Whether a query takes the row of its own key, as after a cache. There is no backward pass.
    pub is_by_position: bool,
}

impl ScoreBias<'_> {
    /// The strides of a sequence, a head and a query. They are zero where the bias is broadcast.
    pub(crate) fn strides(&self) -> [usize; 3] {
        let stride = |at: usize| self.shape[at + 1..].iter().product();
        [0, 1, 2].map(|at| if self.shape[at] == 1 { 0 } else { stride(at) })
    }

    fn check(&self, check: Check, heads: &Heads<'_>) -> Result<()> {
        let ([sequences, count, rows, columns], [queries, keys]) = (self.shape, heads.longest());
        let has_own_keys = |sequence| {
            let [queries, keys] = heads.rows(sequence);
            queries.len() <= keys.len()
        };
        let fits = [1, heads.sequences()].contains(&sequences)
            && [1, heads.count].contains(&count)
            && (rows == 1 || rows >= if self.is_by_position { keys } else { queries })
            && columns >= keys
            && (!self.is_by_position || (0..heads.sequences()).all(has_own_keys));
        check.that(fits, "the bias does not cover the scores")?;
        check.typed("bias", self.values, DType::F32, check.count(&self.shape)?)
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
    /// `[keys, heads.key_count × heads.width]`.
    pub keys: View<'a>,
    /// Shaped as `keys`.
    pub values: View<'a>,
    /// Dropout on the probabilities, with a mask row for each query. The random counter is the
    /// key's position in its sequence times `heads.count`, plus the head.
    pub dropout: Option<DropoutMask<'a>>,
    pub bias: Option<ScoreBias<'a>>,
}

impl AttentionInputs<'_> {
    fn check(&self, check: Check, scratch: &ViewMut<'_>) -> Result<()> {
        let [queries, mut keys] = self.heads.check(check)?;
        let (features, key_features) = (self.heads.features(), self.heads.key_features());
        if let Some(starts) = self.heads.key_starts {
            check.that(starts.len() == self.heads.sequences(), "each sequence needs a start")?;
            keys = self.keys.len() / key_features;
            let is_inside = |sequence| self.heads.rows(sequence)[1].end <= keys;
            check.that((0..starts.len()).all(is_inside), "a sequence ends after the keys")?;
        }
        check.floats("queries", self.queries, check.count(&[queries, features])?)?;
        for (name, view) in [("keys", self.keys), ("values", self.values)] {
            check.typed(name, view, self.queries.dtype(), check.count(&[keys, key_features])?)?;
        }
        self.bias.map_or(Ok(()), |bias| bias.check(check, &self.heads))?;
        self.dropout.map_or(Ok(()), |mask| mask.check(check, queries))?;
        let least = *self.heads.scratch_lens(self.queries.location()).start();
        check.typed("scratch", scratch, DType::F32, scratch.view().len().max(least))
    }
}

/// `out = dropout(softmax(queries × keysᵀ × scale + bias)) × values`, for each sequence and head.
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
        self.inputs.heads.cost(self.inputs.queries.dtype(), 2, checked_bytes)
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
    /// Shaped as the bias. Its gradient is added to this.
    pub bias_gradient: Option<ViewMut<'a>>,
}

impl KernelArgs for AttentionBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let AttentionInputs { heads, queries, keys, bias, .. } = self.inputs;
        self.inputs.check(check, &self.scratch)?;
        let is_cached = heads.key_starts.is_some() || bias.is_some_and(|bias| bias.is_by_position);
        check.that(!is_cached, "a cache has no backward pass")?;
        if let Some(gradient) = &self.bias_gradient {
            let bias = bias.ok_or_else(|| check.violation("a gradient for no bias".into()))?;
            check.typed("bias_gradient", gradient, DType::F32, bias.values.len())?;
        }
        check.typed("gradient", &self.gradient, queries.dtype(), queries.len())?;
        check.typed("key_gradient", &self.key_gradient, keys.dtype(), keys.len())?;
        check.typed("value_gradient", &self.value_gradient, keys.dtype(), keys.len())
    }

    fn cost(&self, _: Location, checked_bytes: usize) -> Work {
        self.inputs.heads.cost(self.inputs.queries.dtype(), 5, checked_bytes)
    }
}
