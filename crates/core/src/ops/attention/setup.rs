//! The options of attention, and the checks and arguments that its ops share.

use tealight_kernels::{self as kernels, AttentionInputs, DropoutMask, Heads, ScoreBias};

use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::ops::dropout::Mask;
use crate::{DType, Device, Error, Result, Rows, Tensor};

pub(super) const NAME: &str = "attention";

/// The options of [`Tensor::attention`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct AttentionOptions {
    heads: usize,
    key_value_heads: usize,
    window: Option<usize>,
    scale: Option<f32>,
    dropout: f32,
    is_causal: bool,
}

impl AttentionOptions {
    /// Attention with this many heads, which share the features equally.
    pub fn new(heads: usize) -> Self {
        Self {
            heads,
            key_value_heads: heads,
            window: None,
            scale: None,
            dropout: 0.0,
            is_causal: false,
        }
    }

    /// Grouped-query attention: the keys and values have only this many heads, and each serves as
    /// many neighbouring query heads. Default: as many as the queries have.
    pub fn key_value_heads(self, heads: usize) -> Self {
        Self { key_value_heads: heads, ..self }
    }

    /// A sliding window: a query sees its own key and the `tokens − 1` before it, and as many after
    /// it unless attention is [`causal`](Self::causal). Default: no limit.
    pub fn window(self, tokens: usize) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// What the scores are multiplied by. Default: one over the root of the head width.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The dropout on the attention weights, in training. Default: 0.
    pub fn dropout(self, probability: f32) -> Self {
        Self { dropout: probability, ..self }
    }

    /// Hides later keys from each query. Default: a query sees all keys of its example.
    ///
    /// Sequences of different lengths are aligned at their ends, so that a decoder's newest queries
    /// see all its cached keys. PyTorch's `is_causal` aligns their starts.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// The heads of the queries, and those of the keys.
    pub(super) fn head_counts(&self) -> [usize; 2] {
        [self.heads, self.key_value_heads]
    }

    /// For queries of this width.
    pub(super) fn head_width(&self, width: usize) -> Result<usize> {
        let heads = self.heads;
        if width == 0 || !width.is_multiple_of(heads) {
            let problem = format!(
                "cannot share {width} features equally among {heads} heads. \
                 Make the width a multiple of the number of heads"
            );
            return Err(Error::shape(NAME, problem));
        }
        Ok(width / heads)
    }
}

/// A call whose shapes have been checked: what both passes need besides the tensors.
pub(in crate::ops) struct Setup {
    options: AttentionOptions,
    pub head_width: usize,
    pub query_rows: Rows,
    pub key_rows: Rows,
    query_offsets: Vec<u32>,
    key_offsets: Vec<u32>,
    /// Each sequence's first row, if the keys lie in a cache.
    key_starts: Option<Vec<u32>>,
    mask: Option<Mask>,
}

impl Setup {
    pub fn new([queries, keys, values]: [&Tensor; 3], options: AttentionOptions) -> Result<Self> {
        let rows = [sequences_of(NAME, queries)?, sequences_of(NAME, keys)?];
        let head_width = options.head_width(queries.shape()[queries.shape().len() - 1])?;
        let setup = Self::of_sequences(rows, head_width, options)?;
        let [heads, key_value_heads] = options.head_counts();
        if keys.shape() != values.shape()
            || keys.shape().last() != Some(&(key_value_heads * head_width))
        {
            let wide = match key_value_heads == heads {
                true => "are as wide as the queries".into(),
                false => format!("have {key_value_heads} heads of {head_width}"),
            };
            let problem = format!(
                "takes keys and values of one shape that {wide}, but was given queries {:?}, keys \
                 {:?} and values {:?}",
                queries.shape(),
                keys.shape(),
                values.shape()
            );
            return Err(Error::shape(NAME, problem));
        }
        Ok(setup)
    }

    pub fn of_sequences(
        [query_rows, key_rows]: [Rows; 2],
        head_width: usize,
        options: AttentionOptions,
    ) -> Result<Self> {
        let AttentionOptions { heads, key_value_heads, window, scale, .. } = options;
        if !heads.is_multiple_of(key_value_heads) {
            let expected = format!("a divisor of the {heads} query heads");
            return Err(Error::setting(
                "the number of key and value heads",
                key_value_heads,
                expected,
            ));
        }
        if window == Some(0) {
            return Err(Error::setting("the attention window", 0, "at least 1"));
        }
        if let Some(scale) = scale.filter(|scale| !(*scale > 0.0 && scale.is_finite())) {
            return Err(Error::setting("the attention scale", scale, "above 0"));
        }
        if query_rows.example_count() != key_rows.example_count() {
            let problem = format!(
                "was given queries of {} examples and keys of {}. Give each example one sequence \
                 of each, which may be empty",
                query_rows.example_count(),
                key_rows.example_count()
            );
            return Err(Error::shape(NAME, problem));
        }
        let (query_offsets, key_offsets) = (offsets(&query_rows), offsets(&key_rows));
        let (key_starts, mask) = (None, None);
        Ok(Self {
            options,
            head_width,
            query_rows,
            key_rows,
            query_offsets,
            key_offsets,
            key_starts,
            mask,
        })
    }

    /// Reads the keys from a cache, in which the sequences of `key_rows` begin at `starts`.
    pub fn cached(self, key_rows: Rows, starts: Vec<u32>) -> Self {
        Self { key_offsets: offsets(&key_rows), key_rows, key_starts: Some(starts), ..self }
    }

    pub fn draw_mask(&mut self, queries: &Tensor, device: Device) -> Result<()> {
        let rows = || queries.expect_rows("dropout in attention").map(|_| &self.query_rows);
        self.mask = Mask::draw(self.options.dropout, device, rows)?;
        Ok(())
    }

