//! Copies between the host and a device that overlap with its kernels.

use crate::traits::{FinishDownload, FinishUpload};
use crate::{Backend, DType, Location, Result, View, ViewMut};

/// A copy that [`Backend::begin_upload`] or [`Backend::begin_download`] has started.
///
/// A transfer keeps its buffer on the card allocated. Elements that other work touches before the
/// transfer ends have unspecified values, unless both only read them. Dropping a transfer does not
/// wait, but orders the device's later work, frees included, after the copy.
#[must_use = "dropping a transfer makes the device's later work wait for it"]
pub struct Transfer {
    device: Location,
    pending: Pending,
}

enum Pending {
    Upload(FinishUpload),
    Download { dtype: DType, len: usize, finish: FinishDownload },
}

impl Backend {
    /// Starts a copy from the host, after the work queued so far and overlapping with later work.
    /// Does not wait, but `source` may be changed right after.
    ///
    /// A card's transfers in flight share 64 MiB of pinned memory, in blocks of 1 MiB. If that is
    /// full, this waits for the copies of finished transfers. If unfinished ones fill it, and always
    /// on the CPU, this is an ordinary [`upload`](Self::upload).
    pub fn begin_upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<Transfer> {
        let (device, dtype, len) = (self.location(), source.dtype(), source.len());
        self.check("begin_upload", Location::Cpu).exactly("source", source, out.view().len())?;
        self.check("begin_upload", device).typed("out", &out, dtype, len)?;
        Ok(Transfer { device, pending: Pending::Upload(self.0.begin_upload(source, out)?) })
    }

    /// Makes the device's later work wait for an upload. The host does not wait.
    pub fn finish_upload(&self, transfer: Transfer) -> Result<()> {
        let check = self.check("finish_upload", self.location());
        match transfer.pending {
            Pending::Upload(finish) if transfer.device == self.location() => finish(),
            _ => Err(check.violation("the transfer is not an upload to this device".into())),
        }
    }

    /// Starts a copy to the host, after the work queued so far and overlapping with later work.
    /// Does not wait.
    ///
    /// If a card has no pinned memory for it (see [`begin_upload`](Self::begin_upload)), finishing
    /// it is an ordinary [`download`](Self::download). On the CPU the transfer holds a copy of
    /// `source` until it ends.
    pub fn begin_download(&self, source: View<'_>) -> Result<Transfer> {
        let (device, dtype, len) = (self.location(), source.dtype(), source.len());
        self.check("begin_download", device).exactly("source", source, len)?;
        let finish = self.0.begin_download(source)?;
        Ok(Transfer { device, pending: Pending::Download { dtype, len, finish } })
    }

    /// Waits for a download, but not for work queued after it began, and writes it to `out`.
    pub fn finish_download(&self, transfer: Transfer, out: ViewMut<'_>) -> Result<()> {
        let check = self.check("finish_download", Location::Cpu);
        match transfer.pending {
            Pending::Download { dtype, len, finish } if transfer.device == self.location() => {
                check.typed("out", &out, dtype, len)?;
                finish(out)
            }
            _ => Err(check.violation("the transfer is not a download from this device".into())),
        }
    }
}
