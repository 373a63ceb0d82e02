//! Ids are computed on the host, where a dry run keeps their values too.

use tealight_kernels::Element;

use super::arithmetic::{broadcast_strides, expect_broadcast};
use super::begin::begin_rearranging;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Op;
use crate::autograd::tensor::checked_rank;
use crate::memory::array::{Array, element_count};
use crate::{DType, Device, Error, Pass, Result, Span, Tensor};

impl Array {
    /// An array on the CPU, from a function of each element's row-major index.
    pub(super) fn on_host<T: Element>(
        shape: &[usize],
        mut element: impl FnMut(usize) -> Result<T>,
    ) -> Result<Self> {
        // The ledger refuses a size that is too large, before the host makes the numbers.
        drop(Self::new(Device::cpu(), Scratch, T::DTYPE, shape)?);
        let (count, mut values) = (element_count(shape), Vec::new());
        let too_large = |_| Error::shape("a tensor", format!("of {shape:?} is too large"));
        values.try_reserve_exact(count).map_err(too_large)?;
        for index in 0..count {
            values.push(element(index)?);
        }
        Ok(Self::from_slice(Device::cpu(), Activations, &values)?.reshaped(shape))
    }
}

/// The offset, under `strides`, of the element with this row-major index in `shape`.
pub(super) fn strided_offset(mut index: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (size, stride) in shape.iter().zip(strides).rev() {
        (offset, index) = (offset + index % size * stride, index / size);
    }
    offset
}

/// Reads `values` of the shape `own` as if they were broadcast to `shape`.
pub(super) fn broadcast_reader<T: Copy>(
    values: Vec<T>,
    own: &[usize],
    shape: &[usize],
) -> impl Fn(usize) -> T {
    let strides = broadcast_strides(own, shape.len());
    move |index| values[strided_offset(index, shape, &strides)]
}

/// A function of two broadcast tensors of ids.
pub(super) fn zip_ids<T: Element>(
    name: &'static str,
    [left, right]: &[Tensor; 2],
    function: impl Fn(u32, u32) -> Result<T>,
) -> Result<Tensor> {
    let (shape, rows) = expect_broadcast(name, &[left, right])?;
    let _span = Span::forward(name);
    let one = broadcast_reader(left.read_ids(name)?, left.shape(), &shape);
    let other = broadcast_reader(right.read_ids(name)?, right.shape(), &shape);
    let output = Array::on_host(&shape, |index| function(one(index), other(index)))?;
    let output = Op::new(name, [left, right])?.with_rows(rows).finish(output, |_, _| Ok(()))?;
    Ok(output.traced(|| left.provenance(name).merged(right.provenance(name))))
}

impl Tensor {
    /// Ids or floats as float32. Ids go to the pass's device, and are exact up to 2²⁴.
    pub fn float(&self) -> Result<Self> {
        if self.dtype().is_float() {
            return self.to_dtype(DType::F32);
        }
        let ids = self.read_ids("float")?;
        self.converted("float", self.shape(), |index| Ok(ids[index] as f32))?.on_device_of_pass()
    }

    /// Floats as ids, without their fractions. A negative number, NaN or one that is too large is an
    /// error. Ids are on the CPU, so on a GPU this waits.
    pub fn long(&self) -> Result<Self> {
        if !self.dtype().is_float() {
            return Ok(self.clone());
        }
        self.note_read();
        let input = self.detach()?;
        let values = input.load()?.to_floats()?;
        input.converted("long", self.shape(), |index| {
            u32::try_from(values[index] as i64).ok().filter(|_| !values[index].is_nan()).ok_or_else(
                || {
                    let (value, shape) = (values[index], self.shape());
                    let problem =
                        format!("found {value} in {shape:?}, but ids are from 0 to {}", u32::MAX);
                    Error::shape("long", problem)
                },
            )
        })
    }

    /// Ids `[..]` to float32 `[.., classes]` on the pass's device, with a 1 at each id.
    pub fn one_hot(&self, classes: usize) -> Result<Self> {
        const NAME: &str = "one_hot";
        let ids = self.read_ids_below((NAME, "id"), classes, None)?;
        let shape = [self.shape(), &[classes]].concat();
        let is_hot = |index: usize| Ok(f32::from(ids[index / classes] as usize == index % classes));
        self.converted(NAME, checked_rank(NAME, &shape)?, is_hot)?.on_device_of_pass()
    }

    /// Makes one element or more of each of this tensor's, under a shape that starts with its own.
    fn converted<T: Element>(
        &self,
        name: &'static str,
        shape: &[usize],
        element: impl FnMut(usize) -> Result<T>,
    ) -> Result<Self> {
        let (_span, op) = begin_rearranging(name, self)?;
        let output = op.finish(Array::on_host(shape, element)?, |_, _| Ok(()))?;
        Ok(output.traced(|| {
            let mut own = self.shape().to_vec();
            own.resize(shape.len(), 1);
            self.provenance(name).mapped().reshaped(&own).broadcast(shape)
        }))
    }

    pub(super) fn on_device_of_pass(&self) -> Result<Self> {
        self.to_device(Pass::current_device().unwrap_or(self.device()))
    }
}
