//! Cutting a tensor into parts along a dimension, and stacking parts.

use super::around;
use crate::memory::array::chunk_ranges;
use crate::{Error, Result, Tensor};

/// The most parts of an empty tensor, which take memory that no ledger counts.
const MAX_EMPTY_PARTS: usize = 1 << 16;

impl Tensor {
    /// `length` indices of a dimension, from `start` on.
    pub fn narrow(&self, dimension: usize, start: usize, length: usize) -> Result<Self> {
        let ([_, size, _], end) =
            (around("narrow", self.shape(), dimension)?, start.saturating_add(length));
        if end > size {
            let shape = self.shape();
            let problem = format!("was given {start}..{end} of dimension {dimension} of {shape:?}");
            return Err(Error::shape("narrow", problem));
        }
        self.slice(dimension, start..end)
    }

    /// Parts of `size` along a dimension. The last may be shorter.
    pub fn split(&self, size: usize, dimension: usize) -> Result<Vec<Self>> {
        match around("split", self.shape(), dimension)? {
            [_, 0, _] => Ok(vec![self.clone()]),
            _ if size == 0 => {
                Err(Error::shape("split", format!("cannot cut {:?} into parts of 0", self.shape())))
            }
            [_, whole, _] => {
                chunk_ranges(whole, size.min(whole)).map(|own| self.slice(dimension, own)).collect()
            }
        }
    }

    /// Parts of these sizes, which add up to the dimension's.
    pub fn split_with_sizes(
        &self,
        sizes: impl AsRef<[usize]>,
        dimension: usize,
    ) -> Result<Vec<Self>> {
        const NAME: &str = "split_with_sizes";
        let (sizes, shape) = (sizes.as_ref(), self.shape());
        let [_, whole, _] = around(NAME, shape, dimension)?;
        if sizes.iter().try_fold(whole, |rest, &size| rest.checked_sub(size)) != Some(0) {
            let problem = format!("cannot cut dimension {dimension} of {shape:?} into {sizes:?}");
            return Err(Error::shape(NAME, problem));
        }
        let mut end = 0;
        let part = |&size: &usize| {
            end += size;
            self.slice(dimension, end - size..end)
        };
        sizes.iter().map(part).collect()
    }

    /// [`split`](Self::split) into `count` parts. As in PyTorch their size is rounded up, so there
    /// may be fewer.
    pub fn chunk(&self, count: usize, dimension: usize) -> Result<Vec<Self>> {
        match (around("chunk", self.shape(), dimension)?, count) {
            ([_, 0, _], 1..=MAX_EMPTY_PARTS) => Ok(vec![self.clone(); count]),
            ([_, size @ (1..), _], 1..) => self.split(size.div_ceil(count), dimension),
            _ => {
                let problem = format!("cannot cut {:?} into {count} parts", self.shape());
                Err(Error::shape("chunk", problem))
            }
        }
    }

    /// One part for each index of a dimension, which is removed.
    pub fn unbind(&self, dimension: usize) -> Result<Vec<Self>> {
        let [_, size, _] = around("unbind", self.shape(), dimension)?;
        (0..size).map(|at| self.slice(dimension, at..at + 1)?.squeeze(dimension)).collect()
    }

    /// Joins tensors of one shape along a new dimension.
    pub fn stack(parts: &[&Self], dimension: usize) -> Result<Self> {
        let shape =
            parts.first().ok_or_else(|| Error::shape("stack", "was given no tensors"))?.shape();
        if let Some(other) = parts.iter().find(|part| part.shape() != shape) {
            let problem =
                format!("takes equal shapes, but was given {shape:?} and {:?}", other.shape());
            return Err(Error::shape("stack", problem));
        }
        if dimension > shape.len() {
            let problem =
                format!("cannot add dimension {dimension} to {shape:?}; they count from 0");
            return Err(Error::shape("stack", problem));
        }
        let parts = parts.iter().map(|part| part.unsqueeze(dimension));
        Self::concatenate(&Vec::from_iter(&parts.collect::<Result<Vec<_>>>()?), dimension)
    }
}
