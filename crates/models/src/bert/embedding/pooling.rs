//! From each token's vector to a text's.

use tealight_core::{DType, Error, Result, Rows, Tensor};

/// One way to make a text's vector of its tokens', as `sentence-transformers` defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Pooling {
    /// The first token's.
    Cls,
    /// The largest of each feature.
    Max,
    /// The mean.
    Mean,
    /// The sum over the root of the number of tokens.
    MeanSqrtLength,
    /// The mean in which the token at position *n* weighs *n*.
    WeightedMean,
    /// The last token's.
    LastToken,
}

impl Pooling {
    /// Packed `[tokens, width]` to float32 `[examples, width]`. The first `skipped` tokens of each
    /// text are left out, but never its last.
    pub fn apply(self, tokens: &Tensor, skipped: usize) -> Result<Tensor> {
        let rows = tokens.rows().filter(|rows| rows.lengths().all(|length| length > 0));
        let rows = rows.ok_or_else(|| Error::missing_rows("pooling"))?;
        let skipped_of = |length: usize| skipped.min(length - 1);
        let kept = || {
            let all = (0..rows.example_count()).map(|example| rows.rows_of(example));
            all.map(|own| own.start + skipped_of(own.len())..own.end)
        };
        let select = |indices: Vec<usize>, rows: Rows| {
            let indices = Vec::from_iter(indices.into_iter().map(|index| index as u32));
            tokens.select_rows(&Tensor::ids(indices, [rows.row_count()])?.with_rows(rows)?)
        };
        let rest = || match skipped {
            0 => Ok(tokens.clone()),
            _ => {
                let own = Rows::sequences(kept().map(|own| own.len()))?;
                select(kept().flatten().collect(), own.starting_at(rows.first_example()))
            }
        };
        // `weight` is given a position, and the range of the positions that count.
        let weighted_sum = |weight: fn(f32, f32, f32) -> f32| {
            let weights = rows.lengths().flat_map(|length| {
                let start = skipped_of(length);
                (start..length).map(move |at| weight(at as f32, start as f32, length as f32))
            });
            let (weights, rest) = (Vec::from_iter(weights), rest()?.to_dtype(DType::F32)?);
            let weights = Tensor::new(weights, [rest.shape()[0], 1])?.to_device(rest.device())?;
            rest.mul(&weights)?.with_rows_of(&rest)?.sum_sequences()
        };
        let pooled = match self {
            Self::Cls => select(kept().map(|own| own.start).collect(), rows.pooled()),
            Self::LastToken => select(kept().map(|own| own.end - 1).collect(), rows.pooled()),
            Self::Max => rest()?.max_sequences(),
            Self::Mean => rest()?.mean_sequences(),
            Self::MeanSqrtLength => weighted_sum(|_, start, end| (end - start).sqrt().recip()),
            Self::WeightedMean => weighted_sum(|at, start, end| {
                2.0 * (at + 1.0) / ((end - start) * (start + end + 1.0))
            }),
        };
        pooled?.to_dtype(DType::F32)
    }
}
