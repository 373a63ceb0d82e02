//! The public interface of a device: allocation, transfers and kernels, all with checked arguments.

#[cfg(feature = "candle")]
mod candle;
mod transfer;

use std::marker::PhantomData;
use std::sync::Arc;

#[cfg(feature = "candle")]
pub use candle::check_candle;
pub use transfer::Transfer;

use crate::args::*;
use crate::cpu::{Cpu, attention_scratch_len, conv_scratch_len};
use crate::meta::Meta;
use crate::table::kernel_table;
use crate::traits::Kernels;
use crate::{Buffer, Card, DType, Diagnostics, Location, Result, View, ViewMut, tf32};

/// Lists the visible cards without making a context on any. If there are none, the error says why.
pub fn cards() -> Result<Vec<Card>> {
    #[cfg(feature = "cuda")]
    return crate::cuda::cards();
    #[cfg(not(feature = "cuda"))]
    Err(crate::Error::built_without_cuda())
}

/// An open device. Work on it runs in the order of the calls, from whichever thread they come.
#[derive(Clone)]
pub struct Backend(Arc<dyn Kernels>, Float32);

/// How float32 operands are multiplied.
#[derive(Clone, Copy, PartialEq)]
enum Float32 {
    Exactly,
    AsTf32,
}

impl Backend {
    /// The CPU.
    pub fn cpu() -> Self {
        Self(Arc::new(Cpu), Float32::Exactly)
    }

    /// Makes a context on this card and on no other. Open a card once and share the result.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self(Arc::new(crate::cuda::Gpu::open(ordinal)?), Float32::Exactly));
        #[cfg(not(feature = "cuda"))]
        {
            let _ = ordinal;
            Err(crate::Error::built_without_cuda())
        }
    }

    /// A meta device for dry runs: its buffers take no memory, and its kernels only count their
    /// [`Work`]. It also accepts the real device's buffers, which its kernels leave unchanged.
    pub fn meta(location: Location) -> Self {
        Self(Arc::new(Meta(location)), Float32::Exactly)
    }

    /// The same device, whose matrix products may round float32 operands to TF32's ten bits. Only
    /// cards of capability 8.0 and up do.
    #[must_use]
    pub fn allowing_tf32(&self) -> Self {
        Self(self.0.clone(), Float32::AsTf32)
    }

    pub(crate) fn check(&self, kernel: &'static str, location: Location) -> Check {
        Check::new(kernel, location, self.0.is_meta())
    }

    /// Where this device's buffers are.
    pub fn location(&self) -> Location {
        self.0.location()
    }

    /// The candle device that shares this device's stream.
    #[cfg(feature = "candle")]
    pub fn candle_device(&self) -> candle_core::Device {
        self.0.candle_device()
    }

    /// Fails, with the remedy, if the kernels that candle was built with cannot run here.
    #[cfg(feature = "candle")]
    pub fn check_candle_kernels(&self) -> Result<()> {
        self.0.check_candle_kernels()
    }

    /// A new buffer: zeros on the host, unspecified values on a card.
    pub fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.0.allocate(dtype, len)
    }

    /// Copies from the host to this device. Does not wait, but `source` may be changed right after.
    pub fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        self.check("upload", Location::Cpu).exactly("source", source, out.view().len())?;
        self.check("upload", self.location()).typed("out", &out, source.dtype(), source.len())?;
        self.0.upload(source, out)
    }

    /// Copies each view from this device to the host, with one wait for all of them.
    pub fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        let [device, host] = [self.location(), Location::Cpu].map(|at| self.check("download", at));
        for (source, out) in copies.iter() {
            device.exactly("source", *source, out.view().len())?;
            host.typed("out", out, source.dtype(), source.len())?;
        }
        self.0.download(copies)
    }

    /// The float32 elements that [`Pack`] writes for a matrix. `None` if this device does not pack.
    pub fn packed_len(&self, rows: usize, columns: usize) -> Option<usize> {
        self.0.packed_len(rows, columns)
    }

    /// The float32 elements of scratch space to give [`Attention`] or [`AttentionBackward`].
    ///
    /// On the CPU that is zero for short sequences, and otherwise grows with the threads.
    pub fn attention_scratch_len(&self, heads: &Heads<'_>, is_backward: bool) -> usize {
        match self.location() {
            Location::Cpu => attention_scratch_len(heads, is_backward),
            card => *heads.scratch_lens(card).end(),
        }
    }

    /// The float32 elements of scratch space to give one of a convolution's kernels.
    ///
    /// It is bounded whatever the batch and the images' size. On the CPU it grows with the threads.
    pub fn conv_scratch_len(&self, geometry: &ConvGeometry, pass: ConvPass) -> usize {
        match self.location() {
            // The kernel itself will say what is wrong.
            _ if geometry.lens(self.check("conv", self.location())).is_err() => 0,
            Location::Cpu => conv_scratch_len(geometry, pass),
            card => *geometry.scratch_lens(card, pass).end(),
        }
    }

    /// Whether [`FlashAttention`] can run here, or why not. A meta device cannot tell.
    ///
    /// The first call for a type and width compares it with [`Attention`], and waits for the card.
    /// That allocates no buffer. If they differ, it warns.
    pub fn attention_path(&self, dtype: DType, head_width: usize) -> Result<AttentionPath> {
        self.0.attention_path(dtype, head_width)
    }

    /// Host memory that the backend holds for itself: packing space, or pinned transfer buffers.
    pub fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes()
    }

    /// The bytes that this process holds on the card outside tealight's buffers, if NVML can tell.
    pub fn context_bytes(&self) -> Option<usize> {
        self.0.context_bytes()
    }

    /// Empty for the CPU.
    pub fn diagnostics(&self) -> Diagnostics {
        self.0.diagnostics()
    }

    /// The most bytes that buffers on a card could take now: free memory plus this process's pool,
    /// in use or idle. `None` on the CPU. Does not wait.
    pub fn obtainable_bytes(&self) -> Result<Option<usize>> {
        self.0.obtainable_bytes()
    }

    /// Makes the driver free idle memory whenever used and idle memory together exceed `bytes`.
    pub fn limit_cache(&self, bytes: Option<usize>) -> Result<()> {
        self.0.limit_cache(bytes)
    }

    /// Frees cuBLAS's workspace, and allocates another. A card starts with none, and some products
    /// are then slower. After a failure it has none.
    pub fn set_blas_workspace(&self, bytes: usize) -> Result<()> {
        self.0.set_blas_workspace(bytes)
    }

    /// Starts a [`Recording`].
    pub fn record(&self) -> Recording<'_> {
        self.0.begin_recording();
        Recording(self, PhantomData)
    }

    /// Waits for the device, then frees idle memory and the backend's own workspace.
    pub fn release(&self) -> Result<()> {
        self.0.release()
    }
}

