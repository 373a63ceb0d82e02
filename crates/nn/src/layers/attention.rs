use tealight_core::internal::{LayerIdentity, as_one_step, project_heads};
use tealight_core::{AttentionOptions, Result, Tensor};

use super::dense::Branch;
use crate::{Dense, Layer, Module, Parts};

/// Multi-head attention with its four projections. As a [`Layer`] it is self-attention.
///
/// Inputs are packed `[tokens, width]` with [`Rows`](tealight_core::Rows), or
/// `[examples, time, width]`. Memory grows with the tokens, and not with their square: see
/// [`Tensor::attention`].
///
/// ```
/// # use tealight_core::{Rows, Tensor};
/// # use tealight_nn::MultiHeadAttention;
/// let targets = Tensor::new([0.5; 3 * 8], [3, 8])?.with_rows(Rows::sequences([2, 1])?)?;
/// let sources = Tensor::new([0.1; 9 * 8], [9, 8])?.with_rows(Rows::sequences([4, 5])?)?;
/// assert_eq!(MultiHeadAttention::new(8, 2).attend(&targets, &sources)?.shape(), [3, 8]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct MultiHeadAttention {
    query: Dense,
    key: Dense,
    value: Dense,
    output: Dense,
    heads: usize,
    options: AttentionOptions,
    description: String,
    identity: LayerIdentity,
}

impl MultiHeadAttention {
    /// `width` is a multiple of `heads`.
    pub fn new(width: usize, heads: usize) -> Self {
        Self {
            query: Dense::new(width, width),
            key: Dense::new(width, width),
            value: Dense::new(width, width),
            output: Dense::new(width, width),
            heads,
            options: AttentionOptions::new(heads),
            description: format!("{width}, {heads} heads"),
            identity: LayerIdentity::new("MultiHeadAttention"),
        }
    }

    /// Dropout on the attention probabilities. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { options: self.options.dropout(probability), ..self }
    }

    /// Hides later tokens from each token: see [`AttentionOptions::causal`]. Default: all are seen.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { options: self.options.causal(), ..self }
    }

    /// Cross-attention: each example's `queries` attend to its `memory`, of any length.
    ///
    /// For an empty memory the heads give zeros, so the result is the output projection's bias. For
    /// a padded memory, pass `memory.without_padding(&padding)?`.
    pub fn attend(&self, queries: &Tensor, memory: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.attended(queries, Some(memory))?)
    }

    /// Projects a memory to keys and values, which decoding computes once and caches.
    pub fn keys_and_values(&self, memory: &Tensor) -> Result<[Tensor; 2]> {
        Ok([self.key.forward(memory)?, self.value.forward(memory)?])
    }

    /// [`attend`](Self::attend) with a memory's [`keys_and_values`](Self::keys_and_values).
    pub fn attend_cached(&self, queries: &Tensor, memory: [&Tensor; 2]) -> Result<Tensor> {
        self.output.forward(&self.attended_cached(queries, memory)?)
    }

    /// Self-attention on `[examples, time, width]` with a key padding mask `[examples, time]`,
    /// which is not zero at padding. Padding costs no arithmetic, and its output is zero.
    pub fn forward_padded(&self, input: &Tensor, padding: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        self.forward(&input.without_padding(padding)?)?.with_padding(padding)
    }

    /// Attention for a block's residual connection. Without a memory it is self-attention.
    pub(super) fn attend_branch(
        &self,
        queries: &Tensor,
        memory: Option<&Tensor>,
    ) -> Result<Branch> {
        self.output.forward_branch(&self.attended(queries, memory)?)
    }

    /// The heads' results, before the output projection.
    fn attended(&self, queries: &Tensor, memory: Option<&Tensor>) -> Result<Tensor> {
        let apart = || {
            self.attended_cached(
                queries,
                self.keys_and_values(memory.unwrap_or(queries))?.each_ref(),
            )
        };
        if self.key.weight().device().is_cpu() {
            return apart();
        }
        as_one_step("attention", || self.attended_joined(queries, memory)?.map_or_else(apart, Ok))
    }

    fn attended_cached(&self, queries: &Tensor, [keys, values]: [&Tensor; 2]) -> Result<Tensor> {
        let _layer = self.identity.enter();
        self.query.forward(queries)?.attention(keys, values, self.options)
    }

    /// The same with one product for all projections of one input, if they can be joined.
    fn attended_joined(&self, queries: &Tensor, memory: Option<&Tensor>) -> Result<Option<Tensor>> {
        let _layer = self.identity.enter();
        let parts = [&self.query, &self.key, &self.value].map(Dense::plain_parts);
        match (parts, memory) {
            ([Some(query), Some(key), Some(value)], None) => {
                let joined = project_heads(queries, &[query, key, value], self.heads)?;
                joined.map(|joined| joined.self_attention(self.options)).transpose()
            }
            ([_, Some(key), Some(value)], Some(memory)) => {
                let attend =
                    |joined| self.query.forward(queries)?.cross_attention(&joined, self.options);
                project_heads(memory, &[key, value], self.heads)?.map(attend).transpose()
            }
            _ => Ok(None),
        }
    }
}

impl Module for MultiHeadAttention {
    fn visit(&self, parts: &mut Parts) {
        parts.describe(&self.description);
        parts.add_site(&self.identity);
        parts.add("query", &self.query);
        parts.add("key", &self.key);
        parts.add("value", &self.value);
        parts.add("output", &self.output);
    }
}

impl Layer for MultiHeadAttention {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.attended(input, None)?)
    }
}
