//! The device of dry runs. It stores and computes nothing, and adds up the cost of its calls.
//!
//! Its kernels pass the same checks as real ones, so a step that runs here also runs on the device.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::args::{KernelArgs, take_checked_bytes};
use crate::cpu::Cpu;
use crate::table::kernel_table;
use crate::traits::{FinishDownload, Kernels, Memory};
use crate::{Buffer, DType, Location, Result, View, ViewMut, Work};

thread_local!(static WORK: RefCell<BTreeMap<Location, Work>> = RefCell::default());

/// Returns the work of this thread's meta devices, and resets it to zero.
pub fn take_meta_work() -> BTreeMap<Location, Work> {
    WORK.take()
}

pub(crate) struct Meta(pub Location);

impl Meta {
    fn count(&self, work: Work) -> Result<()> {
        WORK.with_borrow_mut(|totals| {
            let total = totals.entry(self.0).or_default();
            total.flop += work.flop;
            total.half_flop += work.half_flop;
            total.bytes += work.bytes;
            total.bus_bytes += work.bus_bytes;
            total.calls += work.calls;
        });
        Ok(())
    }

    /// Copies between real host buffers, because ids decide the shapes in a dry run. Elements that
    /// are read from a meta buffer are zero.
    fn transfer(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        match (source.host_bytes(), out.host_bytes()) {
            (Some(source), Some(out)) => out.copy_from_slice(source),
            (None, Some(out)) => out.fill(0),
            (_, None) => {}
        }
        let bus_bytes = if self.0 == Location::Cpu { 0.0 } else { source.byte_len() as f64 };
        self.count(Work { bus_bytes, ..Work::moving(take_checked_bytes()) })
    }
}

impl Memory for Meta {
    fn location(&self) -> Location {
        self.0
    }

    fn is_meta(&self) -> bool {
        true
    }

    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Buffer::meta(self.0, dtype, len)
    }

    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        self.transfer(source, out)
    }

    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        copies.iter_mut().try_for_each(|(source, out)| self.transfer(*source, out.reborrow()))
    }

    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload> {
        let (meta, source) = (Self(self.0), View::meta(source.len(), source.dtype(), self.0));
        Ok(Box::new(move |out| meta.transfer(source, out)))
    }

    fn packed_len(&self, rows: usize, columns: usize) -> Option<usize> {
        Cpu.packed_len(rows, columns).filter(|_| self.0 == Location::Cpu)
    }
}

macro_rules! count_kernels {
    ($($module:ident::$name:ident($args:ident) $entry_points:tt;)*) => {
        impl Kernels for Meta {$(
            fn $name(&self, args: crate::args::$args<'_>) -> Result<()> {
                self.count(args.cost(self.0, take_checked_bytes()))
            }
        )*}
    };
}
kernel_table!(count_kernels);
