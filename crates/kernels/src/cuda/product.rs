//! Matrix products, through cuBLAS.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::Arc,
};

use candle_core::CudaDevice;
use cudarc::cublas::{
    CudaBlas, result,
    sys::{
        self, cublasComputeType_t, cublasGemmAlgo_t, cublasMath_t, cublasOperation_t, cudaDataType,
    },
};

use super::{Gpu, elementwise::fill, status::Status};
use crate::{Card, DType, Error, Fill, Matrix, Pack, Product, Result};

/// Uses tensor cores for 16-bit operands, and never rounds float32 ones to TF32.
const SUMS: cublasComputeType_t = cublasComputeType_t::CUBLAS_COMPUTE_32F;

const ALGORITHM: cublasGemmAlgo_t = cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;

/// candle's handle, since a second one would hold a second workspace on the card. Threads may
/// share a handle as long as its settings stay the same.
pub(super) struct Blas(Arc<CudaBlas>);

impl Blas {
    pub fn new(device: &CudaDevice) -> Result<Self> {
        let blas = device.cublas_handle();
        // Otherwise a long sum may be split, and its parts added up in the output's 16 bits.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is alive, and no other thread has it yet.
        unsafe { sys::cublasSetMathMode(*blas.handle(), mode) }
            .result()
            .named("cublasSetMathMode")?;
        Ok(Self(blas))
    }
}

struct Operand {
    data: *const c_void,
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
        let data = ptr::without_provenance(matrix.data.address());
        Ok(Self { data, operation, stride, batch_stride })
    }
}

pub(super) fn product(gpu: &Gpu, args: Product<'_>) -> Result<()> {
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
    let (a, b) = (Operand::new(args.right)?, Operand::new(args.left)?);
    let c = ptr::without_provenance_mut(out.address());
    let (m, n, k) = (size(args.right.columns)?, size(args.left.rows)?, size(args.left.columns)?);
    let (operands, result) = (data_type(args.left.data.dtype()), data_type(out.dtype()));
    let scales = [1.0f32, if args.accumulate { 1.0 } else { 0.0 }];
    let [alpha, beta] = scales.each_ref().map(|scale| ptr::from_ref(scale).cast());
    let (handle, batches) = (*gpu.blas.0.handle(), size(args.batches)?);
    gpu.stream.bind()?;

    // SAFETY: the check keeps each batch of each matrix inside its view, and the scales are read
    // before the call returns.
    #[rustfmt::skip]
    let status = unsafe {
        // The plain call has more algorithms to choose from.
        if batches == 1 {
            result::gemm_ex(
                handle, a.operation, b.operation, m, n, k,
                alpha, a.data, operands, a.stride,
                b.data, operands, b.stride,
                beta, c, result, m,
                SUMS, ALGORITHM,
            )
        } else {
            result::gemm_strided_batched_ex(
                handle, a.operation, b.operation, m, n, k,
                alpha, a.data, operands, a.stride, a.batch_stride,
                b.data, operands, b.stride, b.batch_stride,
                beta, c, result, m, i64::from(m) * i64::from(n),
                batches, SUMS, ALGORITHM,
            )
        }
    };
    status.named("cublasGemmEx")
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
