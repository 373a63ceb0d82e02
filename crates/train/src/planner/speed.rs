//! The time that a step should take. Speeds are nominal and never measured, so that one command
//! always gives one plan.

use tealight_core::internal::{Cost, Work};
use tealight_core::{Device, instruction_set, threads};

const BUS_BYTES_PER_SECOND: f64 = 10e9;
const DISK_BYTES_PER_SECOND: f64 = 1.5e9;

struct DeviceSpeed {
    flop_per_second: f64,
    half_flop_per_second: f64,
    bytes_per_second: f64,
    seconds_per_call: f64,
}

impl DeviceSpeed {
    /// Near an RTX 3060.
    const CARD: Self = Self {
        flop_per_second: 10e12,
        half_flop_per_second: 25e12,
        bytes_per_second: 300e9,
        seconds_per_call: 8e-6,
    };

    fn of(device: Device) -> Self {
        if !device.is_cpu() {
            return Self::CARD;
        }
        let each_thread = match instruction_set() {
            "avx512" | "avx512-bf16" => 220e9,
            "portable" => 15e9,
            _ => 70e9,
        };
        let flop_per_second = each_thread * threads() as f64;
        let bytes_per_second = 15e9 * threads().min(4) as f64;
        Self {
            flop_per_second,
            half_flop_per_second: flop_per_second,
            bytes_per_second,
            seconds_per_call: 3e-6,
        }
    }

    fn seconds_for(&self, work: &Work) -> f64 {
        work.flop / self.flop_per_second
            + work.half_flop / self.half_flop_per_second
            + work.bytes / self.bytes_per_second
            + work.bus_bytes / BUS_BYTES_PER_SECOND
            + work.calls * self.seconds_per_call
    }
}

pub(super) fn seconds_for(cost: &Cost) -> f64 {
    let on_devices =
        cost.work.iter().map(|(device, work)| DeviceSpeed::of(*device).seconds_for(work));
    on_devices.sum::<f64>() + cost.disk_bytes as f64 / DISK_BYTES_PER_SECOND
}
