//! Rearranging elements. Tensors are always contiguous, so only a reshape or a run of whole rows
//! is a view.

use std::ops::Range;

use tealight_kernels::{Strided, StridedCopy};

use super::arithmetic::{broadcast_shape, broadcast_strides};
use super::begin::begin_rearranging;
use super::ids::strided_offset;
use super::{around, begin_op_on, op_device};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::tape::Op;
use crate::autograd::tensor::checked_rank;
use crate::memory::array::{Array, element_count, strides_of};
use crate::{DType, Error, Result, Rows, Span, Tensor};

const JOIN: &str = "concatenate";

/// A range of the middle dimension of `[outer, size, inner]`.
struct Slab {
    whole: [usize; 3],
    range: Range<usize>,
}

impl Slab {
    /// The slab's shape as a matrix, its strides in the whole, and the index of its first element.
    fn layout(&self) -> ([usize; 2], [usize; 2], usize) {
        let [outer, size, inner] = self.whole;
        let start = if outer == 0 { 0 } else { self.range.start * inner };
        ([outer, self.range.len() * inner], [size * inner, 1], start)
    }

    fn read(&self, whole: &Array, kind: MemoryKind, shape: &[usize]) -> Result<Array> {
        let (matrix, strides, start) = self.layout();
        if matrix[0] == 1 {
            return Ok(whole.window(start, shape));
        }
        Ok(whole.strided(kind, whole.dtype(), &matrix, start, &strides)?.reshaped(shape))
    }

    fn write(&self, whole: &mut Array, part: &Array, accumulate: bool) -> Result<()> {
        let (matrix, strides, start) = self.layout();
        let end = whole.len();
        Ok(part.backend().copy(StridedCopy {
            shape: &matrix,
            source: Strided { data: part.view(), strides: &[matrix[1], 1] },
            out: whole.view_mut().slice(start..end),
            out_strides: &strides,
            accumulate,
        })?)
    }
}

impl Array {
    /// A copy of the elements that `strides` reach from `start`. Ids are copied on the host.
    pub(super) fn strided(
        &self,
        kind: MemoryKind,
        dtype: DType,
        shape: &[usize],
        start: usize,
        strides: &[usize],
    ) -> Result<Self> {
        if !self.dtype().is_float() {
            let ids = self.to_vec::<u32>()?;
            return Self::on_host(shape, |at| Ok(ids[start + strided_offset(at, shape, strides)]));
        }
        let mut out = self.new_empty(kind, dtype, shape)?;
        let data = self.view().slice(start..self.len());
        out.assign_strided(shape, Strided { data, strides }, false)?;
        Ok(out)
    }

    pub(super) fn transposed(
        &self,
        kind: MemoryKind,
        dtype: DType,
        swap: [usize; 2],
    ) -> Result<Self> {
        let (mut shape, mut strides) = (self.shape().to_vec(), strides_of(self.shape()));
        shape.swap(swap[0], swap[1]);
        strides.swap(swap[0], swap[1]);
        self.strided(kind, dtype, &shape, 0, &strides)
    }
}

