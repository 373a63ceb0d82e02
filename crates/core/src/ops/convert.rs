//! Changes of type and of device. The tape converts each gradient back by itself.

use super::meeting_place;
use crate::{
    DType, Device, Error, LayerName, MemoryKind::Activations, Result, Span, Tensor,
    autograd::tape::Op, memory::array::Array,
};

impl Tensor {
    /// The same values on another device. The gradient comes back by itself.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let _span = Span::forward("to_device");
        let values = self.load()?;
        // The copy is still its maker's output, which an error about its width should say.
        let maker = values.owner().is_layer().then(|| values.owner().enter());
        let moved = values.to_device(Activations, device)?;
        drop(maker);
        self.passing_gradient("to_device", moved)
    }

    /// The same floats, rounded to another float type.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        if !dtype.is_float() {
            let (operation, expected) = ("to_dtype", "a float type");
            return Err(Error::Type {
                layer: LayerName::current(),
                operation,
                found: dtype,
                expected,
            });
        }
        let _span = Span::forward("to_dtype");
        self.passing_gradient("to_dtype", self.floats("to_dtype")?.copy(Activations, dtype)?)
    }

    /// The result of an op whose gradient is the incoming one, element for element.
    pub(super) fn passing_gradient(&self, name: &'static str, output: Array) -> Result<Self> {
        let output = Op::new(name, [self])?
            .finish(output, |incoming, gradients| gradients.add(0, incoming))?;
        Ok(output.like(self))
    }

    /// This tensor as an operand of a product in `dtype`. A parameter is left as it is and cast
    /// inside the op, so that its gradient is float32 and the tape keeps no copy of it.
    pub(super) fn operand(
        &self,
        operation: &'static str,
        device: Device,
        dtype: DType,
    ) -> Result<Self> {
        self.expect_floats(operation)?;
        if self.as_parameter().is_some() && self.device() == device {
            return Ok(self.clone());
        }
        // The narrower type crosses the bus.
        match dtype.bytes() < self.dtype().bytes() {
            true => self.to_dtype(dtype)?.to_device(device),
            false => self.to_device(device)?.to_dtype(dtype),
        }
    }

    /// Both tensors on the device where an op on them runs.
    pub(super) fn meet(&self, other: &Self) -> Result<(Self, Self)> {
        let device = meeting_place(&[self, other]);
        Ok((self.to_device(device)?, other.to_device(device)?))
    }
}
