//! Limits that a training run sets on a device while it lasts. Runs may end in any order.

use super::Footprint;
use crate::{Device, Result};

/// Keeps a device's idle buffers within what a plan has predicted. Several add up.
pub struct PoolLimit(Device, Footprint);

impl PoolLimit {
    /// The limit applies until the result is dropped.
    pub fn new(device: Device, footprint: Footprint) -> Self {
        device.ledger().lock().change_expected(footprint, usize::wrapping_add);
        Self(device, footprint)
    }
}

impl Drop for PoolLimit {
    fn drop(&mut self) {
        self.0.ledger().lock().change_expected(self.1, usize::wrapping_sub);
    }
}

/// Limits all that is allocated on a device. The lowest of several limits applies.
pub struct RunLimit(Device, (usize, bool));

impl RunLimit {
    /// `is_stated` means that a user set the limit. Otherwise it is the free memory, and reports
    /// do not show it as a limit.
    pub fn new(device: Device, bytes: usize, is_stated: bool) -> Result<Self> {
        let limit = Self(device, (bytes, is_stated));
        device.change_limits(|ledger| ledger.run_limits.push(limit.1)).map(|()| limit)
    }
}

impl Drop for RunLimit {
    fn drop(&mut self) {
        // A device that fails here fails its next call too, which can report it.
        let _ = self.0.change_limits(|ledger| {
            if let Some(place) = ledger.run_limits.iter().position(|limit| *limit == self.1) {
                ledger.run_limits.swap_remove(place);
            }
        });
    }
}
