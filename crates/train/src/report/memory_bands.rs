//! A device's memory at one moment, split into the bands of a stacked chart.

use tealight_core::MemoryKind;
use tealight_core::internal::Footprint;

use super::profile::MemorySample;

/// The bands from the bottom up. Long-lived kinds come first, so that their bands are flat.
pub(super) const KINDS: [MemoryKind; MemoryKind::ALL.len()] = [
    MemoryKind::Weights,
    MemoryKind::Optimizer,
    MemoryKind::Gradients,
    MemoryKind::Activations,
    MemoryKind::Scratch,
];

/// The bytes of each of the [`KINDS`], and then those that are kept for reuse.
#[derive(Clone, Copy)]
pub(crate) struct MemoryBands(pub [usize; KINDS.len() + 1]);

impl MemoryBands {
    fn new(bytes_of: impl Fn(MemoryKind) -> usize, idle_bytes: usize) -> Self {
        Self(std::array::from_fn(|band| KINDS.get(band).map_or(idle_bytes, |&kind| bytes_of(kind))))
    }

    pub fn band_names() -> Vec<String> {
        KINDS.iter().map(ToString::to_string).chain(["kept for reuse".into()]).collect()
    }

    /// The bytes in all bands under this one.
    pub fn below(&self, band: usize) -> usize {
        self.0[..band].iter().sum()
    }

    pub fn total(&self) -> usize {
        self.below(self.0.len())
    }
}

impl From<&Footprint> for MemoryBands {
    fn from(peak: &Footprint) -> Self {
        Self::new(|kind| peak.bytes_by_kind[kind as usize], peak.pooled_bytes - peak.needed_bytes)
    }
}

impl From<&MemorySample> for MemoryBands {
    fn from(sample: &MemorySample) -> Self {
        Self::new(|kind| sample.bytes_of(kind), sample.idle_bytes())
    }
}
