//! Losses, each a float32 **sum**: divide it once by the whole batch's number of targets, and
//! micro-batches cannot change the result. The softmax cross-entropy is [`Tensor::cross_entropy`].

use tealight_core::internal::expect_logits;
use tealight_core::{DType, Error, Result, Tensor};

/// The sum of `(prediction − target)²`. Its mean is the mean squared error.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::loss::squared_error;
/// let loss = squared_error(&Tensor::new([1.0, 5.0], [2, 1])?, &Tensor::new([2.0, 3.0], [2])?)?;
/// assert_eq!(loss.to_scalar()?, 1.0 + 4.0);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub fn squared_error(predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let targets = shaped_like("squared_error", predictions, targets)?;
    let errors = predictions.to_dtype(DType::F32)?.sub(&targets)?;
    errors.mul(&errors)?.sum_all()
}

/// The sum of the cross-entropies of `sigmoid(logits)` with targets from 0 to 1, each multiplied by
/// its weight if there are any. It takes logits because probabilities could overflow the loss.
pub fn binary_cross_entropy(
    logits: &Tensor,
    targets: &Tensor,
    weights: Option<&Tensor>,
) -> Result<Tensor> {
    const NAME: &str = "binary_cross_entropy";
    expect_logits(logits, NAME)?;
    let (targets, logits) = (shaped_like(NAME, logits, targets)?, logits.to_dtype(DType::F32)?);
    let losses = logits.softplus()?.sub(&logits.mul(&targets)?)?;
    match weights {
        Some(weights) => losses.mul(&shaped_like(NAME, &logits, weights)?)?.sum_all(),
        None => losses.sum_all(),
    }
}

/// Reshapes `targets` to the shape of `outputs`. Broadcasting `[n]` against `[n, 1]` would silently
/// compare every output with every target.
fn shaped_like(operation: &'static str, outputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let sizes =
        |tensor: &Tensor| Vec::from_iter(tensor.shape().iter().copied().filter(|&size| size != 1));
    if sizes(outputs) != sizes(targets) {
        let (outputs, targets) = (outputs.shape(), targets.shape());
        let problem = format!(
            "takes one target for each output, but was given outputs {outputs:?} and targets {targets:?}"
        );
        return Err(Error::shape(operation, problem));
    }
    targets.reshape(outputs.shape())?.to_device(outputs.device())
}
