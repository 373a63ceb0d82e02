//! Ops along each of the packed sequences. Pooled results are float32.

use std::iter::repeat_n;

use super::begin_op;
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::parameter::RowGroups;
use crate::{Error, Result, Rows, Tensor};

impl Tensor {
    /// The sum of each sequence's rows: `[tokens, ..]` to `[examples, ..]`.
    pub fn sum_sequences(&self) -> Result<Self> {
        let rows = self.expect_sequences("sum_sequences")?;
        let example_of_row = example_of_each_row(rows);
        let (_span, op, [input]) = begin_op("sum_sequences", [self])?;
        let input = input.load()?;
        let shape = [&[rows.example_count()], &self.shape()[1..]].concat();
        let mut output = input.new_empty(Activations, F32, &shape)?.filled(0.0)?;
        RowGroups::new(&example_of_row).add_to(&input, &mut output)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, incoming.gather(Scratch, F32, &example_of_row)?)
        })?;
        let rule =
            || self.provenance("sum_sequences").by_sequence(rows).over_rows(&rows.pooled(), &shape);
        Ok(output.with_rows_unchecked(Some(rows.pooled())).traced(rule))
    }

    /// The mean of each sequence's rows, and zeros for an empty one: `[tokens, ..]` to `[examples, ..]`.
    pub fn mean_sequences(&self) -> Result<Self> {
        let rows = self.expect_sequences("mean_sequences")?;
        let lengths: Vec<f32> = rows.lengths().map(|length| length.max(1) as f32).collect();
        let mut shape = vec![1; self.shape().len()];
        shape[0] = lengths.len();
        self.sum_sequences()?.div(&Self::new(lengths, shape)?.to_device(self.device())?)
    }

    /// Repeats each example's row for every token that it has in `sequences`: `[examples, ..]` to
    /// `[tokens, ..]`, with the [`Rows`] of `sequences`, whose values are not used.
    ///
    /// ```
    /// # use tealight_core::{Rows, Tensor};
    /// let x = Tensor::new([1.0, 3.0, 9.0], [3, 1])?.with_rows(Rows::sequences([2, 1])?)?;
    /// assert_eq!(x.mean_sequences()?.repeat_over_sequences(&x)?.to_vec()?, [2.0, 2.0, 9.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn repeat_over_sequences(&self, sequences: &Self) -> Result<Self> {
        const NAME: &str = "repeat_over_sequences";
        let rows = sequences.expect_sequences(NAME)?;
        self.expect_floats(NAME)?;
        if self.shape().first() != Some(&rows.example_count()) {
            let (own, other, count) = (self.shape(), sequences.shape(), rows.example_count());
            let problem = format!(
                "takes one row for each of the {count} sequences in {other:?}, but was given {own:?}"
            );
            return Err(Error::shape(NAME, problem));
        }
        let examples = Self::ids(example_of_each_row(rows), [rows.row_count()])?;
        self.pick(NAME, &examples, self.dtype())?.with_rows_of(sequences)
    }

    /// The largest of each sequence's rows, feature by feature, and zeros for an empty one:
    /// `[tokens, ..]` to `[examples, ..]`. It works on a copy that is padded to the longest.
    pub fn max_sequences(&self) -> Result<Self> {
        let rows = self.expect_sequences("max_sequences")?;
        self.expect_floats("max_sequences")?;
        let filler = |value| Self::full(value, [&[1], &self.shape()[1..]].concat(), self.device());
        let (lowest, zeros) = (rows.row_count(), rows.row_count() + 1);
        let table =
            Self::concatenate(&[&self.to_dtype(F32)?, &filler(f32::MIN)?, &filler(0.0)?], 0)?;

        let longest = rows.lengths().fold(1, usize::max);
        let indices = (0..rows.example_count()).flat_map(|example| {
            let own = rows.rows_of(example);
            let padding =
                repeat_n(if own.is_empty() { zeros } else { lowest }, longest - own.len());
            own.chain(padding).map(|row| row as u32)
        });
        let indices = Self::ids(Vec::from_iter(indices), [rows.example_count(), longest])?;
        Ok(table.select_rows(&indices)?.max(1)?.with_rows_unchecked(Some(rows.pooled())))
    }

    /// The softmax over each sequence's rows, feature by feature: `[tokens, ..]` to the same shape.
    /// It makes the same padded copy as [`max_sequences`](Self::max_sequences).
    ///
    /// ```
    /// # use tealight_core::{Rows, Tensor};
    /// let scores = Tensor::new([3.0, 3.0, 9.0], [3, 1])?.with_rows(Rows::sequences([2, 1])?)?;
    /// assert_eq!(scores.softmax_sequences()?.to_vec()?, [0.5, 0.5, 1.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn softmax_sequences(&self) -> Result<Self> {
        let rows = self.expect_sequences("softmax_sequences")?;
        let examples = Self::ids(example_of_each_row(rows), [rows.row_count()])?;
        let largest = self.detach()?.max_sequences()?.select_rows(&examples)?;
        let powers = self.sub(&largest)?.exp()?;
        powers.div(&powers.sum_sequences()?.select_rows(&examples)?)
    }

    fn expect_sequences(&self, operation: &'static str) -> Result<&Rows> {
        Some(self.expect_rows(operation)?).filter(|rows| rows.is_sequences()).ok_or_else(|| {
            let problem = format!(
                "takes packed sequences [tokens, ..], but in {:?} each example is one row. Give \
                 it `Rows::sequences(lengths)`, or pool [examples, time, ..] with `mean(1)`",
                self.shape()
            );
            Error::shape(operation, problem)
        })
    }
}

fn example_of_each_row(rows: &Rows) -> Vec<u32> {
    let repeated = |(example, length)| repeat_n(example as u32, length);
    rows.lengths().enumerate().flat_map(repeated).collect()
}
