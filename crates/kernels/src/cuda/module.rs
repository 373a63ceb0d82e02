//! The compiled kernels, loaded once for each card.

use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::CudaDevice;
use cudarc::driver::CudaFunction;
use cudarc::driver::sys::CUfunction;

use crate::table::kernel_table;
use crate::{Card, Error, Result};

/// The compute capability that the build compiled for, as `CUDA_COMPUTE_CAP` writes it.
pub(super) const TARGET: u32 = match u32::from_str_radix(env!("TEALIGHT_PTX_CAPABILITY"), 10) {
    Ok(target) => target,
    Err(_) => panic!("the build script writes a number"),
};

/// An entry point's name, with the name and PTX of the module that holds it.
struct Source {
    name: &'static str,
    module: &'static str,
    ptx: &'static str,
}

macro_rules! entry_points {
    ($($module:ident::$name:ident($args:ident) [$($entry:ident),*];)*) => {
        /// A `KERNEL` function in `device/`.
        #[derive(Clone, Copy, PartialEq)]
        #[expect(non_camel_case_types, reason = "the variants have the functions' names")]
        pub(super) enum EntryPoint {
            $($($entry,)*)*
        }

        /// In the order of [`EntryPoint`].
        static SOURCES: &[Source] = &[$($(Source {
            name: stringify!($entry),
            module: concat!("tealight-", stringify!($module)),
            ptx: include_str!(concat!(env!("OUT_DIR"), "/", stringify!($module), ".ptx")),
        },)*)*];
    };
}
kernel_table!(entry_points);

/// Every [`EntryPoint`], loaded on one card.
pub(super) struct Functions(Vec<Function>);

struct Function {
    name: &'static str,
    handle: CudaFunction,
    parameter_bytes: Option<usize>,
    was_used: AtomicBool,
}

impl Functions {
    /// A driver with lazy loading loads a kernel when it is looked up. Looking all kernels up now
    /// means that no launch needs memory later, when the card may be full.
    ///
    /// The modules are kept in candle's store because dropping them binds the context. When a
    /// candle tensor is the last owner of the device, that happens before cuBLAS and cuRAND are
    /// dropped.
    pub fn load(device: &CudaDevice) -> candle_core::Result<Self> {
        let load = |&Source { name, module, ptx }| {
            let handle = device.get_or_load_custom_func(name, module, ptx)?.into_cuda_function();
            let parameter_bytes = parameter_bytes(ptx, name);
            Ok(Function { name, handle, parameter_bytes, was_used: false.into() })
        };
        SOURCES.iter().map(load).collect::<candle_core::Result<_>>().map(Self)
    }

    pub fn unused(&self) -> Vec<&'static str> {
        let unused = self.0.iter().filter(|function| !function.was_used.load(Ordering::Relaxed));
        unused.map(|function| function.name).collect()
    }

    /// An entry point's handle, if its struct has the size of `P`. The Rust and CUDA structs are
    /// written separately, and the driver copies as many bytes as the PTX says.
    pub fn checked_handle<P>(&self, kernel: EntryPoint) -> Result<CUfunction> {
        let Function { name, handle, parameter_bytes, was_used } = &self.0[kernel as usize];
        was_used.store(true, Ordering::Relaxed);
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
pub(super) fn parameter_bytes(ptx: &str, kernel: &str) -> Option<usize> {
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

        // Two sizes, a padded type and nine pointers.
        gpu.functions.checked_handle::<[u64; 12]>(EntryPoint::lstm_step_backward)?;
        let error =
            gpu.functions.checked_handle::<[u64; 13]>(EntryPoint::lstm_step_backward).unwrap_err();

        assert!(error.to_string().contains("104 bytes in Rust, and 96 in the PTX"), "{error}");
        Ok(())
    }

    /// The driver may allocate local memory at a launch, and a table copied there would be slow.
    #[test]
    fn no_kernel_uses_local_memory() {
        for source in SOURCES {
            assert!(!source.ptx.contains(".local"), "{}", source.module);
        }
    }

    /// The order of atomic additions varies from run to run, and with it the sum's last bits.
    #[test]
    fn the_only_atomic_is_the_count_of_finished_blocks() {
        let words = SOURCES.iter().flat_map(|source| source.ptx.split_whitespace());
        let is_atomic = |word: &&str| word.starts_with("atom.") || word.starts_with("red.");
        let atomics: BTreeSet<_> = words.filter(is_atomic).collect();

        assert_eq!(atomics, ["atom.global.inc.u32"].into());
    }
}
