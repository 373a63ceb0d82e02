//! Offloading: elements that are stored on the host or on disk, and copied to a device for use.

mod backed;
mod elements;
mod file;
mod host_slice;
mod lookahead;
mod prefetch;
mod spill;
mod transfer;

pub(crate) use backed::Backed;
pub(crate) use elements::{PIECE, Store, runs_of, through_host, transfer};
pub use file::{FileTensor, WeightFile};
pub(crate) use host_slice::HostSlice;
pub(super) use prefetch::PrefetchGroup;
pub use prefetch::{StreamedLayer, set_prefetch_order};
use serde::{Deserialize, Serialize};
pub use spill::{set_spill_folder, spill_folder, spill_room_bytes};
pub(crate) use transfer::PendingDownload;
pub(super) use transfer::{DeviceCopy, OVERLAPPED_ELEMENTS};

use crate::Device;

/// Where a tensor is stored between uses, relative to the device that uses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// On that device.
    #[default]
    Device,
    /// In the host's memory. For the CPU this is the same as `Device`.
    Host,
    /// In the spill file, or for a frozen weight in its own file.
    Disk,
}

impl Tier {
    /// The first tier that takes none of this device's memory.
    pub fn below(device: Device) -> Self {
        if device.is_cpu() { Self::Disk } else { Self::Host }
    }

    pub(crate) fn location(self, device: Device) -> StoreLocation {
        match self {
            Self::Device => StoreLocation::Memory(device),
            Self::Host => StoreLocation::Memory(Device::cpu()),
            Self::Disk => StoreLocation::Disk,
        }
    }
}

/// The tiers in which a parameter is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residence {
    /// The tier of the weights, and of a dense gradient.
    pub weights: Tier,
    /// The tier of the optimizer state, which is never above the weights. The update runs there.
    pub moments: Tier,
}

/// What a [`Tier`] means for a given device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreLocation {
    Memory(Device),
    Disk,
}

impl StoreLocation {
    pub fn device(self) -> Option<Device> {
        if let Self::Memory(device) = self { Some(device) } else { None }
    }
}
