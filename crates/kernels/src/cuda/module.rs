//! The compiled kernels, loaded once for each card.

use candle_core::CudaDevice;
use cudarc::driver::{CudaFunction, sys::CUfunction};

use crate::{Card, Error, Result};

/// The compute capability that the build compiled for, as `CUDA_COMPUTE_CAP` writes it.
pub(super) const TARGET: u32 = match u32::from_str_radix(env!("TEALIGHT_PTX_CAPABILITY"), 10) {
    Ok(target) => target,
    Err(_) => panic!("the build script writes a number"),
};

struct Module {
    name: &'static str,
    ptx: &'static str,
    kernels: &'static [&'static str],
}

macro_rules! modules {
    ($($module:literal: $($kernel:ident = $name:literal),*;)*) => {
        /// An entry point in `device/`.
        #[derive(Clone, Copy, PartialEq)]
        pub(super) enum Kernel {
            $($($kernel,)*)*
        }

        const MODULES: &[Module] = &[$(Module {
            name: concat!("tealight-", $module),
            ptx: include_str!(concat!(env!("OUT_DIR"), "/", $module, ".ptx")),
            kernels: &[$($name),*],
        }),*];
    };
}

modules! {
    "elementwise": Unary = "unary", UnaryBackward = "unary_backward";
    "strided": Combine = "combine";
    "reduce": Reduce = "reduce";
    "rows": GatherRows = "gather_rows", SumRows = "sum_rows", Dropout = "dropout";
    "recurrent": LstmStep = "lstm_step", LstmStepBackward = "lstm_step_backward",
        GruStep = "gru_step", GruStepBackward = "gru_step_backward";
    "softmax": SoftmaxTile = "softmax_tile", SoftmaxTotals = "softmax_totals",
        SoftmaxGradient = "softmax_gradient";
    "attention": MoveHeads = "move_heads", AttentionSoftmax = "attention_softmax";
    "layer_norm": LayerNorm = "layer_norm", LayerNormBackward = "layer_norm_backward",
        LayerNormWeightGradient = "layer_norm_weight_gradient";
    "update": SumSquares = "sum_squares", Update = "update", FactoredUpdate = "factored_update";
    "codes": Encode = "encode", Decode = "decode";
}

/// Each [`Kernel`], loaded.
pub(super) struct Functions(Vec<Function>);

struct Function {
    name: &'static str,
    handle: CudaFunction,
    parameter_bytes: Option<usize>,
}

impl Functions {
    /// A driver that loads lazily loads a kernel when it is looked up. Looking them all up now
    /// means that no launch needs memory later, when the card may be full.
    ///
    /// The modules go into candle's store for the sake of their drop, which binds the context. It
    /// comes before that of cuBLAS and cuRAND when a candle tensor is the last to hold the device.
    pub fn load(device: &CudaDevice) -> candle_core::Result<Self> {
        let mut functions = Vec::new();
        for module in MODULES {
            for &name in module.kernels {
                let function = device.get_or_load_custom_func(name, module.name, module.ptx)?;
                let (handle, parameter_bytes) =
                    (function.into_cuda_function(), parameter_bytes(module.ptx, name));
                functions.push(Function { name, handle, parameter_bytes });
            }
        }
        Ok(Self(functions))
    }

    /// A kernel's handle, if its struct has the size of `P`. The two are written by hand, and the
    /// driver copies as many bytes as the PTX says.
    pub fn taking<P>(&self, kernel: Kernel) -> Result<CUfunction> {
        let Function { name, handle, parameter_bytes } = &self.0[kernel as usize];
        if *parameter_bytes == Some(size_of::<P>()) {
            return Ok(handle.cu_function());
        }
        let wanted = parameter_bytes.map_or("no single struct".into(), |bytes| bytes.to_string());
        let given = size_of::<P>();
        let problem = format!("its parameters have {given} bytes in Rust, and {wanted} in the PTX");
        Err(Error::Contract { kernel: name, problem })
    }
}

/// The size in `.entry name(.param .align 8 .b8 name_param_0[96])`.
fn parameter_bytes(ptx: &str, kernel: &str) -> Option<usize> {
    let (parameters, _) = ptx.split_once(&format!(".entry {kernel}("))?.1.split_once(')')?;
    let (before, size) = parameters.trim_end().strip_suffix(']')?.split_once('[')?;
    size.parse().ok().filter(|_| !before.contains(','))
}

/// PTX runs on the cards of its target and on newer ones.
pub(super) fn check_target(card: &Card) -> Result<()> {
    let Card { ordinal, name, capability: (major, minor), .. } = card;
    let capability = 10 * major + minor;
    if capability >= TARGET {
        return Ok(());
    }
    let toolkit = if capability < 75 { " and CUDA 12 (see `scripts/with-cuda12`)" } else { "" };
    let reason = format!(
        "cuda:{ordinal} ({name}) has compute capability {major}.{minor}, but this program was \
         built for {}.{} and newer. Build it again with CUDA_COMPUTE_CAP={capability}{toolkit}",
        TARGET / 10,
        TARGET % 10,
    );
    Err(Error::Unavailable { reason })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_struct_of_another_size_is_not_launched() -> Result<()> {
        let gpu = super::super::Gpu::open(0)?;

        // Two sizes, a padded type and six pointers.
        gpu.functions.taking::<[u64; 9]>(Kernel::LstmStepBackward)?;
        let refusal = gpu.functions.taking::<[u64; 10]>(Kernel::LstmStepBackward).unwrap_err();

        assert!(refusal.to_string().contains("80 bytes in Rust, and 72 in the PTX"), "{refusal}");
        Ok(())
    }

    /// The driver may allocate local memory at a launch, and a table copied there would be slow.
    #[test]
    fn no_kernel_uses_local_memory() {
        for module in MODULES {
            assert!(!module.ptx.contains(".local"), "{}", module.name);
        }
    }

    /// The order of atomic additions varies from run to run, and with it the sum's last bits.
    #[test]
    fn the_only_atomic_is_the_count_of_finished_blocks() {
        let words = MODULES.iter().flat_map(|module| module.ptx.split_whitespace());
        let is_atomic = |word: &&str| word.starts_with("atom.") || word.starts_with("red.");
        let atomics: BTreeSet<_> = words.filter(is_atomic).collect();

        assert_eq!(atomics, ["atom.global.inc.u32"].into());
    }
}
