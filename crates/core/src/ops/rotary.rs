//! Rotary positions. The backward pass turns the gradient back, so the tape keeps no tensor.

use std::iter::zip;
use std::sync::Arc;

use tealight_kernels::Rotate;

use super::attention::sequences_of;
use super::begin_op;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::recomputable::Recomputable;
use crate::memory::array::Array;
use crate::{Error, Result, Rows, Tensor};

const NAME: &str = "rotary";

/// Float32 counts exactly up to here.
const MAX_POSITIONS: usize = 1 << f32::MANTISSA_DIGITS;

/// The options of [`Tensor::rotary`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct RotaryOptions {
    head_width: usize,
    width: Option<usize>,
    base: f32,
    frequencies: Option<Arc<[f32]>>,
    is_interleaved: bool,
}

impl RotaryOptions {
    /// For heads of this many features.
    pub fn new(head_width: usize) -> Self {
        Self { head_width, width: None, base: 10_000.0, frequencies: None, is_interleaved: false }
    }

    /// Pair `i` turns by `base^(−2i / width)` radians for each position. Default: 10,000.
    pub fn base(self, base: f32) -> Self {
        Self { base, ..self }
    }

    /// Turns only the first `width` features of each head. Default: all of them.
    pub fn partial(self, width: usize) -> Self {
        Self { width: Some(width), ..self }
    }

    /// Each pair's radians for each position, in place of those of the [`base`](Self::base).
    pub fn frequencies(self, frequencies: impl IntoIterator<Item = f32>) -> Self {
        Self { frequencies: Some(frequencies.into_iter().collect()), ..self }
    }

    /// Pairs neighbouring features, as GPT-J does. Default: each feature of the first half is paired
    /// with its counterpart in the second, as in the Llama of `transformers`.
    pub fn interleaved(self) -> Self {
        Self { is_interleaved: true, ..self }
    }

    /// The features of one head.
    pub fn head_width(&self) -> usize {
        self.head_width
    }

    fn checked_frequencies(&self) -> Result<Vec<f32>> {
        let (width, base) = (self.width.unwrap_or(self.head_width), self.base);
        if width % 2 == 1 || width > self.head_width {
            let expected = format!("even, and at most the head's {} features", self.head_width);
            return Err(Error::setting("the rotary width", width, expected));
        }
        // Rounded where `transformers` rounds, because far positions magnify the last bit.
        let of_base = |pair| {
            (f64::from(base).powf(f64::from((2 * pair) as f32 / width as f32)) as f32).recip()
        };
        let frequencies = match &self.frequencies {
            Some(given) => given.to_vec(),
            None if base > 0.0 && base.is_finite() => (0..width / 2).map(of_base).collect(),
            None => return Err(Error::setting("the rotary base", base, "above 0")),
        };
        if frequencies.len() != width / 2 {
            let expected = format!("{}, one for each pair of {width} features", width / 2);
            return Err(Error::setting(
                "the number of rotary frequencies",
                frequencies.len(),
                expected,
            ));
        }
        match frequencies.iter().find(|frequency| !frequency.is_finite()) {
            Some(frequency) => Err(Error::setting("a rotary frequency", frequency, "finite")),
            None => Ok(frequencies),
        }
    }
}

struct Rotation {
    /// The number of heads, and the features of each.
    heads: [usize; 2],
    is_interleaved: bool,
    frequencies: Vec<f32>,
    rows: Rows,
    starts: Vec<usize>,
}

impl Rotation {
    /// Turns forwards for a `direction` of 1, and back for −1. In place, if nothing shares `values`.
    fn apply(&self, kind: MemoryKind, direction: f32, values: Array) -> Result<Array> {
        let (mut out, input) = match values.is_writable() {
            true => (values, None),
            false => (values.new_empty(kind, values.dtype(), values.shape())?, Some(values)),
        };
        let positions = zip(&self.starts, self.rows.lengths())
            .flat_map(|(&start, length)| start as u32..(start + length) as u32);
        let positions = Array::indices(out.device(), &Vec::from_iter(positions))?;
        let frequencies = Vec::from_iter(self.frequencies.iter().map(|own| own * direction));
        let frequencies = Array::from_slice(out.device(), Scratch, &frequencies)?;
        out.backend().rotate(Rotate {
            heads: self.heads[0],
            head_width: self.heads[1],
            positions: positions.view(),
            frequencies: frequencies.view(),
            is_interleaved: self.is_interleaved,
            input: input.as_ref().map(Array::view),
            out: out.view_mut(),
        })?;
        Ok(out)
    }
}

impl Tensor {
    /// Rotary positions (RoPE) for queries or keys that are shaped as for
    /// [`attention`](Self::attention). Each sequence's positions count from zero.
    ///
    /// ```
    /// # use tealight_core::{RotaryOptions, Rows, Tensor};
    /// let keys = Tensor::new([1.0, 0.0, 1.0, 0.0], [2, 2])?.with_rows(Rows::sequences([2])?)?;
    /// let quarter_turns = RotaryOptions::new(2).frequencies([std::f32::consts::FRAC_PI_2]);
    /// let turned = keys.rotary(&quarter_turns)?.to_vec()?;
    /// assert_eq!([turned[0], turned[3]], [1.0, 1.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn rotary(&self, options: &RotaryOptions) -> Result<Self> {
        self.rotary_from(options, &[])
    }

    /// [`rotary`](Self::rotary) with the position of each sequence's first token, such as a
    /// cache's [`lengths`](crate::KvCache::lengths). An empty list means zero for all.
    pub fn rotary_from(&self, options: &RotaryOptions, starts: &[usize]) -> Result<Self> {
        let (rows, head_width) = (sequences_of(NAME, self)?, options.head_width);
        let (shape, count) = (self.shape(), rows.example_count());
        let width = shape[shape.len() - 1];
        if width == 0 || !width.is_multiple_of(head_width) {
            let problem =
                format!("cannot divide the features of {shape:?} into heads of {head_width}");
            return Err(Error::shape(NAME, problem));
        }
        let starts = if starts.is_empty() { vec![0; count] } else { starts.to_vec() };
        if starts.len() != count {
            let problem =
                format!("was given {} starts for the {count} sequences of {shape:?}", starts.len());
            return Err(Error::shape(NAME, problem));
        }
        let ends = zip(&starts, rows.lengths()).map(|(start, length)| start.saturating_add(length));
        if let Some(end) = ends.max().filter(|&end| end > MAX_POSITIONS) {
            return Err(Error::setting(
                "a rotary position",
                end - 1,
                format!("below {MAX_POSITIONS}"),
            ));
        }
        let rotation = Arc::new(Rotation {
            heads: [width / head_width, head_width],
            is_interleaved: options.is_interleaved,
            frequencies: options.checked_frequencies()?,
            rows: rows.clone(),
            starts,
        });

        let (_span, op, [input]) = begin_op(NAME, [self])?;
        let output = rotation.apply(Activations, 1.0, input.load()?)?;
        let again = rotation.clone();
        let recompute = move |input| again.apply(Scratch, 1.0, input);
        let recomputable = Recomputable::after_another(&output, &input.save()?, recompute);
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, rotation.apply(Scratch, -1.0, incoming)?)
        })?;
        // A position depends on the rows before it, so a sequence must be one example's.
        let rule = || self.provenance(NAME).by_sequence(&rows).over_rows(&rows, shape);
        Ok(output.with_recomputable(recomputable).traced(rule))
    }
}
