//! New tensors that follow from a few numbers.

use std::ops::Range;

use crate::MemoryKind::Activations;
use crate::memory::array::Array;
use crate::{Device, Error, Result, Tensor};

impl Tensor {
    /// Float32 zeros.
    pub fn zeros(shape: impl AsRef<[usize]>, device: Device) -> Result<Self> {
        Self::full(0.0, shape, device)
    }

    /// Float32 ones.
    pub fn ones(shape: impl AsRef<[usize]>, device: Device) -> Result<Self> {
        Self::full(1.0, shape, device)
    }

    /// One value everywhere, with this tensor's shape, type and rows. Floats are on its device.
    pub fn full_like(&self, value: f32) -> Result<Self> {
        let filled = self.filler("full_like", value, self.shape())?.made_on_host(|| Some(value));
        self.rows().cloned().into_iter().try_fold(filled.counted_as("full_like")?, Self::with_rows)
    }

    /// [`full_like`](Self::full_like) with zeros.
    pub fn zeros_like(&self) -> Result<Self> {
        self.full_like(0.0)
    }

    /// [`full_like`](Self::full_like) with ones.
    pub fn ones_like(&self) -> Result<Self> {
        self.full_like(1.0)
    }

    /// The ids of a range. [`float`](Self::float) makes floats of them.
    pub fn arange(range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > u32::MAX as usize {
            let problem = format!("takes a rising range of ids below 2³², but was given {range:?}");
            return Err(Error::shape("arange", problem));
        }
        Array::on_host(&[range.len()], |index| Ok((range.start + index) as u32)).map(Self::constant)
    }

    /// Floats from `start` up to but not including `end`, `step` apart.
    pub fn arange_step(start: f64, end: f64, step: f64, device: Device) -> Result<Self> {
        let count = (end - start) / step;
        if !(count.is_finite() && count >= 0.0 && step.is_finite()) {
            let problem = format!("cannot get from {start} to {end} in steps of {step}");
            return Err(Error::shape("arange_step", problem));
        }
        floats(&[count.ceil() as usize], device, |index| start + step * index as f64)
    }

    /// `count` evenly spaced floats from `start` to `end`, both included.
    pub fn linspace(start: f32, end: f32, count: usize, device: Device) -> Result<Self> {
        floats(&[count], device, |index| {
            let share = index as f64 / (count - 1).max(1) as f64;
            f64::from(start) * (1.0 - share) + f64::from(end) * share
        })
    }

    /// The identity matrix `[size, size]`.
    pub fn eye(size: usize, device: Device) -> Result<Self> {
        floats(&[size, size], device, |index| f64::from(index / size == index % size))
    }
}

fn floats(shape: &[usize], device: Device, value: impl Fn(usize) -> f64) -> Result<Tensor> {
    let values = Array::on_host(shape, |index| Ok(value(index) as f32))?;
    values.to_device(Activations, device).map(Tensor::constant)
}
