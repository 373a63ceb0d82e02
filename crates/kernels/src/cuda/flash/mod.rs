//! Flash attention: the kernels in `device/flash/`, and whether a card may use them.

mod check;
mod passes;
mod variant;

use std::env;
use std::sync::Arc;

use parking_lot::Mutex;

use self::variant::Variant;
use super::Gpu;
use super::module::TARGET;
use crate::{
    AttentionPath, DType, Error, FlashAttention, FlashAttentionBackward, Result, flash_covers,
};

/// The variants that one card has been asked for.
pub(super) struct Flash {
    /// Why none can be used.
    obstacle: Option<AttentionPath>,
    tried: Mutex<Vec<Trial>>,
}

struct Trial {
    kind: (DType, usize),
    /// `None` if it failed.
    variant: Option<Arc<Variant>>,
}

impl Flash {
    pub fn new(capability: (u32, u32)) -> Self {
        let is_turned_off =
            env::var_os("TEALIGHT_FLASH_ATTENTION").is_some_and(|value| value == "0");
        let obstacles = [
            (capability < (8, 0), AttentionPath::OldCard),
            (TARGET < 80, AttentionPath::OldBuild),
            (is_turned_off, AttentionPath::TurnedOff),
        ];
        let obstacle = obstacles.into_iter().find_map(|(holds, path)| holds.then_some(path));
        Self { obstacle, tried: Mutex::default() }
    }
}

pub(super) fn attention_path(gpu: &Gpu, dtype: DType, width: usize) -> Result<AttentionPath> {
    Ok(checked_variant(gpu, dtype, width)?.err().unwrap_or(AttentionPath::Flash))
}

/// Loads and checks the variant at its first use. Without one, gives the path to take in its place.
fn checked_variant(
    gpu: &Gpu,
    dtype: DType,
    width: usize,
) -> Result<std::result::Result<Arc<Variant>, AttentionPath>> {
    if !flash_covers(dtype, width) {
        return Ok(Err(AttentionPath::NotCovered));
    }
    if let Some(path) = gpu.flash.obstacle {
        return Ok(Err(path));
    }
    let mut tried = gpu.flash.tried.lock();
    let variant = match tried.iter().find(|trial| trial.kind == (dtype, width)) {
        Some(trial) => trial.variant.clone(),
        None => {
            let variant = try_variant(gpu, dtype, width)?.map(Arc::new);
            tried.push(Trial { kind: (dtype, width), variant: variant.clone() });
            variant
        }
    };
    Ok(variant.ok_or(AttentionPath::FailedCheck))
}

/// An error that may pass, such as a full card, decides nothing: the next use tries again.
fn try_variant(gpu: &Gpu, dtype: DType, width: usize) -> Result<Option<Variant>> {
    // This fails during a recording, which the check's calls must stay out of.
    gpu.queue.stream.bind()?;
    let problem = match Variant::load(gpu, dtype, width) {
        Ok(variant) => match check::difference(gpu, &variant)? {
            None => return Ok(Some(variant)),
            Some(difference) => difference,
        },
        Err(error @ Error::Driver { .. }) => error.to_string(),
        Err(error) => return Err(error),
    };
    tealight_sys::warn(format!(
        "flash attention in {dtype} with heads of {width} failed its check on cuda:{} ({}): \
         {problem}. Attention uses matrix products instead, which are slower. Please report this",
        gpu.card.ordinal, gpu.card.name
    ));
    Ok(None)
}

fn usable_variant(gpu: &Gpu, dtype: DType, width: usize) -> Result<Arc<Variant>> {
    checked_variant(gpu, dtype, width)?.map_err(|path| Error::Contract {
        kernel: "flash_attention",
        problem: format!("this card uses {path}"),
    })
}

pub(super) fn flash_attention(gpu: &Gpu, args: FlashAttention<'_>) -> Result<()> {
    let variant = usable_variant(gpu, args.inputs.dtype(), args.inputs.heads.width)?;
    passes::forward(gpu, &variant, args)
}

pub(super) fn flash_attention_backward(gpu: &Gpu, args: FlashAttentionBackward<'_>) -> Result<()> {
    let variant = usable_variant(gpu, args.inputs.dtype(), args.inputs.heads.width)?;
    passes::backward(gpu, &variant, args)
}
