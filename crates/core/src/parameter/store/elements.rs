//! A flat run of elements, in a device's memory or on disk, that is read and written in parts.

use std::mem::replace;
use std::ops::Range;

use tealight_kernels::{Strided, StridedCopy, View, ViewMut};

use super::spill::Extent;
use super::{HostSlice, StoreLocation};
use crate::MemoryKind::{self, Scratch};
use crate::memory::array::{Array, chunk_ranges, element_count};
use crate::{DType, Device, Result};

/// Elements are initialized, loaded and saved this many at a time, so that no second copy of a
/// weight exists. Initial values depend on this number.
pub(crate) const PIECE: usize = 1 << 20;

pub(crate) enum Store {
    Memory(Array),
    Disk(Extent),
}

impl Store {
    /// A store of unspecified values.
    pub fn new(at: StoreLocation, kind: MemoryKind, dtype: DType, shape: &[usize]) -> Result<Self> {
        match at {
            StoreLocation::Memory(device) => {
                Array::new(device, kind, dtype, shape).map(Self::Memory)
            }
            StoreLocation::Disk => Extent::new(dtype, element_count(shape)).map(Self::Disk),
        }
    }

    pub fn zeros(at: StoreLocation, kind: MemoryKind, shape: &[usize]) -> Result<Self> {
        let mut store = Self::new(at, kind, DType::F32, shape)?;
        let zero = |_, piece: &mut [f32]| {
            piece.fill(0.0);
            Ok(())
        };
        store.write_pieces(zero).map(|()| store)
    }

    /// A copy of an array.
    pub fn of(array: &Array, at: StoreLocation, kind: MemoryKind) -> Result<Self> {
        let mut store = Self::new(at, kind, array.dtype(), array.shape())?;
        store.write(0, array.view(), array.device()).map(|()| store)
    }

    pub fn location(&self) -> StoreLocation {
        match self {
            Self::Memory(array) => StoreLocation::Memory(array.device()),
            Self::Disk(_) => StoreLocation::Disk,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Memory(array) => array.len(),
            Self::Disk(extent) => extent.len,
        }
    }

    fn dtype(&self) -> DType {
        match self {
            Self::Memory(array) => array.dtype(),
            Self::Disk(extent) => extent.dtype,
        }
    }

    /// The array, if the elements are in this device's memory.
    pub fn on(&self, device: Device) -> Option<&Array> {
        match self {
            Self::Memory(array) if array.device() == device => Some(array),
            _ => None,
        }
    }

