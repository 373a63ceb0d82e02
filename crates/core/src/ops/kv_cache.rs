//! The keys and values of earlier tokens, for generation.

use std::fmt;
use std::iter::zip;

use tealight_kernels::{Backend, Strided, StridedCopy, View, ViewMut, WriteRows};

use super::attention::Setup;
use super::{begin_op_on, op_device};
use crate::MemoryKind::{Activations, Scratch};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{AttentionOptions, DType, Device, Error, Result, Rows, Tensor};

const NAME: &str = "KvCache";

/// One attention layer's keys and values of earlier tokens, for a batch of sequences of any lengths.
///
/// New tokens are written in place. The ledger counts the buffers as activations of the layer that
/// fills them. No gradient flows through a cache, so use it in [`Pass::inference`](crate::Pass::inference).
///
/// ```
/// # use tealight_core::{AttentionOptions, KvCache, Rows, Tensor};
/// let token = |value| Tensor::new([value], [1, 1])?.with_rows(Rows::sequences([1])?);
/// let (mut cache, zero) = (KvCache::new(), token(0.0)?);
/// let options = AttentionOptions::new(1).causal();
/// cache.attend(&zero, &zero, &token(2.0)?, options)?;
/// assert_eq!(cache.attend(&zero, &zero, &token(4.0)?, options)?.to_vec()?, [3.0]);
/// assert_eq!(cache.lengths(), [2]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Default)]
pub struct KvCache {
    /// Keys and values, each `[slots, capacity, width]`. They are never shared, so they can be written.
    buffers: Option<[Array; 2]>,
    /// Each sequence's slot.
    slots: Vec<usize>,
    lengths: Vec<usize>,
    reserved_tokens: usize,
}

impl KvCache {
    /// An empty cache. When the longest sequence outgrows it, it moves to buffers of twice the size.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache whose first use allocates room for this many tokens in each sequence.
    pub fn with_capacity(tokens: usize) -> Self {
        Self { reserved_tokens: tokens, ..Self::default() }
    }

    /// The number of tokens in each sequence. Empty before the first use.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// Appends the new tokens' keys and values, and gives their queries'
    /// [`attention`](Tensor::attention) to the whole of each sequence.
    ///
    /// All three have the same sequences, one for each in the cache. A sequence may have any number
    /// of new tokens, or none. After an error the cache holds what it held before.
    pub fn attend(
        &mut self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        self.append_and_attend([queries, keys, values], None, options)
    }

    /// [`attend`](Self::attend) with a [bias](Tensor::attention_with_bias). A query takes the row of
    /// its position in the whole sequence, so the bias of a full forward pass serves every step.
    pub fn attend_with_bias(
        &mut self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        bias: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        self.append_and_attend([queries, keys, values], Some(bias), options)
    }

    /// Keeps these sequences, in this order: to drop finished ones, or to follow a beam search.
    ///
    /// Only a sequence that is named twice is copied. The room of a dropped one stays allocated.
    pub fn select(&mut self, sequences: &[usize]) -> Result<()> {
        let count = self.lengths.len();
        if let Some(wrong) = sequences.iter().find(|&&sequence| sequence >= count) {
            let problem = format!("cannot select sequence {wrong} of {count}; they count from 0");
            return Err(Error::shape(NAME, problem));
        }
        let Some([keys, _]) = &self.buffers else { return Ok(()) };
        let &[slot_count, capacity, width] = keys.shape() else { unreachable!("it is made so") };
        if sequences.len() > slot_count {
            return self.move_to((keys.device(), keys.dtype()), [capacity, width], sequences);
        }
        let mut is_used = vec![false; slot_count];
        let mut slots = Vec::from_iter(sequences.iter().map(|&sequence| self.slots[sequence]));
        let is_repeated =
            Vec::from_iter(slots.iter().map(|&slot| std::mem::replace(&mut is_used[slot], true)));
        let lengths = Vec::from_iter(sequences.iter().map(|&sequence| self.lengths[sequence]));
        let repeats = (0..slots.len()).filter(|&at| is_repeated[at]);
        for (at, free) in zip(repeats, (0..slot_count).filter(|&slot| !is_used[slot])) {
            for buffer in self.buffers.iter_mut().flatten() {
                copy_within(buffer, [slots[at], free], lengths[at] * width)?;
            }
            slots[at] = free;
        }
        (self.slots, self.lengths) = (slots, lengths);
        Ok(())
    }