    pub fn check_bias(&self, bias: &Tensor) -> Result<()> {
        let (examples, heads) = (self.query_rows.example_count(), self.options.heads);
        let [queries, keys] =
            [&self.query_rows, &self.key_rows].map(|rows| rows.lengths().max().unwrap_or(0));
        let queries = if self.key_starts.is_some() { keys } else { queries };
        let (shape, [own_examples, own_heads, rows, columns]) =
            (bias.shape(), bias_shape(bias.shape()));
        // Without all four dimensions, a bias's examples would be read as heads or queries.
        let least_rank = if bias.rows().is_some() { 4 } else { 1 };
        let fits = (least_rank..=4).contains(&shape.len())
            && [1, examples].contains(&own_examples)
            && [1, heads].contains(&own_heads)
            && (rows == 1 || rows >= queries)
            && columns >= keys;
        if fits {
            return Ok(());
        }
        let problem = format!(
            "takes a bias [examples, heads, queries, keys], here {:?}, but was given {shape:?}. Each \
             of the first three sizes may be 1, and the last two may be larger. A bias with `Rows` \
             needs all four",
            [examples, heads, queries, keys]
        );
        Err(Error::shape(NAME, problem))
    }

    pub fn heads(&self) -> Heads<'_> {
        let AttentionOptions { heads, key_value_heads, window, scale, is_causal, .. } =
            self.options;
        let plain = Heads::new(heads, self.head_width, [&self.query_offsets, &self.key_offsets]);
        Heads {
            key_count: key_value_heads,
            key_starts: self.key_starts.as_deref(),
            is_causal,
            window: window.and_then(|window| window.try_into().ok()).unwrap_or(plain.window),
            scale: scale.unwrap_or(plain.scale),
            ..plain
        }
    }

    pub fn dropout(&self) -> Option<DropoutMask<'_>> {
        self.mask.as_ref().map(Mask::arguments)
    }

    /// The kernel's inputs, and scratch space for it.
    pub fn prepare<'a>(
        &'a self,
        inputs: [&'a Array; 3],
        bias: Option<&'a Array>,
        is_backward: bool,
    ) -> Result<(AttentionInputs<'a>, Array)> {
        let (heads, dropout) = (self.heads(), self.dropout());
        let [queries, keys, values] = inputs.map(Array::view);
        let scratch_len = inputs[0].backend().attention_scratch_len(&heads, is_backward);
        let scratch = inputs[0].new_empty(Scratch, DType::F32, &[scratch_len])?;
        let bias = bias.map(|bias| ScoreBias {
            values: bias.view(),
            shape: bias_shape(bias.shape()),
            is_by_position: self.key_starts.is_some(),
        });
        Ok((AttentionInputs { heads, queries, keys, values, dropout, bias }, scratch))
    }

    pub fn forward(&self, arrays: [&Array; 3], bias: Option<&Array>) -> Result<Array> {
        let mut output = arrays[0].new_empty(Activations, arrays[0].dtype(), arrays[0].shape())?;
        let (inputs, mut scratch) = self.prepare(arrays, bias, false)?;
        let (scratch, out) = (scratch.view_mut(), output.view_mut());
        arrays[0].backend().attention(kernels::Attention { inputs, scratch, out })?;
        Ok(output)
    }

    /// In a traced pass, what each element of the output `shape` depends on.
    pub fn provenance(
        &self,
        [queries, keys, values]: [&Tensor; 3],
        bias: Option<&Tensor>,
        shape: &[usize],
    ) -> Option<Provenance> {
        Scope::is_traced().then(|| {
            let [keys, values] =
                [keys, values].map(|own| own.provenance(NAME).by_sequence(&self.key_rows));
            let seen = keys.merged(values).over_rows(&self.query_rows, shape);
            let biases = bias.iter().map(|bias| self.bias_provenance(bias, shape));
            let output = biases
                .fold(queries.provenance(NAME).reduced_last().merged(seen), Provenance::merged);
            if self.mask.is_some() { output.with_random_numbers(&self.query_rows) } else { output }
        })
    }

    /// What each element of the output `shape` takes from a bias.
    fn bias_provenance(&self, bias: &Tensor, shape: &[usize]) -> Provenance {
        let examples = Rows::examples(bias_shape(bias.shape())[0]);
        let own = bias.provenance(NAME).by_sequence(&examples);
        if examples.example_count() == 1 { own } else { own.over_rows(&self.query_rows, shape) }
    }
}

/// The last four dimensions, with 1 for any that is missing.
fn bias_shape(shape: &[usize]) -> [usize; 4] {
    std::array::from_fn(|at| (at + shape.len()).checked_sub(4).map_or(1, |at| shape[at]))
}

/// The sequences of a tensor, counted in tokens.
pub(in crate::ops) fn sequences_of(name: &'static str, tensor: &Tensor) -> Result<Rows> {
    match *tensor.shape() {
        [_, _] => tensor.expect_rows(name).cloned(),
        [examples, time, _] if tensor.rows().is_none_or(|rows| !rows.is_sequences()) => {
            let rows = Rows::sequences(std::iter::repeat_n(time, examples))?;
            let first = tensor.rows().unwrap_or(&rows).first_example();
            Ok(rows.starting_at(first))
        }
        _ => {
            let problem = format!(
                "takes packed [tokens, width], or [examples, time, width] with one row for each \
                 example, but was given {:?}",
                tensor.shape()
            );
            Err(Error::shape(name, problem))
        }
    }
}

fn offsets(rows: &Rows) -> Vec<u32> {
    (0..=rows.example_count()).map(|example| rows.offset(example) as u32).collect()
}
