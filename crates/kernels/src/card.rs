/// An NVIDIA card's properties, read without opening the card.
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
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The width of the bus to the card's own memory.
    pub memory_bus_bits: usize,
    /// All of the card's memory.
    pub total_bytes: usize,
    /// The memory that no process holds, where NVML is present.
    pub free_bytes: Option<usize>,
    /// The share of recent time in which a kernel ran, 0 to 100, where NVML is present.
    pub load_percent: Option<u32>,
}

/// What a bug report needs to know of an open card.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    /// The versions of the driver and the toolkit, and the capability that the build is for.
    pub versions: String,
    /// The kernels that this process has not launched there.
    pub unused_kernels: Vec<&'static str>,
}