    /// Forgets the tokens after these `lengths`, one for each sequence. Zero frees a sequence's
    /// place for a new prompt.
    pub fn truncate(&mut self, lengths: &[usize]) -> Result<()> {
        if lengths.len() != self.lengths.len()
            || zip(lengths, &self.lengths).any(|(new, old)| new > old)
        {
            let problem =
                format!("cannot cut sequences of {:?} tokens to {lengths:?}", self.lengths);
            return Err(Error::shape(NAME, problem));
        }
        self.lengths.copy_from_slice(lengths);
        Ok(())
    }

    /// The result counts as mixing examples: the tracer cannot know whose past a sequence holds.
    fn append_and_attend(
        &mut self,
        inputs: [&Tensor; 3],
        bias: Option<&Tensor>,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let setup = Setup::new(inputs, options)?;
        let (dtype, key_shape) = (Scope::current().precision.dtype(), inputs[1].shape());
        let width = key_shape[key_shape.len() - 1];
        let added = self.check_new_tokens(&setup, key_shape, dtype)?;
        let earlier =
            if self.buffers.is_some() { self.lengths.clone() } else { vec![0; added.len()] };
        let lengths = Vec::from_iter(zip(&earlier, &added).map(|(earlier, added)| earlier + added));
        let whole = Rows::sequences(lengths.iter().copied())?;
        let setup = setup.cached(whole.clone(), Vec::new());
        bias.map_or(Ok(()), |bias| setup.check_bias(bias))?;

        let device =
            self.buffers.as_ref().map_or_else(|| op_device(&inputs), |[keys, _]| keys.device());
        let typed = inputs.map(|own| (own, dtype)).into_iter().chain(bias.zip(Some(DType::F32)));
        let (_span, op, operands) = begin_op_on(NAME, device, typed)?;
        if op.is_recorded() {
            let problem = "passes no gradients, but its inputs need them. Generate inside `Pass::inference().run(..)`";
            return Err(Error::shape(NAME, problem));
        }
        let (is_first, longest) =
            (self.buffers.is_none(), lengths.iter().copied().max().unwrap_or(0));
        let attend = || {
            self.make_room((device, dtype), [added.len(), longest, width])?;
            let [keys, values] = self.buffers.as_mut().expect("room was made");
            let starts =
                Vec::from_iter(self.slots.iter().map(|slot| (slot * keys.shape()[1]) as u32));
            let rows =
                zip(&starts, zip(&earlier, &lengths)).flat_map(|(start, (&earlier, &length))| {
                    start + earlier as u32..start + length as u32
                });
            let rows = Array::indices(device, &Vec::from_iter(rows))?;
            for (buffer, new) in zip([&mut *keys, &mut *values], &operands[1..]) {
                let (new, table) = (new.load()?, buffer.view_mut());
                new.backend().write_rows(WriteRows {
                    width,
                    source: new.view(),
                    indices: rows.view(),
                    table,
                })?;
            }
            let mut setup = setup.cached(whole, starts);
            setup.draw_mask(inputs[0], device)?;
            let (queries, bias) =
                (operands[0].load()?, operands.get(3).map(Tensor::load).transpose()?);
            let output =
                setup.forward([&queries.cast(Scratch, dtype)?, keys, values], bias.as_ref())?;
            op.finish(output, |_, _| Ok(()))
        };
        let outcome = attend();
        match outcome {
            Ok(_) => self.lengths = lengths,
            Err(_) if is_first => *self = Self::with_capacity(self.reserved_tokens),
            Err(_) => {}
        }
        outcome
    }

