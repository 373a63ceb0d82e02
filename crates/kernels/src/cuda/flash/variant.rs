//! The compiled kernels for one type and head width.
//!
//! Unlike the others, they are loaded at their first use: the driver takes seconds to compile them
//! all, and a model needs one variant or none.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{CudaFunction, CudaModule, DevicePtr, result};

use crate::cuda::Gpu;
use crate::cuda::launch::Grid;
use crate::cuda::module::parameter_bytes;
use crate::cuda::status::Status;
use crate::{DType, Error, Result};

/// As in `device/flash/tiles.cuh`.
const THREADS: u32 = 128;
pub(super) const BLOCK_ROWS: usize = 64;

/// A kernel must ask for more shared memory than this.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;

macro_rules! ptx {
    ($variant:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/flash_", $variant, ".ptx"))
    };
}

pub(super) struct Variant {
    pub dtype: DType,
    pub width: usize,
    pub forward: Kernel,
    pub backward_queries: Kernel,
    pub backward_keys: Kernel,
    module: Arc<CudaModule>,
}

impl Variant {
    /// For a type and a width that flash attention [covers](crate::flash_covers).
    pub fn load(gpu: &Gpu, dtype: DType, width: usize) -> Result<Self> {
        let ptx = match (dtype, width) {
            (DType::F16, 32) => ptx!("f16_32"),
            (DType::F16, 64) => ptx!("f16_64"),
            (DType::F16, _) => ptx!("f16_128"),
            (_, 32) => ptx!("bf16_32"),
            (_, 64) => ptx!("bf16_64"),
            (_, _) => ptx!("bf16_128"),
        };
        let module = gpu.device.cuda_stream().context().load_module(ptx.into());
        let module = module.named("cuModuleLoadData")?;
        let load = |name, shared_bytes| Kernel::load((&module, ptx), name, shared_bytes);
        // Two stages, with the block's own tiles over the second unless they are read throughout.
        let rows = |count: usize| count * width * dtype.bytes();
        let (forward_stage, stage) = (rows(if width == 128 { 64 } else { 128 }), rows(64));
        let (own_tiles, query_facts) = (rows(2 * BLOCK_ROWS), 1024);
        let stages_of_keys = if width == 128 { 2 * stage } else { stage };
        Ok(Self {
            dtype,
            width,
            forward: load("flash_forward", 2 * forward_stage)?,
            backward_queries: load("flash_backward_queries", stage + own_tiles)?,
            backward_keys: load("flash_backward_keys", stages_of_keys + own_tiles + query_facts)?,
            module,
        })
    }

    /// The address and the bytes of the module's `flash_check_space`.
    pub fn check_space(&self, gpu: &Gpu) -> Result<(usize, usize)> {
        let stream = gpu.device.cuda_stream();
        let space = self.module.get_global("flash_check_space", &stream);
        let space = space.named("cuModuleGetGlobal")?;
        let (address, _use) = space.device_ptr(&stream);
        Ok((address as usize, space.len()))
    }
}

pub(super) struct Kernel {
    name: &'static str,
    function: CudaFunction,
    parameter_bytes: Option<usize>,
    shared_bytes: usize,
}

impl Kernel {
    fn load(
        (module, ptx): (&Arc<CudaModule>, &str),
        name: &'static str,
        shared_bytes: usize,
    ) -> Result<Self> {
        let function = module.load_function(name).named("cuModuleGetFunction")?;
        if shared_bytes > DEFAULT_SHARED_BYTES {
            function
                .set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32)
                .named("cuFuncSetAttribute")?;
        }
        Ok(Self { name, function, parameter_bytes: parameter_bytes(ptx, name), shared_bytes })
    }

    /// # Safety
    /// As for [`Gpu::launch`].
    pub unsafe fn launch<P>(&self, gpu: &Gpu, grid: Grid, parameters: &P) -> Result<()> {
        if self.parameter_bytes != Some(size_of::<P>()) {
            let problem = "its parameters have other sizes in Rust and in the PTX".into();
            return Err(Error::Contract { kernel: self.name, problem });
        }
        // The driver refuses a grid that is too large.
        let [x, y] = [grid.0, grid.1].map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let (function, stream) = (self.function.cu_function(), gpu.queue.stream.bind()?);
        let (block, shared) = ((THREADS, 1, 1), self.shared_bytes as u32);
        let mut arguments = [ptr::from_ref(parameters).cast_mut().cast()];
        // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
        unsafe { result::launch_kernel(function, (x, y, 1), block, shared, stream, &mut arguments) }
            .named("cuLaunchKernel")
    }
}
