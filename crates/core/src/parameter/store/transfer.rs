//! Copies between the host and a card that overlap with the card's computation.

use std::ops::Range;

use tealight_kernels::Transfer;

use super::{Store, StoreLocation};
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::{Device, Result};

/// The largest whole parameter whose copies overlap, because they need pinned memory of its size.
pub(crate) const OVERLAPPED_ELEMENTS: usize = 4 << 20;

/// A copy of streamed weights on their device.
pub(crate) struct DeviceCopy {
    // Declared before `values`, so that the upload ends before its buffer is freed.
    upload: Option<Transfer>,
    values: Array,
    /// The rows that were copied, unless that is all of them.
    pub rows: Option<Range<usize>>,
}

impl DeviceCopy {
    pub fn begin(on_host: &Array, rows: Option<Range<usize>>, device: Device) -> Result<Self> {
        let (mut shape, mut source) = (on_host.shape().to_vec(), on_host.view());
        if let Some(rows) = &rows {
            (shape[0], source) = (rows.len(), on_host.rows(rows.clone()));
        }
        let mut values = Array::new(device, Scratch, on_host.dtype(), &shape)?;
        let upload = values.backend().begin_upload(source, values.view_mut())?;
        Ok(Self { upload: Some(upload), values, rows })
    }

    pub fn finished(values: Array) -> Self {
        Self { upload: None, values, rows: None }
    }

    /// The values. The device's later work waits for the upload; the host does not.
    pub fn finish(&mut self) -> Result<Array> {
        self.upload.take().map_or(Ok(()), |upload| self.values.backend().finish_upload(upload))?;
        Ok(self.values.clone())
    }
}

/// An array that is being copied from its device to a [`Store`].
pub(crate) struct PendingDownload {
    // Declared before `values`, so that the download ends before its buffer is freed.
    pub transfer: Option<Transfer>,
    pub values: Array,
}

impl PendingDownload {
    /// Starts a copy from a card to the host. Any other copy is left to [`finish`](Self::finish).
    pub fn begin(values: Array, to: StoreLocation) -> Result<Self> {
        let overlaps = !values.device().is_cpu() && to == StoreLocation::Memory(Device::cpu());
        let transfer = overlaps.then(|| values.backend().begin_download(values.view()));
        Ok(Self { transfer: transfer.transpose()?, values })
    }

    /// Writes the elements from `start` on, to a store at the location that `begin` was given.
    /// Does not wait for work that was queued after `begin`.
    pub fn finish(mut self, store: &mut Store, start: usize) -> Result<()> {
        let values = &self.values;
        match (self.transfer.take(), store) {
            (Some(transfer), Store::Memory(on_host)) => {
                let out = on_host.view_mut().slice(start..start + values.len());
                Ok(values.backend().finish_download(transfer, out)?)
            }
            (_, store) => store.write(start, values.view(), values.device()),
        }
    }
}