    /// The elements, if they are in any device's memory. They must be writable.
    pub fn view_mut(&mut self) -> Option<ViewMut<'_>> {
        if let Self::Memory(array) = self { Some(array.view_mut()) } else { None }
    }

    /// The elements from `start` on, as an array on `device`: a view if they are there already.
    pub fn fetch(
        &self,
        start: usize,
        shape: &[usize],
        device: Device,
        kind: MemoryKind,
    ) -> Result<Array> {
        if let Some(array) = self.on(device) {
            return Ok(array.window(start, shape));
        }
        let mut array = Array::new(device, kind, self.dtype(), shape)?;
        self.read(start, array.view_mut(), device).map(|()| array)
    }

    /// Starts bringing some elements to the host.
    pub fn begin_read(&self, elements: Range<usize>) -> Result<HostSlice> {
        let (shape, host) = ([elements.len()], Device::cpu());
        let Self::Disk(extent) = self else {
            return self.fetch(elements.start, &shape, host, Scratch).map(HostSlice::Ready);
        };
        let (out, read) =
            (Array::new(host, Scratch, extent.dtype, &shape)?, extent.reader(elements.start));
        HostSlice::read(vec![out], move |buffers| read(buffers[0].view_mut()))
    }

    /// Copies the elements from `start` on into `out`, which is on the device `to`.
    pub fn read(&self, start: usize, mut out: ViewMut<'_>, to: Device) -> Result<()> {
        let len = out.view().len();
        match self {
            Self::Memory(array) => {
                transfer(array.view().slice(start..start + len), array.device(), out, to)
            }
            Self::Disk(extent) if to.is_cpu() => extent.read(start, out),
            Self::Disk(extent) => through_host(extent.dtype, len, |range, mut piece| {
                extent.read(start + range.start, piece.reborrow())?;
                transfer(piece.view(), Device::cpu(), out.reborrow().slice(range), to)
            }),
        }
    }

    /// Copies `source`, which is on the device `from`, to `start`. An array must be writable.
    pub fn write(&mut self, start: usize, source: View<'_>, from: Device) -> Result<()> {
        match self {
            Self::Memory(array) => {
                let to = array.device();
                transfer(source, from, array.view_mut().slice(start..start + source.len()), to)
            }
            Self::Disk(extent) if from.is_cpu() => extent.write(start, source),
            Self::Disk(extent) => through_host(source.dtype(), source.len(), |range, mut piece| {
                transfer(source.slice(range.clone()), from, piece.reborrow(), Device::cpu())?;
                extent.write(start + range.start, piece.view())
            }),
        }
    }

    /// Fills `out` with these runs of elements, one after another.
    pub fn read_runs(&self, runs: &[Range<usize>], mut out: ViewMut<'_>, to: Device) -> Result<()> {
        packed(runs).try_for_each(|(start, part)| self.read(start, out.reborrow().slice(part), to))
    }

    /// The reverse of [`read_runs`](Self::read_runs).
    pub fn write_runs(
        &mut self,
        runs: &[Range<usize>],
        source: View<'_>,
        from: Device,
    ) -> Result<()> {
        packed(runs).try_for_each(|(start, part)| self.write(start, source.slice(part), from))
    }

    /// The rows that `ids` name, `[ids, width]`, on the host.
    pub fn gather(&self, ids: &[u32], width: usize) -> Result<Array> {
        if let Some(array) = self.on(Device::cpu()) {
            let table = array.window(0, &[self.len() / width, width]);
            return table.gather(Scratch, self.dtype(), ids);
        }
        let mut rows = Array::new(Device::cpu(), Scratch, self.dtype(), &[ids.len(), width])?;
        self.read_runs(&runs_of(ids, width), rows.view_mut(), Device::cpu()).map(|()| rows)
    }

    /// Passes each [`PIECE`] to `read`, on the host, with the index of its first element.
    pub fn read_pieces(&self, mut read: impl FnMut(usize, View<'_>) -> Result<()>) -> Result<()> {
        if let Some(array) = self.on(Device::cpu()) {
            return chunk_ranges(array.len(), PIECE)
                .try_for_each(|range| read(range.start, array.view().slice(range)));
        }
        through_host(self.dtype(), self.len(), |range, mut piece| {
            self.read(range.start, piece.reborrow(), Device::cpu())?;
            read(range.start, piece.view())
        })
    }

    /// Has `write` fill each [`PIECE`] of floats, on the host. A dry run never calls `write`.
    pub fn write_pieces(
        &mut self,
        mut write: impl FnMut(usize, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let mut fill = |start, piece: ViewMut<'_>| {
            piece.on_host().map_or(Ok(()), |floats| write(start, floats))
        };
        if let Self::Memory(array) = self
            && array.device().is_cpu()
        {
            return chunk_ranges(array.len(), PIECE)
                .try_for_each(|range| fill(range.start, array.view_mut().slice(range)));
        }
        through_host(DType::F32, self.len(), |range, mut piece| {
            fill(range.start, piece.reborrow())?;
            self.write(range.start, piece.view(), Device::cpu())
        })
    }
}

/// Each run's first index, with its range when all runs are laid end to end.
fn packed(runs: &[Range<usize>]) -> impl Iterator<Item = (usize, Range<usize>)> {
    runs.iter().scan(0, |end, run| Some((run.start, replace(end, *end + run.len())..*end)))
}

/// The elements of the rows that `ids` name, with adjacent rows joined into one run.
pub(crate) fn runs_of(ids: &[u32], width: usize) -> Vec<Range<usize>> {
    let run = |ids: &[u32]| ids[0] as usize * width..(ids[0] as usize + ids.len()) * width;
    ids.chunk_by(|&id, &next| id + 1 == next).map(run).collect()
}

/// Cuts `len` elements into pieces, and passes each range to `each` with a host buffer of its length.
pub(crate) fn through_host(
    dtype: DType,
    len: usize,
    mut each: impl FnMut(Range<usize>, ViewMut<'_>) -> Result<()>,
) -> Result<()> {
    let mut piece = Array::new(Device::cpu(), Scratch, dtype, &[len.min(PIECE)])?;
    chunk_ranges(len, PIECE)
        .try_for_each(|range| each(range.clone(), piece.view_mut().slice(0..range.len())))
}

/// Copies between any two devices.
pub(crate) fn transfer(
    source: View<'_>,
    from: Device,
    mut out: ViewMut<'_>,
    to: Device,
) -> Result<()> {
    if from.is_cpu() {
        Ok(to.backend()?.upload(source, out)?)
    } else if to.is_cpu() {
        Ok(from.backend()?.download(&mut [(source, out)])?)
    } else if from == to {
        let (shape, source) = (&[source.len()], Strided { data: source, strides: &[1] });
        let copy = StridedCopy { shape, source, out, out_strides: &[1], accumulate: false };
        Ok(to.backend()?.copy(copy)?)
    } else {
        through_host(source.dtype(), source.len(), |range, mut piece| {
            transfer(source.slice(range.clone()), from, piece.reborrow(), Device::cpu())?;
            transfer(piece.view(), Device::cpu(), out.reborrow().slice(range), to)
        })
    }
}
