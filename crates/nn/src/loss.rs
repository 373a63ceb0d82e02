//! Losses, each a float32 **sum**: divide it once by the whole batch's number of targets, and
//! micro-batches cannot change the result. The softmax cross-entropy is [`Tensor::cross_entropy`].

use std::collections::{BTreeSet, HashMap};

use tealight_core::internal::{LeftOut, cross_entropy_without, expect_logits};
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
    let errors = errors("squared_error", predictions, targets)?;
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

/// InfoNCE: the sum of the cross-entropies with which each row of `queries`, `[count, width]`, picks
/// the same row of `keys` from all of them. The logits are the cosines over `temperature`, and are
/// only ever built in tiles. Further rows of `keys` are negatives for every query.
///
/// It mixes the examples of a batch, so a trainer splits only what comes before it.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::loss::in_batch_contrastive;
/// let vectors = Tensor::new([3.0, 0.0, 0.0, 5.0], [2, 2])?;
/// let loss = in_batch_contrastive(&vectors, &vectors, 1.0)?.to_scalar()?;
/// assert!((loss - 2.0 * (1.0 + (-1.0f32).exp()).ln()).abs() < 1e-6);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub fn in_batch_contrastive(queries: &Tensor, keys: &Tensor, temperature: f32) -> Result<Tensor> {
    let (logits, own_keys) = cosine_logits(queries, keys, temperature)?;
    logits.cross_entropy(&own_keys)
}

/// [`in_batch_contrastive`] for batches that may hold the same thing twice. Each query and each key
/// has an id, such as the hash of its text. A key is no negative of a query if it has that query's
/// id, or the id of a key that belongs to a query with that id.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::loss::in_batch_contrastive_by_id;
/// let vectors = Tensor::new([3.0, 0.0, 0.0, 5.0], [2, 2])?;
/// let loss = in_batch_contrastive_by_id(&vectors, &vectors, 1.0, [&[1, 2], &[7, 7]])?;
/// assert_eq!(loss.to_scalar()?, 0.0);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub fn in_batch_contrastive_by_id(
    queries: &Tensor,
    keys: &Tensor,
    temperature: f32,
    [query_ids, key_ids]: [&[u64]; 2],
) -> Result<Tensor> {
    let (logits, own_keys) = cosine_logits(queries, keys, temperature)?;
    let counts = [query_ids.len(), key_ids.len()];
    if logits.shape() != counts {
        let rows = logits.shape();
        let problem = format!("takes {rows:?} ids of queries and keys, but was given {counts:?}");
        return Err(Error::shape("in_batch_contrastive_by_id", problem));
    }
    let mut places = HashMap::<u64, Vec<usize>>::new();
    key_ids.iter().enumerate().for_each(|(place, &id)| places.entry(id).or_default().push(place));
    let mut matches = HashMap::<u64, BTreeSet<u64>>::new();
    for (&query, &key) in query_ids.iter().zip(key_ids) {
        matches.entry(query).or_default().extend([query, key]);
    }
    let query_ids = query_ids.to_vec();
    let left_out = LeftOut::new(move |row, leave_out| {
        let equal = matches[&query_ids[row]].iter().filter_map(|id| places.get(id)).flatten();
        equal.filter(|&&place| place != row).for_each(|&place| leave_out(place));
    });
    cross_entropy_without(&logits, &own_keys, left_out)
}

/// The lazy logits of each query with each key, and the labels.
fn cosine_logits(queries: &Tensor, keys: &Tensor, temperature: f32) -> Result<(Tensor, Tensor)> {
    let count = match (queries.shape(), keys.shape()) {
        (&[count @ (1..), width @ (1..)], &[more, same]) if more >= count && same == width => count,
        (queries, keys) => {
            let problem = format!(
                "takes queries [count, width] and at least as many keys of that width, with no \
                 size of 0, but was given {queries:?} and {keys:?}"
            );
            return Err(Error::shape("in_batch_contrastive", problem));
        }
    };
    if !(temperature.is_normal() && temperature > 0.0) {
        return Err(Error::setting("the temperature", temperature, "a number above 0"));
    }
    let directions = |rows: &Tensor| rows.to_dtype(DType::F32)?.normalize(1);
    let (queries, keys) = (directions(queries)?.scale(temperature.recip())?, directions(keys)?);
    let own_keys = Tensor::ids(Vec::from_iter(0..count as u32), [count])?;
    Ok((queries.logits(&keys, None)?, own_keys))
}

/// The sum of `|prediction − target|`. Its mean is the mean absolute error.
pub fn l1(predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    errors("l1", predictions, targets)?.abs()?.sum_all()
}

/// The sum of `error² / 2` for errors up to `delta`, and of `delta · (|error| − delta / 2)` for
/// larger ones. PyTorch's default `delta` is 1.
pub fn huber(predictions: &Tensor, targets: &Tensor, delta: f32) -> Result<Tensor> {
    if delta.is_nan() || delta <= 0.0 {
        return Err(Error::setting("the `delta` of the Huber loss", delta, "above 0"));
    }
    let errors = errors("huber", predictions, targets)?;
    // The clamped error is the slope on both pieces, so it needs no gradient of its own.
    let slopes = errors.detach()?.clamp(-delta, delta)?;
    (&slopes * (errors - &slopes * 0.5))?.sum_all()
}

/// The Kullback-Leibler divergence: the sum of `target · (ln target − log_probability)`. As in
/// PyTorch, the first argument holds logarithms, such as from [`Tensor::log_softmax`], and the
/// second holds probabilities, which may be zero.
pub fn kl_div(log_probabilities: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let targets = shaped_like("kl_div", log_probabilities, targets)?.to_dtype(DType::F32)?;
    let logarithms = targets.masked_fill(&targets.eq(0.0)?, 1.0)?.log()?;
    (&targets * (logarithms - log_probabilities))?.sum_all()
}

/// For pairs of vectors `[.., width]` with signs `[..]`: the sum of `1 − cosine` where the sign is 1,
/// and of `max(cosine − margin, 0)` where it is −1. Other pairs add nothing. PyTorch's default
/// `margin` is 0.
pub fn cosine_embedding(
    first: &Tensor,
    second: &Tensor,
    signs: &Tensor,
    margin: f32,
) -> Result<Tensor> {
    const NAME: &str = "cosine_embedding";
    /// PyTorch's, which is added to each squared length.
    const EPSILON: f32 = 1e-12;
    let second = shaped_like(NAME, first, second)?.to_dtype(DType::F32)?;
    let first = first.to_dtype(DType::F32)?;
    let last = first.shape().len().checked_sub(1);
    let last = last.ok_or_else(|| Error::shape(NAME, "takes vectors, but was given []"))?;
    let inverse_length = |own: &Tensor| (own.square()?.sum(last)? + EPSILON)?.rsqrt();
    let products = (&first * &second)?.sum(last)?;
    let cosines = (products * inverse_length(&first)? * inverse_length(&second)?)?;
    let signs = shaped_like(NAME, &cosines, signs)?;
    let apart = signs.eq(-1.0)?.where_cond((&cosines - margin)?.relu()?, 0.0)?;
    signs.eq(1.0)?.where_cond(1.0 - &cosines, apart)?.sum_all()
}

/// `predictions − targets`, in float32.
fn errors(operation: &'static str, predictions: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let targets = shaped_like(operation, predictions, targets)?;
    predictions.to_dtype(DType::F32)?.sub(&targets)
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