macro_rules! checked_kernels {
    ($($module:ident::$name:ident($args:ident) $entry_points:tt;)*) => {
        impl Backend {$(
            #[doc = concat!("Runs [`", stringify!($args), "`].")]
            pub fn $name(&self, args: $args<'_>) -> Result<()> {
                args.check(self.check(stringify!($name), self.location()))?;
                let _tf32 = (self.1 == Float32::AsTf32).then(tf32::Allowed::begin);
                self.0.$name(args)
            }
        )*}
    };
}
kernel_table!(checked_kernels);

/// Collects this thread's products and recurrent steps on one device. Until the recording ends, it
/// keeps their buffers allocated, and any other use of a card by this thread is an error.
///
/// Where a pair of calls repeats, with the same sizes and addresses, a card cuts the repetitions
/// into powers of two, and replays a piece that it has seen before as one CUDA graph. The CPU runs
/// each call at once.
#[must_use = "a card runs nothing of a recording that is dropped"]
pub struct Recording<'a>(&'a Backend, PhantomData<*const ()>);

impl Recording<'_> {
    /// Queues the calls. With a `table`, which is scratch space of [`STEP_TABLE_LEN`] at an address
    /// that is a multiple of eight, recurrent steps count as the same if their relays are as large.
    pub fn run(self, table: Option<ViewMut<'_>>) -> Result<()> {
        let (check, view) =
            (self.0.check("record", self.0.location()), table.as_ref().map(ViewMut::view));
        check.optional("table", view, DType::U32, STEP_TABLE_LEN)?;
        check
            .that(view.is_none_or(|view| view.address().is_multiple_of(8)), "a misaligned table")?;
        self.0.0.run_recording(table)
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.0.drop_recording();
    }
}
