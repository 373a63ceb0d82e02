/// The result of a kernel.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a kernel, an allocation or a transfer failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The device has too little free memory for an allocation.
    #[error("no room for {bytes} bytes")]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },
    /// One of NVIDIA's libraries found no room on a card for memory of its own.
    #[error("cuda:{ordinal} has no room for cuBLAS's own memory")]
    CardIsFull {
        /// The card's number.
        ordinal: usize,
    },
    /// The arguments break the kernel's contract, which is a bug in the caller.
    #[error("the {kernel} kernel was called wrongly: {problem}. This is a bug in tealight")]
    Contract {
        /// The kernel's name.
        kernel: &'static str,
        /// What is wrong with the arguments.
        problem: String,
    },
    /// A meta buffer, which has no memory, was passed to a real device.
    #[error(
        "this tensor was computed during the planner's dry run of a step, and has no values. `forward` \
         must keep nothing from one call to the next: make the tensor beforehand"
    )]
    Meta,
    /// The requested card cannot be used, or there is none.
    #[error("{reason}")]
    Unavailable {
        /// The cause and the remedy.
        reason: String,
    },
    /// The CUDA driver or cuBLAS reported a failure.
    #[error("{call} failed: {message}")]
    Driver {
        /// The function that failed.
        call: &'static str,
        /// What it reported.
        message: String,
    },
    /// candle reported a failure.
    #[cfg(feature = "candle")]
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

impl Error {
    #[cfg(not(feature = "cuda"))]
    pub(crate) fn built_without_cuda() -> Self {
        let reason = "this program was built without GPU support. Build it with `--features cuda`";
        Self::Unavailable { reason: reason.into() }
    }

    #[cfg(feature = "candle")]
    pub(crate) fn bad_tensor(message: &str) -> Self {
        candle_core::Error::Msg(message.into()).into()
    }

    #[cfg(feature = "candle")]
    pub(crate) fn foreign_device() -> Self {
        Self::bad_tensor("tealight cannot reach this tensor's device. Move it to the CPU first")
    }
}
