//! Between padded `[examples, time, width]` and packed `[tokens, width]`.

use tealight_kernels::NONE;

use super::begin_op;
use crate::MemoryKind::{Activations, Scratch};
use crate::{Error, Result, Rows, Tensor};

/// The mapping between packed tokens and the positions `[examples, time]`.
struct Packing {
    examples: usize,
    time: usize,
    rows: Rows,
    /// Each token's position.
    positions: Vec<u32>,
    /// Each position's token, or [`NONE`] for padding.
    tokens: Vec<u32>,
}

impl Packing {
    fn new(operation: &'static str, padding: &Tensor) -> Result<Self> {
        let &[examples, time] = padding.shape() else {
            let shape = padding.shape();
            let problem = format!("takes a padding mask [examples, time], but was given {shape:?}");
            return Err(Error::shape(operation, problem));
        };
        let is_token: Vec<bool> = match padding.dtype().is_float() {
            true => padding.to_vec()?.into_iter().map(|mark| mark == 0.0).collect(),
            false => padding.to_ids()?.into_iter().map(|mark| mark == 0).collect(),
        };
        let length = |example| is_token[example * time..][..time].iter().filter(|&&is| is).count();
        let rows = Rows::sequences((0..examples).map(length))?;
        let (mut positions, mut tokens) = (Vec::new(), vec![NONE; is_token.len()]);
        for position in (0..is_token.len()).filter(|&position| is_token[position]) {
            tokens[position] = positions.len() as u32;
            positions.push(position as u32);
        }
        Ok(Self { examples, time, rows, positions, tokens })
    }
}

impl Tensor {
    /// Packs floats `[examples, time, width]` into sequences `[tokens, width]`.
    ///
    /// `padding` is `[examples, time]`, and not zero where a position holds no token, as PyTorch's
    /// `key_padding_mask` is. That is the opposite of the `attention_mask` of `transformers`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let padding = Tensor::ids([0, 1, 0, 0], [2, 2])?;
    /// let packed = Tensor::new([1.0, 2.0, 3.0, 4.0], [2, 2, 1])?.without_padding(&padding)?;
    /// assert_eq!(packed.to_vec()?, [1.0, 3.0, 4.0]);
    /// assert_eq!(packed.with_padding(&padding)?.to_vec()?, [1.0, 0.0, 3.0, 4.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn without_padding(&self, padding: &Self) -> Result<Self> {
        const NAME: &str = "without_padding";
        let Packing { examples, time, rows, positions, tokens } = Packing::new(NAME, padding)?;
        let (&[_, _, width], true) = (self.shape(), self.shape().starts_with(&[examples, time]))
        else {
            let problem = format!(
                "takes [{examples}, {time}, width] with this padding mask, but was given {:?}",
                self.shape()
            );
            return Err(Error::shape(NAME, problem));
        };
        let packed = self.permute_rows(NAME, &positions, tokens, &[positions.len(), width])?;
        let packed = packed.traced(|| {
            let padded = self.provenance(NAME).reshaped(&[examples * time, width]);
            padded.selected(0, positions.len(), |token| positions[token] as usize)
        });
        let first = self.rows().unwrap_or(&rows).first_example();
        Ok(packed.with_rows_unchecked(Some(rows.starting_at(first))).traced_to_rows_if_unowned())
    }

    /// Undoes [`without_padding`](Self::without_padding), with zeros for the padding.
    pub fn with_padding(&self, padding: &Self) -> Result<Self> {
        const NAME: &str = "with_padding";
        let Packing { examples, time, rows, positions, tokens } = Packing::new(NAME, padding)?;
        let is_alike = self.rows().is_none_or(|own| own.lengths().eq(rows.lengths()));
        let (&[_, width], true) =
            (self.shape(), is_alike && self.shape().starts_with(&[positions.len()]))
        else {
            let problem = format!(
                "takes [{}, width] in sequences as long as the padding mask says, but was given \
                 {:?}. Use the mask that packed it",
                positions.len(),
                self.shape()
            );
            return Err(Error::shape(NAME, problem));
        };
        let padded = self.permute_rows(NAME, &tokens, positions, &[examples, time, width])?;
        let pooled = self.rows().unwrap_or(&rows).pooled();
        let rule = || {
            self.provenance(NAME).by_sequence(&rows).over_rows(&pooled, &[examples, time, width])
        };
        Ok(padded.traced(rule).with_rows_unchecked(Some(pooled)))
    }

    /// Gathers rows of the last dimension's width. No index repeats, so the gradient is a gather too.
    fn permute_rows(
        &self,
        name: &'static str,
        indices: &[u32],
        inverse: Vec<u32>,
        shape: &[usize],
    ) -> Result<Self> {
        let (_span, op, [input]) = begin_op(name, [self])?;
        let (count, width) = (indices.len(), shape[shape.len() - 1]);
        let input = input.load()?.reshaped(&[inverse.len(), width]);
        let output = input.gather(Activations, input.dtype(), indices)?.reshaped(shape);
        op.finish(output, move |incoming, gradients| {
            let incoming = incoming.reshaped(&[count, width]);
            gradients.add(0, incoming.gather(Scratch, incoming.dtype(), &inverse)?)
        })
    }
}
