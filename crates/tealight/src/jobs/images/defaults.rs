//! How long and how fast an image model trains, unless its user says otherwise.

use crate::models::ImageClassifier;
use crate::{Module, Result};

/// How many times faster than the other weights the head learns. It starts from nothing, and until
/// it fits, its errors pull the pretrained features apart.
pub(super) const HEAD_RATE_FACTOR: f64 = 10.0;

/// Enough epochs to see about 10,000 pictures, from 3 to 30.
pub(super) fn epochs(pictures: usize) -> usize {
    10_000usize.div_ceil(pictures.max(1)).clamp(3, 30)
}

/// A small set gets more steps from smaller batches. Batch norm is noisy below 16.
pub(super) fn batch_size(pictures: usize) -> usize {
    if pictures < 2_000 { 16 } else { 32 }
}

/// For all weights but the head's.
///
/// Batch norm cancels the size of a convolution's weights, while AdamW's step ignores it, so what
/// counts is their ratio. The weights of timm's ResNets are ten times the size of torchvision's,
/// and a three-hundredth of either size changes the features without losing them.
pub(super) fn learning_rate(model: &ImageClassifier) -> Result<f64> {
    let mut convolutions = model.parameters();
    convolutions.retain(|own| model.has_batch_norm() && matches!(own.shape(), [_, _, 3, 3]));
    let rate = match convolutions.get(convolutions.len() / 2) {
        Some(middle) => {
            let weights = middle.tensor().detach()?.to_vec()?;
            let squares: f64 = weights.iter().map(|&weight| f64::from(weight).powi(2)).sum();
            ((squares / weights.len() as f64).sqrt() / 300.0).clamp(1e-4, 1e-3)
        }
        // ViT base gets its usual 1e-4, and a narrower model more.
        None => (1e-4 * 768.0 / model.width() as f64).min(5e-4),
    };
    Ok((rate * 1e5).round() / 1e5)
}
