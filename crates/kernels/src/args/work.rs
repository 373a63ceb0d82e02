//! The cost of kernels, from which the planner estimates a step's time.

use crate::DType;

/// The cost of one call, or of all the calls on a meta device.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Floating-point operations in matrix products of float32.
    pub flop: f64,
    /// Floating-point operations in matrix products of 16-bit floats.
    pub half_flop: f64,
    /// Bytes read and written in the device's memory.
    pub bytes: f64,
    /// Bytes copied to and from the host.
    pub bus_bytes: f64,
    /// The number of kernel calls and transfers.
    pub calls: f64,
}

impl Work {
    /// One call that reads and writes `bytes` in all.
    pub(crate) fn moving(bytes: usize) -> Self {
        Self { bytes: bytes as f64, calls: 1.0, ..Self::default() }
    }

    /// Sets the floating-point operations of matrix products whose operands are of `dtype`.
    pub(crate) fn with_flop(self, dtype: DType, flop: f64) -> Self {
        if dtype == DType::F32 { Self { flop, ..self } } else { Self { half_flop: flop, ..self } }
    }
}