    /// Returns each sequence's number of new tokens.
    fn check_new_tokens(
        &self,
        setup: &Setup,
        key_shape: &[usize],
        dtype: DType,
    ) -> Result<Vec<usize>> {
        let [queries, keys] =
            [&setup.query_rows, &setup.key_rows].map(|rows| Vec::from_iter(rows.lengths()));
        let problem = match &self.buffers {
            _ if queries != keys => format!(
                "takes a key for each query, but was given sequences of {queries:?} queries and {keys:?} keys"
            ),
            Some(_) if keys.len() != self.lengths.len() => format!(
                "holds {} sequences, but was given {}. Give new tokens for each, which may be none, or `select` some first",
                self.lengths.len(),
                keys.len()
            ),
            Some([held, _]) if held.dtype() != dtype || held.shape().last() != key_shape.last() => {
                format!(
                    "holds keys {:?} of {}, but was given {key_shape:?} of {dtype}. Keep one cache for each layer, and one precision",
                    held.shape(),
                    held.dtype()
                )
            }
            _ => return Ok(keys),
        };
        Err(Error::shape(NAME, problem))
    }

    fn make_room(
        &mut self,
        stored: (Device, DType),
        [count, tokens, width]: [usize; 3],
    ) -> Result<()> {
        let capacity = match self.buffers.as_ref().map(|[keys, _]| keys.shape()[1]) {
            Some(capacity) if capacity >= tokens => return Ok(()),
            Some(capacity) => tokens.max(2 * capacity),
            None => tokens.max(self.reserved_tokens),
        };
        self.lengths.resize(count, 0);
        self.move_to(stored, [capacity, width], &Vec::from_iter(0..count))
    }

    /// Copies these sequences to new buffers.
    fn move_to(
        &mut self,
        (device, dtype): (Device, DType),
        [capacity, width]: [usize; 2],
        sequences: &[usize],
    ) -> Result<()> {
        let count = sequences.len();
        if u32::try_from(count.saturating_mul(capacity)).is_err() {
            let problem = format!(
                "cannot hold {count} sequences of {capacity} tokens: the limit is 4 billion in all"
            );
            return Err(Error::shape(NAME, problem));
        }
        let allocate = || Array::new(device, Activations, dtype, &[count, capacity, width]);
        let mut buffers = [allocate()?, allocate()?];
        for (old, new) in zip(self.buffers.iter().flatten(), &mut buffers) {
            for (slot, &sequence) in sequences.iter().enumerate() {
                let (from, len) = (self.slots[sequence], self.lengths[sequence] * width);
                let source = old.rows(from..from + 1).slice(0..len);
                copy(old.backend(), source, new.rows_mut(slot..slot + 1).slice(0..len))?;
            }
        }
        self.lengths = sequences.iter().map(|&sequence| self.lengths[sequence]).collect();
        (self.buffers, self.slots) = (Some(buffers), (0..count).collect());
        Ok(())
    }
}

fn copy(backend: &Backend, data: View<'_>, out: ViewMut<'_>) -> Result<()> {
    let (shape, source) = (&[data.len()], Strided { data, strides: &[1] });
    Ok(backend.copy(StridedCopy { shape, source, out, out_strides: &[1], accumulate: false })?)
}

/// Copies the first `len` elements of one slot to another.
fn copy_within(buffer: &mut Array, [from, to]: [usize; 2], len: usize) -> Result<()> {
    let (backend, slot_len) = (buffer.backend(), buffer.row_len());
    let (front, rest) = buffer.view_mut().split_at(from.max(to) * slot_len);
    let start = from.min(to) * slot_len;
    let (lower, upper) = (front.slice(start..start + len), rest.slice(0..len));
    let (source, out) = if from < to { (lower, upper) } else { (upper, lower) };
    copy(backend, source.view(), out)
}

impl fmt::Debug for KvCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct(NAME).field("lengths", &self.lengths).finish_non_exhaustive()
    }
}
