//! The time that a step should take. Speeds are nominal and never measured, so that one command
//! always gives one plan.

use tealight_core::{
    Device, instruction_set,
    internal::{Cost, Work},
    threads,
};

const BUS_BYTES_PER_SECOND: f64 = 10e9;
const DISK_BYTES_PER_SECOND: f64 = 1.5e9;

pub(super) fn seconds_for(cost: &Cost) -> f64 {
    let on_devices = cost.work.iter().map(|(device, work)| seconds_on(*device, work));
    on_devices.sum::<f64>() + cost.disk_bytes as f64 / DISK_BYTES_PER_SECOND
}

fn seconds_on(device: Device, work: &Work) -> f64 {
    let (flop_per_second, half_flop_per_second, bytes_per_second, seconds_per_call) =
        if device.is_cpu() {
            let each_thread = match instruction_set() {
                "avx512" | "avx512-bf16" => 220e9,
                "portable" => 15e9,
                _ => 70e9,
            };
            let all_threads = each_thread * threads() as f64;
            (all_threads, all_threads, 15e9 * threads().min(4) as f64, 3e-6)
        } else {
            // Near an RTX 3060.
            (10e12, 25e12, 300e9, 8e-6)
        };
    work.flop / flop_per_second
        + work.half_flop / half_flop_per_second
        + work.bytes / bytes_per_second
        + work.bus_bytes / BUS_BYTES_PER_SECOND
        + work.calls * seconds_per_call
}
