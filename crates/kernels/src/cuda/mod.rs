//! The CUDA backend: cuBLAS for products, and the kernels in `device/` for the rest.
//!
//! All work on a card, candle's included, is ordered by one stream. Each call but attention's is
//! one launch. Arguments are passed by value, so a kernel allocates nothing, uploads nothing and
//! never waits. Only `copy_streams` and NCCL use other streams. `graphs` replays recurring calls as
//! one launch.

mod attention;
mod blas;
pub(crate) mod candle;
mod cards;
mod casts;
mod channel_norm;
mod codes;
mod convolution;
mod copy_streams;
mod elementwise;
mod epilogue;
pub(crate) mod event;
mod flash;
mod graphs;
mod launch;
mod layer_norm;
mod memory;
mod module;
mod nf4;
mod norm_sets;
mod order;
mod pinned;
mod planes;
mod pooling;
mod product;
mod recording;
mod recurrent;
mod reduce;
mod rotary;
mod row_threads;
mod rows;
mod softmax;
mod staging;
pub(crate) mod status;
pub(crate) mod stream;
mod strided;
mod time_loop;
mod update;

use std::sync::Arc;

use candle_core::{CudaDevice, Device};
use parking_lot::Mutex;

use self::blas::Blas;
pub(crate) use self::cards::cards;
use self::copy_streams::CopyStreams;
use self::flash::Flash;
use self::graphs::Graphs;
use self::memory::Pool;
use self::module::Functions;
use self::staging::Staging;
use self::status::{no_room_to_open, opening_failed};
use self::stream::Stream;
use crate::table::kernel_table;
use crate::traits::Kernels;
use crate::{Card, Error, Result};

/// An open card.
pub(crate) struct Gpu {
    card: Card,
    queue: Queue,
    functions: Functions,
    flash: Flash,
    graphs: Mutex<Graphs>,
    /// `None` on a card without stream-ordered allocation, where nothing idle is kept.
    pool: Option<Pool>,
    staging: Arc<Mutex<Staging>>,
    copy_streams: Arc<CopyStreams>,
    device: CudaDevice,
}

/// A stream, and the card's cuBLAS handle.
struct Queue {
    stream: Stream,
    blas: Arc<Blas>,
}

impl Queue {
    fn new_side(&self) -> Result<Self> {
        Ok(Self { stream: self.stream.new_side()?, blas: self.blas.clone() })
    }
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let card = cards::find(ordinal)?;
        module::check_target(&card)?;
        let opened = Self::new(card.clone()).and_then(|gpu| product::warm_up(&gpu).map(|()| gpu));
        opened.map_err(|error| match error {
            Error::OutOfMemory { .. } | Error::CardIsFull { .. } => no_room_to_open(&card),
            other => other,
        })
    }

    fn new(card: Card) -> Result<Self> {
        let failed = |error| opening_failed(&card, error);
        let device = Device::new_cuda_with_stream(card.ordinal).map_err(failed)?;
        let device = device.as_cuda_device()?.clone();
        // SAFETY: one stream orders every use of the buffers, and `CopyStreams` ties its copies to it.
        unsafe { device.disable_event_tracking() };
        let stream = Stream::of(&device);
        Ok(Self {
            functions: Functions::load(&device).map_err(failed)?,
            flash: Flash::new(card.capability),
            graphs: Mutex::new(Graphs::new()),
            pool: Pool::of(&device)?,
            staging: Arc::new(Mutex::new(Staging::new(stream.clone()))),
            copy_streams: CopyStreams::new(&stream)?,
            // Not candle's handle, which candle uses without the lock that the workspace needs.
            queue: Queue { blas: Arc::new(Blas::new(card.ordinal, &stream)?), stream },
            card,
            device,
        })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Waiting also binds the context for the fields' drops. Without a context, cuBLAS and
        // cuRAND would make one on card 0. A drop cannot report a failure.
        self.queue.blas.set_workspace(None);
        let _ = self.queue.stream.wait();
        let _ = self.pool.as_ref().map(|pool| pool.keep_at_most(0));
    }
}

macro_rules! cuda_kernels {
    ($($module:ident::$name:ident($args:ident) $entry_points:tt;)*) => {
        impl Kernels for Gpu {$(
            fn $name(&self, args: crate::args::$args<'_>) -> Result<()> {
                $module::$name(self, args)
            }
        )*}
    };
}
kernel_table!(cuda_kernels);
