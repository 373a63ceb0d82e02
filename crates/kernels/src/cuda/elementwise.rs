//! Fills, and the launches of `device/elementwise.cu`.

use cudarc::driver::sys::{cuMemsetD16Async, cuMemsetD32Async};
use half::{bf16, f16};

use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters};
use super::module::EntryPoint;
use super::status::Status;
use crate::{DType, Fill, Function, Gated, GatedBackward, Result, Unary, UnaryBackward};

pub(super) fn fill(gpu: &Gpu, Fill { out, value }: Fill<'_>) -> Result<()> {
    let out = out.view();
    if out.is_empty() {
        return Ok(());
    }
    let (Pointer(start), len, stream) = (out.into(), out.len(), gpu.queue.stream.bind()?);
    // SAFETY: the view holds `len` aligned elements of the size that is written.
    let status = unsafe {
        match out.dtype() {
            DType::F16 => cuMemsetD16Async(start, f16::from_f32(value).to_bits(), len, stream),
            DType::BF16 => cuMemsetD16Async(start, bf16::from_f32(value).to_bits(), len, stream),
            DType::F32 | DType::U32 => cuMemsetD32Async(start, value.to_bits(), len, stream),
        }
    };
    status.result().named("cuMemsetAsync")
}

#[repr(C)]
pub(super) struct Formula {
    /// The position in `enum class Formula` of `device/functions.cuh`.
    number: u32,
    constants: [f32; 2],
}

impl From<Function> for Formula {
    fn from(function: Function) -> Self {
        const UNUSED: f32 = 0.0;
        let plain = |number| (number, [UNUSED; 2]);
        let (number, constants) = match function {
            Function::Affine { scale, shift } => (0, [scale, shift]),
            Function::Relu => plain(1),
            Function::LeakyRelu { slope } => (2, [slope, UNUSED]),
            Function::Sigmoid => plain(3),
            Function::Tanh => plain(4),
            Function::Gelu => plain(5),
            Function::Silu => plain(6),
            Function::Softplus => plain(7),
            Function::Exp => plain(8),
            Function::Log => plain(9),
            Function::Sqrt => plain(10),
            Function::Abs => plain(11),
            Function::Power { exponent } => (12, [exponent, UNUSED]),
            Function::Divide { divisor } => (13, [divisor, UNUSED]),
            Function::Clamp { min, max } => (14, [min, max]),
            Function::Sin => plain(15),
            Function::Cos => plain(16),
            Function::Tan => plain(17),
            Function::Square => plain(18),
            Function::Rsqrt => plain(19),
            Function::Reciprocal => plain(20),
            Function::Sign => plain(21),
            Function::Floor => plain(22),
            Function::Ceil => plain(23),
            Function::Round => plain(24),
            Function::Erf => plain(25),
            Function::Log1p => plain(26),
            Function::Expm1 => plain(27),
            Function::Log2 => plain(28),
            Function::LogSigmoid => plain(29),
            Function::Elu { alpha } => (30, [alpha, UNUSED]),
            Function::GeluTanh => plain(31),
        };
        Self { number, constants }
    }
}

pub(super) fn unary(gpu: &Gpu, args: Unary<'_>) -> Result<()> {
    let out = args.out.view();
    let (rows, width) =
        args.bias.map_or((1, out.len()), |bias| (out.len() / bias.len(), bias.len()));
    let parameters = parameters! {
        function: Formula = args.function,
        rows: usize,
        width: usize,
        input: Floats = args.input.unwrap_or(out),
        out: Floats = out,
        bias: Pointer = args.bias,
    };
    // SAFETY: by the check, the input and output hold `rows × width` floats, and the bias one row.
    unsafe { gpu.launch(EntryPoint::unary, Grid::over_octets(rows, width), &parameters) }
}

pub(super) fn unary_backward(gpu: &Gpu, args: UnaryBackward<'_>) -> Result<()> {
    let len = args.saved.len();
    let parameters = parameters! {
        function: Formula = args.function,
        len: usize,
        saved: Floats = args.saved,
        gradient: Floats = args.gradient,
    };
    // SAFETY: by the check, both views hold `len` floats.
    unsafe { gpu.launch(EntryPoint::unary_backward, Grid::over_octets(1, len), &parameters) }
}

pub(super) fn gated(gpu: &Gpu, args: Gated<'_>) -> Result<()> {
    let len = args.gate.len();
    let parameters = parameters! {
        function: Formula = args.function,
        len: usize,
        gate: Floats = args.gate,
        value: Floats = args.value,
        out: Floats = args.out,
    };
    // SAFETY: by the check, all views hold `len` floats.
    unsafe { gpu.launch(EntryPoint::gated, Grid::over_octets(1, len), &parameters) }
}

pub(super) fn gated_backward(gpu: &Gpu, args: GatedBackward<'_>) -> Result<()> {
    let len = args.gate.len();
    let parameters = parameters! {
        function: Formula = args.function,
        len: usize,
        gate: Floats = args.gate,
        value: Floats = args.value,
        gradient: Floats = args.gradient,
        value_gradient: Floats = args.value_gradient,
        is_from_output: bool = args.function.differentiates_from_output(),
    };
    // SAFETY: by the check, all views hold `len` floats.
    unsafe { gpu.launch(EntryPoint::gated_backward, Grid::over_octets(1, len), &parameters) }
}
