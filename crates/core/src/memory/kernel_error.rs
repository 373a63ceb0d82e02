//! The kernels' errors. One for a full card says what the ledger holds, so that a trainer can plan again.

use tealight_kernels::{Error as Kernel, Location};

use crate::{Device, Error, ErrorKind, Holder, LayerName, MemoryKind, OutOfMemory};

#[doc(hidden)]
impl From<Kernel> for Error {
    fn from(error: Kernel) -> Self {
        let kind = match error {
            Kernel::Candle(error) => return error.into(),
            Kernel::CardIsFull { ordinal } => match full_card(ordinal) {
                Some(refusal) => return Self::OutOfMemory(Box::new(refusal)),
                None => ErrorKind::OutOfMemory,
            },
            Kernel::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            Kernel::Unavailable { .. } | Kernel::Driver { .. } => ErrorKind::Device,
            Kernel::Contract { .. } => ErrorKind::Bug,
            // A `forward` has kept a tensor from a dry run.
            _ => ErrorKind::Model,
        };
        kind.error(error)
    }
}

/// cuBLAS does not say how much it wanted, so the request is of no bytes.
fn full_card(ordinal: usize) -> Option<OutOfMemory> {
    let device =
        Device::known().into_iter().find(|own| own.location() == Location::Cuda(ordinal))?;
    let request = Holder { layer: LayerName::current(), kind: MemoryKind::Scratch, bytes: 0 };
    Some(OutOfMemory { device, request, usage: device.memory(), hit_limit: false })
}
