//! Turns what the driver, cuBLAS and candle report into errors that say what to do.

use candle_core::cuda::CudaError;
use cudarc::cublas::result::CublasError;
use cudarc::cublas::sys::cublasStatus_t;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

use crate::{Card, Error, Result};

/// The outcome of a call into one of NVIDIA's libraries.
pub(crate) trait Status<T>: Sized {
    /// Converts the outcome of `call`, which tried to allocate `bytes`.
    fn allocating(self, bytes: usize, call: &'static str) -> Result<T>;

    /// Converts the outcome of `call`. Running out of memory is reported with a size of zero.
    fn named(self, call: &'static str) -> Result<T> {
        self.allocating(0, call)
    }
}

impl<T> Status<T> for std::result::Result<T, DriverError> {
    fn allocating(self, bytes: usize, call: &'static str) -> Result<T> {
        self.map_err(|error| match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes },
            _ => Error::Driver { call, message: describe(error) },
        })
    }
}

impl<T> Status<T> for std::result::Result<T, CublasError> {
    fn allocating(self, bytes: usize, call: &'static str) -> Result<T> {
        self.map_err(|error| match error.0 {
            cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Error::OutOfMemory { bytes },
            status => Error::Driver { call, message: format!("{status:?}") },
        })
    }
}

pub(super) fn describe(error: DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}

const FULL: &str =
    "it has no room for CUDA's own context. Free some of its memory, or choose another card";

pub(super) fn no_room_to_open(card: &Card) -> Error {
    cannot_open(card, FULL)
}

fn cannot_open(card: &Card, cause: &str) -> Error {
    let reason = format!("cannot open cuda:{} ({}): {cause}", card.ordinal, card.name);
    Error::Unavailable { reason }
}

/// Explains why candle could not make a context, a handle or a module on a card.
pub(super) fn opening_failed(card: &Card, error: candle_core::Error) -> Error {
    let cause = match cuda_error(&error) {
        Some(CudaError::Cuda(error)) => match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => FULL,
            CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => {
                "its compute mode reserves it for another process. Choose another card"
            }
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                "the NVIDIA driver is older than the CUDA toolkit that built this program. Update \
                 the driver, or build with the CUDA version that `nvidia-smi` shows"
            }
            _ => &describe(*error),
        },
        Some(CudaError::Cublas(CublasError(cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED))) => FULL,
        Some(CudaError::Cublas(CublasError(cublasStatus_t::CUBLAS_STATUS_NOT_INITIALIZED))) => {
            "cuBLAS did not start, most likely because the card has no room for it. Free some of \
             its memory, or choose another card"
        }
        _ => &error.to_string(),
    };
    cannot_open(card, cause)
}

fn cuda_error(error: &candle_core::Error) -> Option<&CudaError> {
    match error {
        candle_core::Error::Cuda(source) => source.downcast_ref(),
        candle_core::Error::WithBacktrace { inner, .. } => cuda_error(inner),
        _ => None,
    }
}
