//! Reordering, repeating and padding, of floats and of ids.

use super::around;
use super::begin::begin_rearranging;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::tensor::checked_rank;
use crate::memory::array::{Array, element_count, strides_of};
use crate::{Error, Result, Tensor};

impl Array {
    fn permuted(&self, kind: MemoryKind, order: &[usize]) -> Result<Self> {
        let reordered = |sizes: &[usize]| Vec::from_iter(order.iter().map(|&at| sizes[at]));
        let strides = reordered(&strides_of(self.shape()));
        self.strided(kind, self.dtype(), &reordered(self.shape()), 0, &strides)
    }

    /// Reverses the middle dimension of `[outer, size, inner]`.
    fn flipped(&self, kind: MemoryKind, [outer, size, inner]: [usize; 3]) -> Result<Self> {
        let mirror = |row: usize| row - row % size + (size - 1 - row % size);
        if !self.dtype().is_float() {
            let ids = self.to_vec::<u32>()?;
            return Self::on_host(self.shape(), |at| {
                Ok(ids[mirror(at / inner) * inner + at % inner])
            });
        }
        if self.len() == 0 {
            return Ok(self.clone());
        }
        let too_large = |_| Error::shape("flip", format!("finds {:?} too large", self.shape()));
        let count = u32::try_from(outer * size).map_err(too_large)?;
        let rows = Vec::from_iter((0..count).map(|row| mirror(row as usize) as u32));
        let matrix = self.window(0, &[rows.len(), inner]);
        Ok(matrix.gather(kind, self.dtype(), &rows)?.reshaped(self.shape()))
    }
}

impl Tensor {
    /// Reorders the dimensions: the result's dimension `i` is `order[i]` of this tensor.
    pub fn permute(&self, order: impl AsRef<[usize]>) -> Result<Self> {
        let (order, shape) = (order.as_ref(), self.shape());
        let places = (0..shape.len()).map(|old| order.iter().position(|&own| own == old));
        let Some(back) = Option::<Vec<_>>::from_iter(places).filter(|_| order.len() == shape.len())
        else {
            let problem =
                format!("takes each dimension of {shape:?} once, but was given {order:?}");
            return Err(Error::shape("permute", problem));
        };
        let (_span, op) = begin_rearranging("permute", self)?;
        let output = self.load()?.permuted(Activations, order)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, incoming.permuted(Scratch, &back)?)
        })?;
        let rows = self.rows().filter(|_| order.first() == Some(&0)).cloned();
        Ok(output.with_rows_unchecked(rows).with_probabilities_of(self).traced(|| {
            let mut current = Vec::from_iter(0..order.len());
            order.iter().enumerate().fold(self.provenance("permute"), |own, (place, wanted)| {
                let found = current.iter().position(|at| at == wanted).unwrap_or(place);
                current.swap(place, found);
                own.transposed([place, found])
            })
        }))
    }

    /// Removes a dimension if its size is 1, and otherwise changes nothing.
    pub fn squeeze(&self, dimension: usize) -> Result<Self> {
        let [_, 1, _] = around("squeeze", self.shape(), dimension)? else {
            return Ok(self.clone());
        };
        let mut shape = self.shape().to_vec();
        shape.remove(dimension);
        let rows = self.rows().filter(|_| dimension > 0).cloned();
        Ok(self.reshape(shape)?.with_rows_unchecked(rows))
    }

    /// Reverses a dimension.
    pub fn flip(&self, dimension: usize) -> Result<Self> {
        let parts @ [_, size, _] = around("flip", self.shape(), dimension)?;
        let (_span, op) = begin_rearranging("flip", self)?;
        let output = self.load()?.flipped(Activations, parts)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, incoming.flipped(Scratch, parts)?)
        })?;
        let rows = self.rows().filter(|_| dimension > 0).cloned();
        let rule = || self.provenance("flip").selected(dimension, size, |at| size - 1 - at);
        Ok(output.with_rows_unchecked(rows).with_probabilities_of(self).traced(rule))
    }

    /// Tiles the tensor this many times along each dimension. More counts add leading dimensions.
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Result<Self> {
        let (counts, shape) = (checked_rank("repeat", counts.as_ref())?, self.shape());
        let Some(added) = counts.len().checked_sub(shape.len()) else {
            let problem =
                format!("takes a count for each dimension of {shape:?}, but was given {counts:?}");
            return Err(Error::shape("repeat", problem));
        };
        let start = self.reshape([&vec![1; added], shape].concat())?;
        let repeated = counts.iter().enumerate().filter(|(_, count)| **count != 1);
        repeated.rev().try_fold(start, |own, (at, &count)| own.copied("repeat", at, at, count))
    }

    /// Repeats each index of a dimension `count` times in a row.
    pub fn repeat_interleave(&self, count: usize, dimension: usize) -> Result<Self> {
        around("repeat_interleave", self.shape(), dimension)?;
        self.copied("repeat_interleave", dimension, dimension + 1, count)
    }

    /// Lengthens a dimension by `before` and `after` elements of `value`.
    pub fn pad(&self, dimension: usize, before: usize, after: usize, value: f32) -> Result<Self> {
        let [_, size, _] = around("pad", self.shape(), dimension)?;
        let with_size = |size| {
            let mut shape = self.shape().to_vec();
            shape[dimension] = size;
            shape
        };
        expect_countable("pad", &with_size(size.saturating_add(before).saturating_add(after)))?;
        let [before, after] =
            [before, after].map(|size| self.filler("pad", value, &with_size(size)));
        Self::concatenate(&[&before?, self, &after?], dimension)
    }

    /// Lays `count` copies along a new dimension at `place`, and merges it into `dimension`.
    fn copied(
        &self,
        name: &'static str,
        dimension: usize,
        place: usize,
        count: usize,
    ) -> Result<Self> {
        let (mut spread, mut merged) = (self.shape().to_vec(), self.shape().to_vec());
        spread.insert(place, count);
        expect_countable(name, checked_rank(name, &spread)?)?;
        merged[dimension] *= count;
        self.unsqueeze(place)?.broadcast_to(spread)?.reshape(merged)
    }
}

/// Refuses sizes whose product overflows, which no allocation would find if another size is zero.
fn expect_countable(name: &'static str, shape: &[usize]) -> Result<()> {
    match element_count(&Vec::from_iter(shape.iter().map(|&size| size.max(1)))) {
        usize::MAX => Err(Error::shape(name, format!("cannot make {shape:?}: it is too large"))),
        _ => Ok(()),
    }
}
