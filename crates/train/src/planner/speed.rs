//! The time that a step should take. Speeds are nominal and never measured, so that one command
//! always gives one plan.

use tealight_core::internal::{Cost, Work};
use tealight_core::{Card, Device, Precision, instruction_set, threads};

const DISK_BYTES_PER_SECOND: f64 = 1.5e9;

struct DeviceSpeed {
    flop_per_second: f64,
    half_flop_per_second: f64,
    bytes_per_second: f64,
    bus_bytes_per_second: f64,
    seconds_per_call: f64,
}

impl DeviceSpeed {
    /// About four fifths of the published peaks of each generation's common cards.
    fn of_card(card: &Card, precision: Precision) -> Self {
        // GFLOP/s for each multiprocessor in 32 and in 16 bits, GB/s for each bit of the memory's
        // bus, and GB/s to the host.
        let (single, half, memory, bus) = match card.capability {
            (6, 0) => (150.0, 150.0, 0.15, 10.0),      // P100
            (..=6, _) => (330.0, 330.0, 1.1, 10.0),    // GTX 1080
            (7, 0..=2) => (160.0, 1100.0, 0.19, 10.0), // V100
            (7, _) => (170.0, 650.0, 1.3, 10.0),       // RTX 2080, T4
            (8, 0) => (150.0, 2300.0, 0.28, 20.0),     // A100
            (8, ..=8) => (360.0, 890.0, 1.5625, 10.0), // RTX 3060
            (8, _) => (500.0, 1200.0, 2.0, 20.0),      // RTX 4090, L40S
            (9, _) => (380.0, 4800.0, 0.52, 40.0),     // H100
            (10, _) => (410.0, 10_000.0, 0.8, 40.0),   // B200
            _ => (500.0, 1200.0, 2.8, 40.0),           // RTX 5090
        };
        // A driver that reports no count must not make a speed zero.
        let [processors, bits] =
            [card.multiprocessors, card.memory_bus_bits].map(|count| count.max(1) as f64);
        let single =
            if precision == Precision::Tf32 { f64::max(single, half / 2.0) } else { single };
        Self {
            flop_per_second: single * 1e9 * processors,
            half_flop_per_second: half * 1e9 * processors,
            bytes_per_second: memory * 1e9 * bits,
            bus_bytes_per_second: bus * 1e9,
            seconds_per_call: 8e-6,
        }
    }

    fn of(device: Device, precision: Precision) -> Self {
        if let Some(card) = device.card() {
            return Self::of_card(card, precision);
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
            bus_bytes_per_second: f64::INFINITY,
            seconds_per_call: 3e-6,
        }
    }

    fn seconds_for(&self, work: &Work) -> f64 {
        work.flop / self.flop_per_second
            + work.half_flop / self.half_flop_per_second
            + work.bytes / self.bytes_per_second
            + work.bus_bytes / self.bus_bytes_per_second
            + work.calls * self.seconds_per_call
    }
}

pub(super) fn seconds_for(cost: &Cost, precision: Precision) -> f64 {
    let on_devices = cost
        .work
        .iter()
        .map(|(device, work)| DeviceSpeed::of(*device, precision).seconds_for(work));
    on_devices.sum::<f64>() + cost.disk_bytes as f64 / DISK_BYTES_PER_SECOND
}

/// The time that a step would save if its float32 heads were mixed, on the trainer's device.
pub(super) fn mixing_gain_seconds(cost: &Cost, device: Device) -> f64 {
    let speed = DeviceSpeed::of(device, Precision::F32);
    cost.mixable_flop * (speed.flop_per_second.recip() - speed.half_flop_per_second.recip())
}
