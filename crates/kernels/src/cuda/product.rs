//! Matrix products, through cuBLAS.

use std::ffi::c_int;
use std::ptr;

use cudarc::cublas::result;
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};

use super::elementwise::fill;
use super::recording::Call;
use super::{Gpu, Queue};
use crate::traits::Memory;
use crate::{Card, DType, Error, Fill, Matrix, Pack, Product, Result, tf32};

const ALGORITHM: cublasGemmAlgo_t = cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;

#[derive(Clone, Copy, PartialEq)]
struct Operand {
    address: usize,
    operation: cublasOperation_t,
    stride: c_int,
    batch_stride: i64,
}

impl Operand {
    fn new(matrix: Matrix<'_>) -> Result<Self> {
        let (operation, stored_rows) = match matrix.transposed {
            true => (cublasOperation_t::CUBLAS_OP_T, matrix.columns),
            false => (cublasOperation_t::CUBLAS_OP_N, matrix.rows),
        };
        let stride = size(matrix.stride)?;
        let batch_stride = i64::from(size(stored_rows)?) * i64::from(stride);
        Ok(Self { address: matrix.data.address(), operation, stride, batch_stride })
    }
}

pub(super) fn product(gpu: &Gpu, args: Product<'_>) -> Result<()> {
    product_sharing_left(gpu, args, false)
}

/// With `shares_left`, every batch has the same left matrix.
pub(super) fn product_sharing_left(gpu: &Gpu, args: Product<'_>, shares_left: bool) -> Result<()> {
    if args.packed_right.is_some() {
        return Err(no_packing("product"));
    }
    let out = args.out.view();
    if out.is_empty() || args.left.columns == 0 {
        return if args.accumulate {
            Ok(())
        } else {
            fill(gpu, Fill { out: args.out, value: 0.0 })
        };
    }
    check_type(&gpu.card, args.left.data.dtype())?;

    // cuBLAS is column-major, so it sees each matrix transposed, and computes `rightᵀ × leftᵀ`.
    let left = Operand::new(args.left)?;
    let left = if shares_left { Operand { batch_stride: 0, ..left } } else { left };
    let gemm = Gemm {
        operands: [Operand::new(args.right)?, left],
        out: out.address(),
        out_stride: size(args.out_stride())?,
        sides: [size(args.right.columns)?, size(args.left.rows)?, size(args.left.columns)?],
        batches: size(args.batches)?,
        types: [args.left.data.dtype(), out.dtype()],
        accumulate: args.accumulate,
        is_tf32: args.left.data.dtype() == DType::F32 && tf32::is_allowed(),
    };
    // SAFETY: the check keeps each batch of each matrix inside its view.
    unsafe { Call::Product(gemm).submit(gpu, &[args.left.data, args.right.data, out].map(Some)) }
}

/// A product in cuBLAS's terms.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Gemm {
    operands: [Operand; 2],
    out: usize,
    out_stride: c_int,
    sides: [c_int; 3],
    batches: c_int,
    /// The type of the operands, and the type of the output.
    types: [DType; 2],
    accumulate: bool,
    is_tf32: bool,
}

impl Gemm {
    /// # Safety
    /// Each batch of each matrix must lie in a buffer on the queue's card.
    pub unsafe fn issue(&self, Queue { stream, blas }: &Queue) -> Result<()> {
        let Self { operands: [a, b], sides: [m, n, k], out_stride, batches, .. } = *self;
        let [a_data, b_data] = [a.address, b.address].map(ptr::without_provenance);
        let (c, [operands, result]) =
            (ptr::without_provenance_mut(self.out), self.types.map(data_type));
        let scales = [1.0f32, if self.accumulate { 1.0 } else { 0.0 }];
        let [alpha, beta] = scales.each_ref().map(|scale| ptr::from_ref(scale).cast());
        // Either uses tensor cores for 16-bit operands, and sums in float32.
        let compute_type = match self.is_tf32 {
            true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };

        // SAFETY: the caller vouches for the matrices, and the scales are read during the call.
        #[rustfmt::skip]
        let multiply = |handle| unsafe {
            // The unbatched call has more algorithms to choose from.
            if batches == 1 {
                result::gemm_ex(
                    handle, a.operation, b.operation, m, n, k,
                    alpha, a_data, operands, a.stride,
                    b_data, operands, b.stride,
                    beta, c, result, out_stride,
                    compute_type, ALGORITHM,
                )
            } else {
                result::gemm_strided_batched_ex(
                    handle, a.operation, b.operation, m, n, k,
                    alpha, a_data, operands, a.stride, a.batch_stride,
                    b_data, operands, b.stride, b.batch_stride,
                    beta, c, result, out_stride, i64::from(out_stride) * i64::from(n),
                    batches, compute_type, ALGORITHM,
                )
            }
        };
        blas.on(stream, "cublasGemmEx", multiply)
    }
}

/// Multiplies once in each type. cuBLAS then loads most of its code, on the host and on the card,
/// before any plan measures what is free.
pub(super) fn warm_up(gpu: &Gpu) -> Result<()> {
    const SIDE: usize = 64;
    let types = [(DType::F32, 0), (DType::F16, 7), (DType::BF16, 8)];
    for (dtype, _) in types.into_iter().filter(|&(_, since)| gpu.card.capability.0 >= since) {
        // The values do not matter.
        let new = || gpu.allocate(dtype, SIDE * SIDE);
        let (operand, mut out) = (new()?, new()?);
        let matrix = Matrix::new(operand.view(), SIDE, SIDE);
        product(gpu, Product::new(matrix, matrix.transpose(), out.view_mut()))?;
    }
    gpu.release()
}

pub(super) fn pack(_: &Gpu, _: Pack<'_>) -> Result<()> {
    Err(no_packing("pack"))
}

fn no_packing(kernel: &'static str) -> Error {
    Error::Contract { kernel, problem: "cuBLAS takes no packed operands".into() }
}

fn check_type(card: &Card, dtype: DType) -> Result<()> {
    let Card { ordinal, name, capability: (major, minor), .. } = card;
    if dtype != DType::BF16 || *major >= 8 {
        return Ok(());
    }
    let reason = format!(
        "cuda:{ordinal} ({name}) has compute capability {major}.{minor}, but products in bf16 \
         need 8.0. Use f16 or f32"
    );
    Err(Error::Unavailable { reason })
}

fn size(len: usize) -> Result<c_int> {
    c_int::try_from(len).map_err(|_| Error::Driver {
        call: "cublasGemmEx",
        message: format!("a matrix's side is {len}, and the limit is {}", c_int::MAX),
    })
}

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F32 => cudaDataType::CUDA_R_32F,
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        DType::U32 => cudaDataType::CUDA_R_32U,
    }
}
