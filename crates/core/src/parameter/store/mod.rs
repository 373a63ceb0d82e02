//! Memory one level down: from a GPU to the host, and from the host to disk.

mod buffer;
mod download;
mod prefetch;
mod spill;

pub(crate) use buffer::{Home, Store, runs_of, through_host};
pub(crate) use download::PendingDownload;
pub(crate) use prefetch::PrefetchGroup;
pub use prefetch::set_prefetch_order;
pub use spill::{set_spill_folder, spill_folder, spill_room_bytes};

use serde::{Deserialize, Serialize};

use crate::Device;

/// Where something rests between its uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// On the device that uses it.
    #[default]
    Device,
    /// In the host's memory, which for the CPU is the same.
    Host,
    /// In the spill file.
    Disk,
}

impl Tier {
    /// One level down from a device.
    pub fn below(device: Device) -> Self {
        if device.is_cpu() { Self::Disk } else { Self::Host }
    }

    pub(crate) fn home(self, device: Device) -> Home {
        match self {
            Self::Device => Home::Memory(device),
            Self::Host => Home::Memory(Device::cpu()),
            Self::Disk => Home::Disk,
        }
    }
}

/// Where a parameter rests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residence {
    /// The weights, and a whole gradient.
    pub weights: Tier,
    /// The optimizer's moments, which are never above the weights. The update runs beside them.
    pub moments: Tier,
}
