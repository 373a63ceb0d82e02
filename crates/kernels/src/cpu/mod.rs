//! The kernels on the host.
//!
//! No result depends on the number of threads. The last bits may depend on the instruction set.

mod attention;
mod block;
mod caches;
mod cast_buffer;
mod casts;
mod channel_norm;
mod codes;
mod convert;
mod convolution;
mod elementwise;
mod epilogue;
mod flash;
mod isa;
mod lanes;
mod layer_norm;
mod math;
mod nf4;
mod norm_sets;
mod order;
mod parallel;
mod pool;
mod pooling;
mod prefetch;
mod product;
mod recurrent;
mod reduce;
mod rotary;
mod rows;
mod softmax;
mod strided;
mod update;

pub(crate) use attention::attention_scratch_len;
pub(crate) use convolution::scratch_len as conv_scratch_len;
pub use isa::instruction_set;
pub use pool::{set_threads, threads};
use tealight_sys::platform;

use crate::table::kernel_table;
use crate::traits::{FinishDownload, Kernels, Memory};
use crate::{Buffer, DType, Location, Result, View, ViewMut};

pub(crate) struct Cpu;

impl Memory for Cpu {
    fn location(&self) -> Location {
        Location::Cpu
    }

    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Buffer::on_host(dtype, len).inspect(|buffer| {
            platform().prefer_huge_pages(buffer.view().host_bytes().unwrap_or_default());
        })
    }

    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        convert::copy(source, out);
        Ok(())
    }

    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        copies.iter_mut().try_for_each(|(source, out)| self.upload(*source, out.reborrow()))
    }

    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload> {
        // Nothing keeps `source` borrowed until the end, so its address cannot be kept instead.
        let mut held = Buffer::on_host(source.dtype(), source.len())?;
        convert::copy(source, held.view_mut());
        Ok(Box::new(move |out| Cpu.upload(held.view(), out)))
    }

    fn packed_len(&self, rows: usize, columns: usize) -> Option<usize> {
        product::packed_len(rows, columns)
    }

    fn workspace_bytes(&self) -> usize {
        product::workspace::bytes()
    }

    fn release(&self) -> Result<()> {
        product::workspace::release();
        Ok(())
    }
}

/// Lets a kernel that cannot fail return `()`.
trait IntoResult: Sized {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl IntoResult for () {}

impl IntoResult for Result<()> {
    fn into_result(self) -> Self {
        self
    }
}

macro_rules! cpu_kernels {
    ($($module:ident::$name:ident($args:ident) $entry_points:tt;)*) => {
        impl Kernels for Cpu {$(
            fn $name(&self, args: crate::args::$args<'_>) -> Result<()> {
                $module::$name(args).into_result()
            }
        )*}
    };
}
kernel_table!(cpu_kernels);
