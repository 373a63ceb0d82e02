//! The steps with which an op begins.

use super::op_device;
use crate::autograd::cut;
use crate::autograd::tape::Op;
use crate::{DType, Device, Result, Span, Tensor};

/// Begins an op on floats: opens the profiler's span, refuses ids, moves the operands to one device
/// and prepares the tape's record. The result will have the first operand's rows, if its first
/// dimension is as long.
///
/// Check shapes before this. Bind the span to a name, so that it lasts until the op returns.
pub(super) fn begin_op<const N: usize>(
    name: &'static str,
    operands: [&Tensor; N],
) -> Result<(Option<Span>, Op, [Tensor; N])> {
    let typed = operands.map(|operand| (operand, operand.dtype()));
    let (span, op, moved) = begin_op_on(name, op_device(&operands), typed)?;
    Ok((span, op, moved.try_into().expect("one for each operand")))
}

/// [`begin_op`] for any number of operands, on a given device, and with a type for each.
///
/// A parameter on that device stays float32, so that its gradient is float32 and the tape keeps no
/// copy of it. The op casts it, with `Saved::load_as`.
pub(super) fn begin_op_on<'a>(
    name: &'static str,
    device: Device,
    operands: impl IntoIterator<Item = (&'a Tensor, DType)>,
) -> Result<(Option<Span>, Op, Vec<Tensor>)> {
    let span = Span::forward(name);
    let convert = |(operand, dtype): (&Tensor, _)| operand.operand(name, device, dtype);
    let operands: Vec<_> = operands.into_iter().map(convert).collect::<Result<_>>()?;
    let rows = operands.first().and_then(Tensor::rows).cloned();
    Ok((span, Op::new(name, &operands)?.with_rows(rows), operands))
}

/// [`begin_op`] for an op that only moves or converts the elements of one tensor, and so takes ids too.
pub(super) fn begin_rearranging(name: &'static str, input: &Tensor) -> Result<(Option<Span>, Op)> {
    Ok((Span::forward(name), Op::new(name, [input])?.with_rows(input.rows().cloned())))
}

impl Tensor {
    /// These floats on `device` as `dtype`. A parameter on that device is left as it is.
    pub(super) fn operand(&self, name: &'static str, device: Device, dtype: DType) -> Result<Self> {
        self.expect_floats(name)?;
        if self.device() == device && (self.as_parameter().is_some() || self.dtype() == dtype) {
            return Ok(self.clone());
        }
        // The narrower of the two types is the one that is transferred.
        cut::uncounted(|| match dtype.bytes() < self.dtype().bytes() {
            true => self.to_dtype(dtype)?.to_device(device),
            false => self.to_device(device)?.to_dtype(dtype),
        })
    }
}
