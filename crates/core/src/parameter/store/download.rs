//! An array on its way from a card to the host, beside the card's arithmetic.

use tealight_kernels::Transfer;

use super::{Home, Store};
use crate::{Device, Result, memory::array::Array};

pub(crate) struct PendingDownload {
    transfer: Option<Transfer>,
    values: Array,
}

impl PendingDownload {
    /// On any other way than from a card to the host, the whole copy is left to the arrival.
    pub fn begin(values: Array, home: Home) -> Result<Self> {
        let goes_by_bus = !values.device().is_cpu() && home == Home::Memory(Device::cpu());
        let transfer = goes_by_bus.then(|| values.backend().begin_download(values.view()));
        Ok(Self { transfer: transfer.transpose()?, values })
    }

    /// Whether the copy is under way.
    pub fn has_left(&self) -> bool {
        self.transfer.is_some()
    }

    /// Writes the elements from `start` on, to a store at the home that they left for. It waits for
    /// no work that was queued after the departure.
    pub fn arrive(mut self, store: &mut Store, start: usize) -> Result<()> {
        let values = &self.values;
        match (self.transfer.take(), store) {
            (Some(transfer), Store::Memory(resting)) => {
                let out = resting.view_mut().slice(start..start + values.len());
                Ok(values.backend().finish_download(transfer, out)?)
            }
            (_, store) => store.write(start, values.view(), values.device()),
        }
    }
}
