//! Attention. The tape keeps its three inputs, and the backward pass recomputes the rest.

use tealight_kernels::{self as kernels, AttentionBackward, AttentionInputs, Heads};

use super::dropout::Mask;
use super::{begin_op_on, op_device};
use crate::MemoryKind::{Activations, Scratch};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Error, Result, Rows, Tensor};

const NAME: &str = "attention";

/// The options of [`Tensor::attention`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct AttentionOptions {
    heads: usize,
    dropout: f32,
    is_causal: bool,
}

impl AttentionOptions {
    /// Attention with this many heads, which share the features equally.
    pub fn new(heads: usize) -> Self {
        Self { heads, dropout: 0.0, is_causal: false }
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
}

/// What both passes need besides the three inputs.
struct Setup {
    options: AttentionOptions,
    head_width: usize,
    query_offsets: Vec<u32>,
    key_offsets: Vec<u32>,
    mask: Option<Mask>,
}

impl Setup {
    /// The kernel's inputs, and scratch space for it.
    fn prepare<'a>(&'a self, inputs: &'a [Array; 3]) -> Result<(AttentionInputs<'a>, Array)> {
        let heads = Heads {
            count: self.options.heads,
            width: self.head_width,
            query_offsets: &self.query_offsets,
            key_offsets: &self.key_offsets,
            is_causal: self.options.is_causal,
        };
        let [queries, keys, values] = inputs.each_ref().map(Array::view);
        let scratch_len = *heads.scratch_lens(queries.location()).end();
        let scratch = inputs[0].new_empty(Scratch, DType::F32, &[scratch_len])?;
        let dropout = self.mask.as_ref().map(Mask::arguments);
        Ok((AttentionInputs { heads, queries, keys, values, dropout }, scratch))
    }
}

/// The sequences of a tensor, counted in tokens.
fn sequences_of(tensor: &Tensor) -> Result<Rows> {
    match *tensor.shape() {
        [_, _] => tensor.expect_rows(NAME).cloned(),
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
            Err(Error::shape(NAME, problem))
        }
    }
}

fn offsets(rows: &Rows) -> Vec<u32> {
    (0..=rows.example_count()).map(|example| rows.offset(example) as u32).collect()
}

impl Tensor {
    /// Scaled dot-product attention of these queries, in the pass's precision and with a float32
    /// softmax. Each example's queries see only that example's keys; without keys the result is zeros.
    ///
    /// All three are packed `[tokens, width]` with [`Rows`], or `[examples, time, width]`. The
    /// output is shaped as the queries. Memory grows with the tokens, and not with their square.
    /// The dropout mask follows the rules of [`dropout`](Self::dropout).
    ///
    /// ```
    /// # use tealight_core::{AttentionOptions, Rows, Tensor};
    /// let alike = Tensor::new([1.0; 3], [3, 1])?.with_rows(Rows::sequences([3])?)?;
    /// let values = Tensor::new([2.0, 4.0, 9.0], [3, 1])?;
    /// let running_means = alike.attention(&alike, &values, AttentionOptions::new(1).causal())?;
    /// assert_eq!(running_means.to_vec()?[..2], [2.0, 3.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn attention(&self, keys: &Self, values: &Self, options: AttentionOptions) -> Result<Self> {
        let (query_rows, key_rows) = (sequences_of(self)?, sequences_of(keys)?);
        let (width, heads) = (self.shape()[self.shape().len() - 1], options.heads);
        if keys.shape() != values.shape() || keys.shape().last() != Some(&width) {
            let problem = format!(
                "takes keys and values of one shape that are as wide as the queries, but was given \
                 queries {:?}, keys {:?} and values {:?}",
                self.shape(),
                keys.shape(),
                values.shape()
            );
            return Err(Error::shape(NAME, problem));
        }
        if width == 0 || !width.is_multiple_of(heads) {
            let problem = format!(
                "cannot share {width} features equally among {heads} heads. \
                 Make the width a multiple of the number of heads"
            );
            return Err(Error::shape(NAME, problem));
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

        let (device, dtype) =
            (op_device(&[self, keys, values]), Scope::current().precision.dtype());
        let (_span, op, operands) =
            begin_op_on(NAME, device, [self, keys, values].map(|own| (own, dtype)))?;
        let saved = [operands[0].save()?, operands[1].save()?, operands[2].save()?];
        let mask = Mask::draw(options.dropout, device, || {
            self.expect_rows("dropout in attention").map(|_| &query_rows)
        })?;
        let draws = mask.is_some();
        let setup = Setup {
            options,
            head_width: width / heads,
            query_offsets: offsets(&query_rows),
            key_offsets: offsets(&key_rows),
            mask,
        };

        let load = |index: usize| operands[index].load()?.cast(Scratch, dtype);
        let arrays = [load(0)?, load(1)?, load(2)?];
        let mut output = Array::new(device, Activations, dtype, self.shape())?;
        let (inputs, mut scratch) = setup.prepare(&arrays)?;
        let (scratch, out) = (scratch.view_mut(), output.view_mut());
        arrays[0].backend().attention(kernels::Attention { inputs, scratch, out })?;

        let output = op.finish(output, move |incoming, gradients| {
            let load = |index: usize| saved[index].load_as(dtype);
            let arrays = [load(0)?, load(1)?, load(2)?];
            let like_keys = || arrays[1].new_empty(Scratch, dtype, arrays[1].shape());
            let mut results = [incoming.writable(Scratch)?, like_keys()?, like_keys()?];
            let [gradient, key_gradient, value_gradient] = results.each_mut().map(Array::view_mut);
            let (inputs, mut scratch) = setup.prepare(&arrays)?;
            arrays[0].backend().attention_backward(AttentionBackward {
                inputs,
                scratch: scratch.view_mut(),
                gradient,
                key_gradient,
                value_gradient,
            })?;
            (0..).zip(results).try_for_each(|(input, result)| gradients.add(input, result))
        })?;
        Ok(output.traced(|| {
            let [keys, values] =
                [keys, values].map(|own| own.provenance(NAME).by_sequence(&key_rows));
            let seen = keys.merged(values).over_rows(&query_rows, self.shape());
            let output = self.provenance(NAME).reduced_last().merged(seen);
            if draws { output.with_random_numbers(&query_rows) } else { output }
        }))
    }
}
