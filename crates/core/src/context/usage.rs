//! Reports of memory use, and the out-of-memory error.

use std::fmt;

use crate::{Device, LayerName};
use tealight_sys::Bytes;

/// What a piece of memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Parameters.
    Weights,
    /// The parameters' gradients.
    Gradients,
    /// The optimizer's state, such as Adam's moments.
    Optimizer,
    /// Tensors, and what the tape keeps for the backward pass.
    Activations,
    /// Whatever lives only while an op or the backward pass runs.
    Scratch,
}

impl MemoryKind {
    /// Every kind, in the order of their declaration.
    pub const ALL: [Self; 5] =
        [Self::Weights, Self::Gradients, Self::Optimizer, Self::Activations, Self::Scratch];

    /// Whether the memory outlives a step. Freeing such memory means that a model is being dropped.
    pub(crate) fn is_persistent(self) -> bool {
        matches!(self, Self::Weights | Self::Optimizer)
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Weights => "weights",
            Self::Gradients => "gradients",
            Self::Optimizer => "optimizer state",
            Self::Activations => "activations",
            Self::Scratch => "scratch",
        })
    }
}

/// The bytes that one layer holds for one purpose.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The layer that allocated the memory.
    pub layer: LayerName,
    /// What the memory is for.
    pub kind: MemoryKind,
    /// The size.
    pub bytes: usize,
}

/// A snapshot of one device's memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Bytes in use.
    pub used_bytes: usize,
    /// Bytes cached for reuse. On a GPU these are only the buffers of CUDA graphs, because the
    /// driver caches the rest.
    pub idle_bytes: usize,
    /// The peak of used plus idle bytes, since the start or [`Device::reset_peak`].
    pub peak_bytes: usize,
    /// cuBLAS's workspace on a GPU. It counts against a limit, beside the used and the idle bytes.
    pub workspace_bytes: usize,
    /// The limit, if one is set.
    pub limit_bytes: Option<usize>,
    /// The used bytes by layer and purpose, largest first.
    pub holders: Vec<Holder>,
}

impl MemoryUsage {
    /// The bytes in use for one purpose.
    pub fn bytes_of(&self, kind: MemoryKind) -> usize {
        self.holders.iter().filter(|holder| holder.kind == kind).map(|holder| holder.bytes).sum()
    }
}

/// A request for memory that could not be met. The process stays usable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The device that is full.
    pub device: Device,
    /// The allocation that failed.
    pub request: Holder,
    /// The device's memory at that moment.
    pub usage: MemoryUsage,
    /// Whether a limit was reached. Otherwise the device itself was full.
    pub hit_limit: bool,
}

impl OutOfMemory {
    const LISTED_HOLDERS: usize = 5;

    /// The remedies, starting with the one that frees most memory.
    fn remedies(&self) -> Vec<String> {
        use MemoryKind::*;
        let holders = || self.usage.holders.iter().chain([&self.request]);
        let is_fixed = |holder: &&Holder| matches!(holder.kind, Weights | Gradients | Optimizer);
        let fixed_bytes: usize = holders().filter(is_fixed).map(|holder| holder.bytes).sum();
        let mut remedies =
            vec!["a smaller micro-batch (`--micro-batch N`), which gives the same result".into()];
        if let Some(largest) = holders().filter(is_fixed).max_by_key(|holder| holder.bytes) {
            let remedy = match self.device.is_cpu() {
                true => format!("making {} smaller", largest.layer),
                false => format!("pinning {} to the CPU with `.on(Device::cpu())`", largest.layer),
            };
            let is_mostly_fixed =
                fixed_bytes > self.usage.used_bytes.saturating_add(self.request.bytes) / 2;
            remedies.insert(usize::from(!is_mostly_fixed), remedy);
        }
        remedies.push("`.recomputed()` on the layers with most activations".into());
        if self.hit_limit {
            remedies.push("a higher limit".into());
        } else if !self.device.is_cpu() {
            remedies.push("a card with more free memory (`--device auto`)".into());
        }
        remedies
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, request: Holder { layer, kind, bytes }, usage, .. } = self;
        let (asked, used) = (Bytes(*bytes), Bytes(usage.used_bytes));
        write!(formatter, "{device} is out of memory: {layer} ")?;
        match bytes {
            0 => write!(formatter, "needs memory for cuBLAS, "),
            _ => write!(formatter, "asked for {asked} of {kind}, "),
        }?;
        match usage.limit_bytes.filter(|_| self.hit_limit).map(Bytes) {
            Some(limit) => writeln!(formatter, "with {used} of the {limit} limit in use."),
            None => writeln!(formatter, "and the device has no room; tealight holds {used} there."),
        }?;
        let wanted = usage.used_bytes.saturating_add(*bytes);
        if self.hit_limit
            && usage.limit_bytes.is_some_and(|limit| wanted <= limit)
            && !device.is_cpu()
        {
            let workspace = Bytes(usage.workspace_bytes);
            writeln!(
                formatter,
                "The limit counts in the driver's steps of 32 MiB, and covers {workspace} for cuBLAS."
            )?;
        }
        if !usage.holders.is_empty() {
            writeln!(formatter, "Largest holders:")?;
        }
        for Holder { layer, kind, bytes } in usage.holders.iter().take(Self::LISTED_HOLDERS) {
            writeln!(formatter, "  {:>10}  {kind} of {layer}", Bytes(*bytes))?;
        }
        write!(formatter, "What would help: {}", self.remedies().join("; "))
    }
}
