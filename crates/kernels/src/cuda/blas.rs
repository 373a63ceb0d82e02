//! A card's cuBLAS handle, and its workspace.
//!
//! Plain and captured products share both, so that cuBLAS chooses the same algorithm for either.
//! The workspace is always stated, even if it is empty: with its default one, cuBLAS would put
//! allocations into graphs.

use std::ptr;

use cudarc::cublas::result::{self, CublasError};
use cudarc::cublas::sys::{self, cublasHandle_t, cublasMath_t, cublasStatus_t};
use cudarc::driver::result::mem_get_info;
use parking_lot::Mutex;

use super::status::Status;
use super::stream::Stream;
use crate::{Buffer, Error, Result};

/// With less free memory than this, cuBLAS may be unable to load a kernel.
const LITTLE_FREE_BYTES: usize = 256 << 20;

pub(super) struct Blas {
    ordinal: usize,
    main: Stream,
    /// A product may be several kernels that share the workspace, so no other may come between.
    state: Mutex<State>,
}

struct State {
    handle: cublasHandle_t,
    workspace: Option<Buffer>,
    /// The stream that the handle has been given, together with the present workspace.
    stream: Option<Stream>,
}

// SAFETY: cuBLAS takes a handle from any one thread, and each use binds its context.
unsafe impl Send for State {}

impl Blas {
    pub fn new(ordinal: usize, main: &Stream) -> Result<Self> {
        main.bind()?;
        let handle = result::create_handle()
            .map_err(|error| explain(error, "cublasCreate", ordinal, main))?;
        let state = Mutex::new(State { handle, workspace: None, stream: None });
        let blas = Self { ordinal, main: main.clone(), state };
        // Otherwise a long sum may be split, and its parts added up in the output's 16 bits.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is alive, and no other thread has it yet.
        unsafe { sys::cublasSetMathMode(handle, mode) }.result().named("cublasSetMathMode")?;
        Ok(blas)
    }

    /// No graph that has the earlier workspace may be launched again.
    pub fn set_workspace(&self, workspace: Option<Buffer>) {
        let mut state = self.state.lock();
        (state.workspace, state.stream) = (workspace, None);
    }

    /// Has `call` queue work on `stream`, which is the main one or is being captured for it.
    pub fn on(
        &self,
        stream: &Stream,
        name: &'static str,
        call: impl FnOnce(cublasHandle_t) -> std::result::Result<(), CublasError>,
    ) -> Result<()> {
        let (mut state, wanted) = (self.state.lock(), stream.bind()?);
        if state.stream.as_ref() != Some(stream) {
            let workspace = state.workspace.as_ref().map(Buffer::view);
            let (address, bytes) = workspace.map_or((0, 0), |own| (own.address(), own.byte_len()));
            state.stream = None;
            // SAFETY: `state` keeps the stream and the workspace alive while the handle uses them.
            // Setting a stream resets the workspace, so that comes second.
            unsafe {
                result::set_stream(state.handle, wanted.cast()).named("cublasSetStream")?;
                sys::cublasSetWorkspace_v2(
                    state.handle,
                    ptr::without_provenance_mut(address),
                    bytes,
                )
            }
            .result()
            .named("cublasSetWorkspace")?;
            state.stream = Some(stream.clone());
        }
        call(state.handle).map_err(|error| explain(error, name, self.ordinal, &self.main))
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        if self.main.bind_even_if_recording().is_ok() {
            // SAFETY: this is the handle's last use.
            let _ = unsafe { result::destroy_handle(self.state.get_mut().handle) };
        }
    }
}

/// On a full card, cuBLAS reports any of several statuses. A broken context gives the same ones,
/// but then a wait fails too.
fn explain(
    CublasError(status): CublasError,
    call: &'static str,
    ordinal: usize,
    main: &Stream,
) -> Error {
    use cublasStatus_t::*;
    let is_full = match status {
        CUBLAS_STATUS_ALLOC_FAILED => true,
        CUBLAS_STATUS_NOT_INITIALIZED
        | CUBLAS_STATUS_EXECUTION_FAILED
        | CUBLAS_STATUS_INTERNAL_ERROR => {
            mem_get_info().is_ok_and(|(free, _)| free < LITTLE_FREE_BYTES) && main.wait().is_ok()
        }
        _ => false,
    };
    match is_full {
        true => Error::CardIsFull { ordinal },
        false => Error::Driver { call, message: format!("{status:?}") },
    }
}
