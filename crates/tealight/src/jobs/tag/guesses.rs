//! Each word's likeliest label.

use crate::data::WordWindow;
use crate::{ErrorKind, Result, Tensor};

/// The index and the value of the largest output, for each word that `windows` label. `outputs` is
/// `[tokens, labels]`. Ties go to the first, as in PyTorch.
pub(super) fn guesses(windows: &[WordWindow], outputs: &Tensor) -> Result<Vec<(usize, f32)>> {
    let (labels, values) = (outputs.shape()[1], outputs.to_vec()?);
    if values.iter().any(|value| !value.is_finite()) {
        return Err(ErrorKind::NotFinite.error(
            "the model's logits are NaN or infinite. Use --precision f32, or sound weights",
        ));
    }
    let (mut guesses, mut start) = (Vec::new(), 0);
    for window in windows {
        for piece in window.first_pieces() {
            let row = values[(start + piece) * labels..][..labels].iter().copied().enumerate();
            guesses.extend(row.reduce(|best, next| if next.1 > best.1 { next } else { best }));
        }
        start += window.ids().len();
    }
    Ok(guesses)
}
