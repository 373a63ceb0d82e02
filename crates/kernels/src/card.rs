use crate::Result;

/// What is known of an NVIDIA card without opening it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Card {
    /// The number in `cuda:N`, which follows `CUDA_VISIBLE_DEVICES`.
    pub ordinal: usize,
    /// The number that `nvidia-smi` shows, where NVML is present.
    pub nvml_index: Option<usize>,
    /// The card's UUID, as `CUDA_VISIBLE_DEVICES` takes it.
    pub uuid: String,
    /// The model's name.
    pub name: String,
    /// The compute capability, major and minor.
    pub capability: (u32, u32),
    /// All of the card's memory.
    pub total_bytes: usize,
    /// The memory that no process holds, where NVML is present.
    pub free_bytes: Option<usize>,
    /// The share of recent time in which a kernel ran, 0 to 100, where NVML is present.
    pub load_percent: Option<u32>,
}

/// The visible cards, at least one, or why there are none. Makes no context on any of them.
pub fn cards() -> Result<Vec<Card>> {
    #[cfg(feature = "cuda")]
    return crate::cuda::cards();
    #[cfg(not(feature = "cuda"))]
    Err(built_without_cuda())
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn built_without_cuda() -> crate::Error {
    let reason = "this program was built without GPU support. Build it with `--features cuda`";
    crate::Error::Unavailable { reason: reason.into() }
}
