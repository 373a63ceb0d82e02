use tealight_core::{Device, MemoryLimit, Result};

/// Memory limits that last as long as this does.
#[derive(Default)]
pub(super) struct Limits {
    earlier: Vec<(Device, Option<usize>)>,
}

impl Limits {
    pub fn set(&mut self, device: Device, limit: MemoryLimit) -> Result<()> {
        if self.earlier.iter().all(|(limited, _)| *limited != device) {
            self.earlier.push((device, device.memory().limit_bytes));
        }
        device.limit_memory(Some(limit))
    }
}

impl Drop for Limits {
    fn drop(&mut self) {
        for (device, bytes) in self.earlier.drain(..) {
            // A device that fails here fails its next call too, which can report it.
            let _ = device.limit_memory(bytes.map(MemoryLimit::bytes));
        }
    }
}
