//! Changes of type and of device. The tape converts each gradient back.

use crate::MemoryKind::Activations;
use crate::autograd::tape::Op;
use crate::memory::array::Array;
use crate::{DType, Device, Error, LayerName, Result, Span, Tensor};

impl Tensor {
    /// The same values on another device. The gradient flows back to this tensor.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return self.counted_as("to_device");
        }
        let _span = Span::forward("to_device");
        let values = self.load()?;
        // Charged to the layer that made the original, so that a width error names that layer.
        let producer = values.owner().is_layer().then(|| values.owner().enter());
        let moved = values.to_device(Activations, device)?;
        drop(producer);
        self.passing_gradient("to_device", moved)
    }

    /// The same floats, rounded to another float type.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return self.counted_as("to_dtype");
        }
        if !dtype.is_float() {
            let (layer, expected) = (LayerName::current(), "a float type");
            return Err(Error::Type { layer, operation: "to_dtype", found: dtype, expected });
        }
        let _span = Span::forward("to_dtype");
        self.passing_gradient("to_dtype", self.floats("to_dtype")?.copy(Activations, dtype)?)
    }

    /// The result of an op whose gradient is the incoming one, element for element.
    pub(super) fn passing_gradient(&self, name: &'static str, output: Array) -> Result<Self> {
        let output = Op::new(name, [self])?
            .finish(output, |incoming, gradients| gradients.add(0, incoming))?;
        Ok(output.with_metadata_of(self))
    }
}
