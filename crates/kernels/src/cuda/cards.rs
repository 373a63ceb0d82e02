//! Finding the cards without making a context on any of them.

use std::env;
use std::sync::LazyLock;

use cudarc::driver::DriverError;
use cudarc::driver::result::{self, device};
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use super::module::TARGET;
use super::status::{Status, describe};
use crate::{Card, Error, Result};

/// Loaded at run time, because containers and small boards often lack it.
static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

pub(crate) fn cards() -> Result<Vec<Card>> {
    let count = visible_count().map_err(|error| {
        let reason = why_none(error, env::var("CUDA_VISIBLE_DEVICES").ok(), installed_count());
        Error::Unavailable { reason }
    })?;
    (0..count).map(|ordinal| card(ordinal).named("asking the driver about a card")).collect()
}

pub(super) fn find(ordinal: usize) -> Result<Card> {
    let cards = cards()?;
    cards.get(ordinal).cloned().ok_or_else(|| {
        let entry = |card: &Card| format!("cuda:{} ({})", card.ordinal, card.name);
        let list = cards.iter().map(entry).collect::<Vec<_>>().join(", ");
        let mut reason = format!("there is no cuda:{ordinal}. Choose from {list}");
        if let Ok(visible) = env::var("CUDA_VISIBLE_DEVICES") {
            reason += &format!(". Cards are numbered from 0 within CUDA_VISIBLE_DEVICES={visible}");
        }
        Error::Unavailable { reason }
    })
}

/// The bytes that this process holds on a card. In a container NVML may not know the process's id.
pub(super) fn process_bytes(card: &Card) -> Option<usize> {
    let processes = nvml_device(&card.uuid)?.running_compute_processes().ok()?;
    match processes.iter().find(|process| process.pid == std::process::id())?.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some(bytes as usize),
        UsedGpuMemory::Unavailable => None,
    }
}

pub(super) fn versions() -> String {
    let driver = NVML.as_ref().and_then(|nvml| nvml.sys_driver_version().ok());
    let toolkit = format!("{}.{}", sys::CUDA_VERSION / 1000, sys::CUDA_VERSION % 1000 / 10);
    let (driver, major, minor) = (driver.as_deref().unwrap_or("unknown"), TARGET / 10, TARGET % 10);
    format!("driver {driver}, built with CUDA {toolkit} for capability {major}.{minor}")
}

/// CUDA numbers cards fastest first and NVML by bus, so only the UUID identifies a card in both.
fn nvml_device(uuid: &str) -> Option<nvml_wrapper::Device<'static>> {
    NVML.as_ref()?.device_by_uuid(uuid).ok()
}

/// The cards that the machine has, whether visible or not.
fn installed_count() -> Option<u32> {
    NVML.as_ref()?.device_count().ok()
}

/// The number of visible cards. Zero is an error.
fn visible_count() -> std::result::Result<i32, DriverError> {
    result::init()?;
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    // The libraries of a toolkit run on any driver of the same major version.
    if (version as u32) / 1000 < sys::CUDA_VERSION / 1000 {
        return Err(DriverError(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
    }
    match device::get_count()? {
        0 => Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)),
        count => Ok(count),
    }
}

fn why_none(error: DriverError, visible: Option<String>, installed: Option<u32>) -> String {
    use CUresult::*;
    match (error.0, visible) {
        (CUDA_ERROR_NO_DEVICE | CUDA_ERROR_INVALID_DEVICE, Some(visible))
            if installed != Some(0) =>
        {
            format!(
                "no NVIDIA card is visible with CUDA_VISIBLE_DEVICES={visible:?}. Unset it, or \
                 give it numbers or UUIDs that `nvidia-smi -L` lists, each once"
            )
        }
        (CUDA_ERROR_NO_DEVICE, _) => {
            "found no NVIDIA card. Check that `nvidia-smi` lists one, and that a container was \
             given access to it; or train on the CPU"
                .into()
        }
        (CUDA_ERROR_STUB_LIBRARY, _) => {
            "no NVIDIA driver is loaded, only the toolkit's stub of it. Install the driver, and \
             keep the toolkit's `stubs` folder out of LD_LIBRARY_PATH"
                .into()
        }
        (CUDA_ERROR_UNSUPPORTED_PTX_VERSION, _) => format!(
            "the NVIDIA driver is too old for CUDA {}, which built this program. Update the \
             driver, or build with the CUDA version that `nvidia-smi` shows",
            sys::CUDA_VERSION / 1000
        ),
        (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, _) => {
            "the NVIDIA driver's library and its kernel module are of different versions, as \
             after an update. Restart the machine"
                .into()
        }
        _ => format!(
            "the NVIDIA driver did not start: {}. Check that `nvidia-smi` works",
            describe(error)
        ),
    }
}

fn card(ordinal: i32) -> std::result::Result<Card, DriverError> {
    let handle = device::get(ordinal)?;
    // SAFETY: the handle came from the driver.
    let attribute = |name| unsafe { device::get_attribute(handle, name) }.map(|value| value as u32);
    let uuid = uuid_of(handle)?;
    let nvml_device = nvml_device(&uuid);
    let nvml_device = nvml_device.as_ref();
    Ok(Card {
        ordinal: ordinal as usize,
        nvml_index: nvml_device.and_then(|card| Some(card.index().ok()? as usize)),
        uuid,
        name: device::get_name(handle)?,
        capability: (
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        multiprocessors: attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            as usize,
        memory_bus_bits: attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
            as usize,
        // SAFETY: the handle came from the driver.
        total_bytes: unsafe { device::total_mem(handle) }?,
        free_bytes: nvml_device.and_then(|card| Some(card.memory_info().ok()?.free as usize)),
        load_percent: nvml_device.and_then(|card| Some(card.utilization_rates().ok()?.gpu)),
    })
}

fn uuid_of(handle: sys::CUdevice) -> std::result::Result<String, DriverError> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // cudarc's wrapper would call one version of this under CUDA 12 and another under CUDA 13.
    // SAFETY: the pointer is to a local, and the driver checks the handle.
    unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, handle) }.result()?;
    let hex = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(uuid.bytes)));
    let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    // For a card split by MIG, the driver gives the instance's UUID, which has its own prefix.
    let [whole, instance] = ["GPU", "MIG"].map(|prefix| format!("{prefix}-{id}"));
    Ok(if nvml_device(&whole).is_none() && nvml_device(&instance).is_some() {
        instance
    } else {
        whole
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_driver_error_names_its_remedy() {
        for (status, remedy) in [
            (CUresult::CUDA_ERROR_STUB_LIBRARY, "Install the driver"),
            (CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "Update the driver"),
            (CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "Restart the machine"),
            (CUresult::CUDA_ERROR_UNKNOWN, "`nvidia-smi` works"),
        ] {
            let reason = why_none(DriverError(status), Some("0".into()), None);
            assert!(reason.contains(remedy), "{reason}");
        }
    }
}