impl Tensor {
    /// The same elements under another shape, without a copy.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = checked_rank("reshape", shape.as_ref())?;
        if element_count(shape) != self.element_count() {
            let own = self.shape();
            let problem =
                format!("cannot make {shape:?} of {own:?}: the numbers of elements differ");
            return Err(Error::shape("reshape", problem));
        }
        if shape == self.shape() {
            return self.counted_as("reshape");
        }
        let rows = self.rows().zip(shape.first()).and_then(|(rows, &count)| rows.reshaped(count));
        let output = self.passing_gradient("reshape", self.load()?.reshaped(shape))?;
        Ok(output.with_rows_unchecked(rows))
    }

    /// Merges all dimensions but the first, as Keras's `Flatten` does: `[rows, ..]` to `[rows, width]`.
    pub fn flatten(&self) -> Result<Self> {
        let [_, rows, width] = around("flatten", self.shape(), 0)?;
        self.reshape([rows, width])
    }

    /// Inserts a dimension of size 1 before `dimension`, or at the end.
    pub fn unsqueeze(&self, dimension: usize) -> Result<Self> {
        let mut shape = [self.shape(), &[1]].concat();
        around("unsqueeze", &shape, dimension)?;
        shape[dimension..].rotate_right(1);
        self.reshape(shape)
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self> {
        around("transpose", self.shape(), first.max(second))?;
        let swap = [first, second];
        let (_span, op) = begin_rearranging("transpose", self)?;
        let output = self.load()?.transposed(Activations, self.dtype(), swap)?;
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add(0, incoming.transposed(Scratch, incoming.dtype(), swap)?)
        })?;
        let rows = self.rows().filter(|_| (first == 0) == (second == 0)).cloned();
        let output = output.with_rows_unchecked(rows).with_probabilities_of(self);
        Ok(output.traced(|| self.provenance("transpose").transposed(swap)))
    }

    /// Repeats dimensions of size 1, and adds leading ones, to fill `shape`.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (own, shape) = (self.shape().to_vec(), checked_rank("broadcast_to", shape.as_ref())?);
        if broadcast_shape(&own, shape).as_deref() != Some(shape) {
            let problem = format!("cannot stretch {own:?} to {shape:?}");
            return Err(Error::shape("broadcast_to", problem));
        }
        let (_span, op) = begin_rearranging("broadcast_to", self)?;
        let strides = broadcast_strides(&own, shape.len());
        let output = self.load()?.strided(Activations, self.dtype(), shape, 0, &strides)?;
        let rows = self.rows().filter(|_| own.len() == shape.len() && own[0] == shape[0]).cloned();
        let output =
            op.finish(output, move |incoming, gradients| gradients.add(0, incoming.sum_to(&own)?))?;
        let rule = || self.provenance("broadcast_to").broadcast(shape);
        Ok(output.with_rows_unchecked(rows).traced(rule))
    }

    /// A range of one dimension.
    pub fn slice(&self, dimension: usize, range: Range<usize>) -> Result<Self> {
        let _span = Span::forward("slice");
        let whole = around("slice", self.shape(), dimension)?;
        if range.start > range.end || range.end > whole[1] {
            let problem =
                format!("was given {range:?} of dimension {dimension} of {:?}", self.shape());
            return Err(Error::shape("slice", problem));
        }
        if let Some(logits) = self.as_logits().filter(|_| dimension + 1 < self.shape().len()) {
            return logits.head.clone().apply(&logits.input.slice(dimension, range)?);
        }
        let input = self.load()?;
        let mut shape = self.shape().to_vec();
        shape[dimension] = range.len();
        let (start, count) = (range.start, range.len());
        let slab = Slab { whole, range };
        let output = slab.read(&input, Activations, &shape)?;
        let output = Op::new("slice", [self])?.finish(output, move |incoming, gradients| {
            gradients.write(0, |gradient, accumulate| {
                if !accumulate {
                    gradient.fill(0.0)?;
                }
                slab.write(gradient, &incoming, true)
            })
        })?;
        let output = output
            .with_rows_unchecked(self.rows().filter(|_| dimension > 0).cloned())
            .with_probabilities_of(self);
        Ok(output.traced(|| self.provenance("slice").selected(dimension, count, |at| start + at)))
    }

    /// Joins tensors along a dimension; their other sizes are equal. Two float types give float32.
    pub fn concatenate(parts: &[&Self], dimension: usize) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::shape(JOIN, "was given no tensors"))?;
        let [outer, _, inner] = around(JOIN, first.shape(), dimension)?;
        let mut shape = first.shape().to_vec();
        let mut ranges = Vec::new();
        for part in parts {
            let start = ranges.last().map_or(0, |range: &Range<usize>| range.end);
            shape[dimension] = part.shape().get(dimension).copied().unwrap_or(0);
            if part.shape() != shape {
                let (first, part) = (first.shape(), part.shape());
                let problem =
                    format!("cannot join {first:?} and {part:?} along dimension {dimension}");
                return Err(Error::shape(JOIN, problem));
            }
            ranges.push(start..start + shape[dimension]);
            shape[dimension] += start;
        }
        let whole = [outer, shape[dimension], inner];
        let slabs: Vec<_> = ranges.iter().cloned().map(|range| Slab { whole, range }).collect();

        let output = match parts.iter().any(|part| part.dtype().is_float()) {
            true => join_floats(parts, slabs, &shape)?,
            false => join_ids(parts, &slabs, &shape)?,
        };
        let mut rows = parts.iter().map(|part| part.rows());
        let rows = match dimension {
            0 => Option::<Vec<_>>::from_iter(rows).and_then(|rows| Rows::join(&rows)),
            _ => rows.find_map(|rows| rows.cloned()),
        };
        let are_probabilities = parts.iter().all(|part| part.probabilities().is_some());
        let probabilities = first.probabilities().filter(|_| are_probabilities).cloned();
        Ok(output.with_rows_unchecked(rows).with_probabilities(probabilities).traced(|| {
            let parts = parts.iter().map(|part| part.provenance(JOIN)).collect();
            Provenance::joined(parts, &ranges, dimension, &shape)
        }))
    }
}

fn join_floats(parts: &[&Tensor], slabs: Vec<Slab>, shape: &[usize]) -> Result<Tensor> {
    let device = op_device(parts);
    let (_span, op, moved) =
        begin_op_on(JOIN, device, parts.iter().map(|&part| (part, part.dtype())))?;
    let is_uniform = parts.iter().all(|part| part.dtype() == parts[0].dtype());
    let dtype = if is_uniform { parts[0].dtype() } else { DType::F32 };
    let mut output = Array::new(device, Activations, dtype, shape)?;
    for (slab, part) in slabs.iter().zip(&moved) {
        slab.write(&mut output, &part.load()?, false)?;
    }
    op.finish(output, move |incoming, gradients| {
        for (index, slab) in slabs.iter().enumerate() {
            if gradients.wants(index) {
                gradients.add(index, slab.read(&incoming, Scratch, &slab.layout().0)?)?;
            }
        }
        Ok(())
    })
}

fn join_ids(parts: &[&Tensor], slabs: &[Slab], shape: &[usize]) -> Result<Tensor> {
    let _span = Span::forward(JOIN);
    let ids: Vec<_> = parts.iter().map(|part| part.read_ids(JOIN)).collect::<Result<_>>()?;
    let [_, size, inner] = slabs[0].whole;
    let output = Array::on_host(shape, |at| {
        let (row, place) = (at / (size * inner), at % (size * inner));
        let part = slabs.partition_point(|slab| slab.range.end * inner <= place);
        let ([_, width], _, start) = slabs[part].layout();
        Ok(ids[part][row * width + place - start])
    })?;
    Op::new(JOIN, parts.iter().copied())?.finish(output, |_, _| Ok(()))
}
