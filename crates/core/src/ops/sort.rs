//! Ordering a dimension's elements. The indices are ids, so on a GPU these ops wait for the result.

use std::cmp::Reverse;

use tealight_kernels::{TopK, threads};

use super::arithmetic::NEGATE;
use super::around;
use crate::DType::U32;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Op;
use crate::context::dry_run;
use crate::memory::Storage;
use crate::memory::array::{Array, element_count};
use crate::{Device, Error, Result, Span, Tensor};

/// A card reads a row once for each index that is wanted, so the host finds more than these.
const MOST_ON_CARD: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Rising,
    Falling,
    /// As PyTorch's `argmin` has it. Otherwise NaN is the largest value.
    RisingAfterNan,
}

impl Order {
    fn of(descending: bool) -> Self {
        if descending { Self::Falling } else { Self::Rising }
    }
}

impl Tensor {
    /// The index of the largest value over a dimension, which is removed. Of equal values it takes
    /// the first, and NaN comes before any number.
    pub fn argmax(&self, dimension: usize) -> Result<Self> {
        self.first_index("argmax", dimension, Order::Falling)
    }

    /// The index of the smallest value, as [`argmax`](Self::argmax) finds the largest.
    pub fn argmin(&self, dimension: usize) -> Result<Self> {
        self.first_index("argmin", dimension, Order::RisingAfterNan)
    }

    /// The `count` largest values along a dimension, the largest first, and their indices. NaN is
    /// larger than any number, and equal values keep their order.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let (values, indices) = Tensor::new([1.0, 7.0, 3.0, 7.0], [1, 4])?.topk(3, 1)?;
    /// assert_eq!((values.to_vec()?, indices.to_ids()?), (vec![7.0, 7.0, 3.0], vec![1, 3, 2]));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn topk(&self, count: usize, dimension: usize) -> Result<(Self, Self)> {
        let indices = self.first_indices("topk", dimension, Some(count), Order::Falling)?;
        Ok((self.gather_as("topk", dimension, &indices)?, indices))
    }

    /// The values sorted along a dimension, and the index that each had. NaN is larger than any
    /// number, and equal values keep their order, as with PyTorch's `stable=True`.
    pub fn sort(&self, dimension: usize, descending: bool) -> Result<(Self, Self)> {
        let indices = self.first_indices("sort", dimension, None, Order::of(descending))?;
        Ok((self.gather_as("sort", dimension, &indices)?, indices))
    }

    /// The indices that [`sort`](Self::sort) gives.
    pub fn argsort(&self, dimension: usize, descending: bool) -> Result<Self> {
        self.first_indices("argsort", dimension, None, Order::of(descending))
    }

    fn first_index(&self, name: &'static str, dimension: usize, order: Order) -> Result<Self> {
        self.around_nonempty(name, dimension)?;
        self.without_dimension(dimension, self.first_indices(name, dimension, Some(1), order)?)
    }

    /// The indices of the first `count` elements in this order, or of all.
    fn first_indices(
        &self,
        name: &'static str,
        dimension: usize,
        count: Option<usize>,
        order: Order,
    ) -> Result<Self> {
        let [outer, size, inner] = around(name, self.shape(), dimension)?;
        let (count, mut shape) = (count.unwrap_or(size), self.shape().to_vec());
        if count > size {
            let problem = format!("cannot take {count} from dimension {dimension} of {shape:?}");
            return Err(Error::shape(name, problem));
        }
        shape[dimension] = count;
        let _span = Span::forward(name);
        let len = element_count(&shape);
        // The indices are held twice: lane by lane, and then in the result's order.
        let _counted = Storage::reserve(Device::cpu(), Scratch, len.saturating_mul(8))?;
        let values = self.load()?.reshaped(&[outer, size, inner]);
        let by_lane = match values.dtype() {
            _ if len == 0 => Vec::new(),
            U32 => rank_ids(&values, count, order)?,
            _ => rank_floats(values, count, order)?,
        };
        let index = |at: usize| {
            let (matrix, place, column) = (at / inner / count, at / inner % count, at % inner);
            by_lane[(matrix * inner + column) * count + place]
        };
        let indices = Vec::from_iter((0..len).map(index));
        let indices = Array::from_slice(Device::cpu(), Activations, &indices)?.reshaped(&shape);

        self.note_read();
        let output = Op::new(name, [self])?.finish(indices, |_, _| Ok(()))?;
        let rows = self.rows().filter(|_| dimension > 0).cloned();
        let rule = || self.provenance(name).reduced(dimension).broadcast(&shape);
        Ok(output.with_rows_unchecked(rows).traced(rule))
    }
}

/// The first `count` indices of each lane of floats `[outer, size, inner]`, lane after lane.
fn rank_floats(mut values: Array, count: usize, order: Order) -> Result<Vec<u32>> {
    let (width, lanes) = (values.shape()[1], values.len() / values.shape()[1]);
    if values.shape()[2] > 1 {
        values = values.transposed(Scratch, values.dtype(), [1, 2])?;
    }
    if order == Order::RisingAfterNan {
        values = values.map(NEGATE)?;
    }
    if count > MOST_ON_CARD {
        values = values.to_device(Scratch, Device::cpu())?;
    }
    let key_bytes = 8 * width.min(2 * count) * lanes.min(threads());
    let _keys = Storage::reserve(Device::cpu(), Scratch, key_bytes)?;
    let mut out = values.new_empty(Scratch, U32, &[lanes, count])?;
    let (input, descending) = (values.view(), order != Order::Rising);
    values.backend().top_k(TopK { width, count, descending, input, out: out.view_mut() })?;
    let indices = out.to_vec()?;
    Ok(if dry_run::is_running() { worst_case(lanes, width, count) } else { indices })
}

/// The indices of a dry run, which has no values. As a router's choices they need the most memory:
/// as many experts as possible get a row and so a gradient, and the first ones get all other rows.
/// They fall from lane to lane, so that the tracer cannot take them for places in the batch.
fn worst_case(lanes: usize, width: usize, count: usize) -> Vec<u32> {
    let first = |lane: usize| (width - count).saturating_sub(lane * count);
    (0..lanes).flat_map(|lane| first(lane)..first(lane) + count).map(|index| index as u32).collect()
}

/// As [`rank_floats`], for ids.
fn rank_ids(ids: &Array, count: usize, order: Order) -> Result<Vec<u32>> {
    let (size, inner, ids) = (ids.shape()[1], ids.shape()[2], ids.to_vec::<u32>()?);
    let of_lane = |lane: usize| {
        let id = |index: &u32| ids[(lane / inner * size + *index as usize) * inner + lane % inner];
        let mut indices = Vec::from_iter(0..size as u32);
        match order {
            Order::Falling => indices.sort_by_key(|index| Reverse(id(index))),
            Order::Rising | Order::RisingAfterNan => indices.sort_by_key(id),
        }
        indices.into_iter().take(count)
    };
    Ok((0..ids.len() / size).flat_map(of_lane).collect())
}
