//! What the CPU, CUDA and meta devices implement. [`Backend`](crate::Backend) checks the arguments
//! of each method before it calls a device, and documents the methods.

use crate::table::kernel_table;
use crate::{AttentionPath, Buffer, DType, Diagnostics, Location, Result, View, ViewMut};

/// Completes an upload. Dropping it must also order the device's later work after the copy.
pub(crate) type FinishUpload = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

/// Completes a download into a host view of the source's type and length.
pub(crate) type FinishDownload = Box<dyn FnOnce(ViewMut<'_>) -> Result<()> + Send + Sync>;

/// Allocation, transfers and recording. The defaults suit a device that runs each call at once.
pub(crate) trait Memory: Send + Sync {
    fn location(&self) -> Location;
    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer>;
    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()>;
    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()>;
    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload>;
    fn packed_len(&self, rows: usize, columns: usize) -> Option<usize>;

    fn begin_upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<FinishUpload> {
        self.upload(source, out)?;
        Ok(Box::new(|| Ok(())))
    }
    fn is_meta(&self) -> bool {
        false
    }
    #[cfg(feature = "candle")]
    fn candle_device(&self) -> candle_core::Device {
        candle_core::Device::Cpu
    }
    #[cfg(feature = "candle")]
    fn check_candle_kernels(&self) -> Result<()> {
        Ok(())
    }
    fn attention_path(&self, _dtype: DType, _head_width: usize) -> Result<AttentionPath> {
        Ok(AttentionPath::NotCovered)
    }
    fn workspace_bytes(&self) -> usize {
        0
    }
    fn diagnostics(&self) -> Diagnostics {
        Diagnostics::default()
    }
    fn context_bytes(&self) -> Option<usize> {
        None
    }
    fn obtainable_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }
    fn limit_cache(&self, _bytes: Option<usize>) -> Result<()> {
        Ok(())
    }
    fn set_blas_workspace(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }
    fn release(&self) -> Result<()> {
        Ok(())
    }
    fn begin_recording(&self) {}
    fn run_recording(&self, _table: Option<ViewMut<'_>>) -> Result<()> {
        Ok(())
    }
    fn drop_recording(&self) {}
}

macro_rules! declare_kernels {
    ($($module:ident::$name:ident($args:ident) $entry_points:tt;)*) => {
        /// The kernels of one device. Each may assume that its arguments passed their check.
        pub(crate) trait Kernels: Memory {
            $(fn $name(&self, args: crate::args::$args<'_>) -> Result<()>;)*
        }
    };
}
kernel_table!(declare_kernels);
