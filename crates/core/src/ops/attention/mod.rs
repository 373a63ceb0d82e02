//! Attention. The tape keeps its inputs, and the backward pass recomputes the scores.

mod flash;
mod joined;
mod setup;

use tealight_kernels::{AttentionBackward, ColumnRange};

pub use self::setup::AttentionOptions;
use self::setup::NAME;
pub(super) use self::setup::{Setup, sequences_of};
use super::{begin_op_on, op_device};
use crate::MemoryKind::Scratch;
use crate::autograd::tape::Saved;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Scaled dot-product attention of these queries, in the pass's precision and with a float32
    /// softmax. Each example's queries see only that example's keys; without keys the result is zeros.
    ///
    /// All three are packed `[tokens, width]` with [`Rows`](crate::Rows), or `[examples, time, width]`. The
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
        self.attend([keys, values], None, options)
    }

    /// [`attention`](Self::attention) with a `bias` that is added to the scaled scores, and that
    /// gets a gradient. Minus infinity hides a key; a query that sees none gives zeros.
    ///
    /// The bias is `[examples, heads, queries, keys]`, with the queries and keys counted within
    /// their sequence. It must cover the longest sequence, and shorter ones use its first rows and
    /// columns. Each of the first three dimensions may be 1, and leading ones may be left out.
    ///
    /// ```
    /// # use tealight_core::{AttentionOptions, Rows, Tensor};
    /// let values = Tensor::new([2.0, 4.0], [2, 1])?.with_rows(Rows::sequences([2])?)?;
    /// let only_the_last = Tensor::new([f32::NEG_INFINITY, 0.0], [2])?;
    /// let output = values.attention_with_bias(&values, &values, &only_the_last, AttentionOptions::new(1))?;
    /// assert_eq!(output.to_vec()?, [4.0, 4.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn attention_with_bias(
        &self,
        keys: &Self,
        values: &Self,
        bias: &Self,
        options: AttentionOptions,
    ) -> Result<Self> {
        self.attend([keys, values], Some(bias), options)
    }

    fn attend(
        &self,
        [keys, values]: [&Self; 2],
        bias: Option<&Self>,
        options: AttentionOptions,
    ) -> Result<Self> {
        let mut setup = Setup::new([self, keys, values], options)?;
        if bias.is_none() && flash::serves(&setup, &[self, keys, values])? {
            let ranges = ColumnRange::separate(&setup.heads());
            return flash::attend(setup, &[self, keys, values], ranges);
        }
        bias.map_or(Ok(()), |bias| setup.check_bias(bias))?;
        let (device, dtype) =
            (op_device(&[self, keys, values]), Scope::current().precision.dtype());
        let typed = [self, keys, values].map(|own| (own, dtype)).into_iter();
        let (_span, op, operands) =
            begin_op_on(NAME, device, typed.chain(bias.zip(Some(DType::F32))))?;
        let saved = [operands[0].save()?, operands[1].save()?, operands[2].save()?];
        let saved_bias = operands.get(3).map(Self::save).transpose()?;
        setup.draw_mask(self, device)?;

        let load = |index: usize| operands[index].load()?.cast(Scratch, dtype);
        let loaded_bias = operands.get(3).map(Self::load).transpose()?;
        let output = setup.forward([&load(0)?, &load(1)?, &load(2)?], loaded_bias.as_ref())?;
        let provenance = setup.provenance([self, keys, values], bias, self.shape());

        let output = op.finish(output, move |incoming, gradients| {
            let load = |index: usize| saved[index].load_as(dtype);
            let arrays = [load(0)?, load(1)?, load(2)?];
            let bias = saved_bias.as_ref().map(Saved::load).transpose()?;
            let like_keys = || arrays[1].new_empty(Scratch, dtype, arrays[1].shape());
            let mut results = [incoming.writable(Scratch)?, like_keys()?, like_keys()?];
            let [gradient, key_gradient, value_gradient] = results.each_mut().map(Array::view_mut);
            let (inputs, mut scratch) = setup.prepare(arrays.each_ref(), bias.as_ref(), true)?;
            let mut for_bias = gradients.open(3)?;
            if let Some(opened) = for_bias.as_mut().filter(|opened| !opened.accumulate) {
                opened.array.fill(0.0)?;
            }
            arrays[0].backend().attention_backward(AttentionBackward {
                inputs,
                scratch: scratch.view_mut(),
                gradient,
                key_gradient,
                value_gradient,
                bias_gradient: for_bias.as_mut().map(|opened| opened.array.view_mut()),
            })?;
            gradients.close(for_bias)?;
            (0..).zip(results).try_for_each(|(input, result)| gradients.add(input, result))
        })?;
        Ok(provenance.into_iter().fold(output, |output, own| output.with_source(own.source)))
    }
}
