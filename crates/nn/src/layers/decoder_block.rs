use tealight_core::internal::LayerIdentity;
use tealight_core::{Activation, Error, Result, Rows, Tensor};

use super::dense::Branch;
use super::layer_norm::Residual;
use crate::{FeedForward, LayerNorm, Module, MultiHeadAttention};

/// Causal self-attention, attention to a memory and a [`FeedForward`], each with a residual and a
/// [`LayerNorm`].
///
/// The block has two inputs, so as a [`Block`](crate::Block) it runs through
/// [`call`](crate::Block::call).
///
/// ```
/// # use tealight_core::{Pass, Rows, Tensor};
/// # use tealight_nn::DecoderBlock;
/// let block = DecoderBlock::new(8, 2, 32).pre_norm().dropout(0.1);
/// let targets = Tensor::new([0.5; 3 * 8], [3, 8])?.with_rows(Rows::sequences([2, 1])?)?;
/// let sources = Tensor::new([0.1; 9 * 8], [9, 8])?.with_rows(Rows::sequences([4, 5])?)?;
/// assert_eq!(Pass::inference().run(|| block.forward(&targets, &sources))?.shape(), [3, 8]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Module)]
pub struct DecoderBlock {
    attention: MultiHeadAttention,
    attention_norm: LayerNorm,
    cross_attention: MultiHeadAttention,
    cross_attention_norm: LayerNorm,
    feed_forward: FeedForward,
    feed_forward_norm: LayerNorm,
    #[module(skip)]
    residual: Residual,
    identity: LayerIdentity,
}

impl DecoderBlock {
    /// `width` is a multiple of `heads`, and `inner` is the feed-forward's size.
    pub fn new(width: usize, heads: usize, inner: usize) -> Self {
        Self {
            attention: MultiHeadAttention::new(width, heads).causal(),
            attention_norm: LayerNorm::new(width),
            cross_attention: MultiHeadAttention::new(width, heads),
            cross_attention_norm: LayerNorm::new(width),
            feed_forward: FeedForward::new(width, inner),
            feed_forward_norm: LayerNorm::new(width),
            residual: Residual::default(),
            identity: LayerIdentity::new("DecoderBlock"),
        }
    }

    /// `x + layer(norm(x))`. Default: `norm(x + layer(x))`.
    #[must_use]
    pub fn pre_norm(self) -> Self {
        Self { residual: Residual { is_pre_norm: true, ..self.residual }, ..self }
    }

    /// The feed-forward activation. Default: [`Activation::Gelu`], where PyTorch has ReLU.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { feed_forward: self.feed_forward.activation(activation), ..self }
    }

    /// The epsilon of all three norms. Default: 1e-5.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self {
            attention_norm: self.attention_norm.epsilon(epsilon),
            cross_attention_norm: self.cross_attention_norm.epsilon(epsilon),
            feed_forward_norm: self.feed_forward_norm.epsilon(epsilon),
            ..self
        }
    }

    /// Dropout on each branch's output, before its residual. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { residual: Residual { dropout: probability, ..self.residual }, ..self }
    }

    /// Dropout on the probabilities of both attentions. Default: 0.
    #[must_use]
    pub fn attention_dropout(self, probability: f32) -> Self {
        let cross_attention = self.cross_attention.dropout(probability);
        Self { attention: self.attention.dropout(probability), cross_attention, ..self }
    }

    /// Dropout on the feed-forward's inner features. Default: 0.
    #[must_use]
    pub fn inner_dropout(self, probability: f32) -> Self {
        Self { feed_forward: self.feed_forward.dropout(probability), ..self }
    }

    /// Runs whole sequences. Both inputs are shaped as for [`MultiHeadAttention::attend`], and the
    /// output has the shape of `input`.
    pub fn forward(&self, input: &Tensor, memory: &Tensor) -> Result<Tensor> {
        self.branches(
            input,
            |tokens| self.attention.attend_branch(tokens, None),
            |tokens| self.cross_attention.attend_branch(tokens, Some(memory)),
        )
    }

    /// The keys and values of a memory, for every [`step`](Self::step) to use.
    pub fn project_memory(&self, memory: &Tensor) -> Result<[Tensor; 2]> {
        self.cross_attention.keys_and_values(memory)
    }

    /// Decodes one more token of each sequence.
    ///
    /// `newest` is `[sequences, width]`. Its [`Rows`] say how many sequences belong to each example
    /// of `memory`, so that all beams of a search share one memory. `past` is the keys and values
    /// of the earlier tokens, `[sequences, time, width]`, with a `time` of 0 at first. Returns the
    /// output, and the keys and values with the newest appended.
    pub fn step(
        &self,
        newest: &Tensor,
        past: [&Tensor; 2],
        memory: [&Tensor; 2],
    ) -> Result<[Tensor; 3]> {
        let _layer = self.identity.enter();
        let rows = newest.rows().ok_or_else(|| Error::missing_rows("a decoder's step"))?;
        let one_per_sequence = Rows::examples(rows.row_count());
        let mut cached = past.map(Tensor::clone);
        let attend_to_past = |tokens: &Tensor| {
            for (cached, own) in cached.iter_mut().zip(self.attention.keys_and_values(tokens)?) {
                *cached = Tensor::concatenate(&[cached, &own.unsqueeze(1)?], 1)?
                    .with_rows(one_per_sequence.clone())?;
            }
            let queries = tokens.clone().with_rows(one_per_sequence.clone())?;
            let attended = self.attention.attend_cached(&queries, cached.each_ref())?;
            attended.with_rows(rows.clone()).map(Branch::from)
        };
        let output = self.branches(newest, attend_to_past, |tokens| {
            self.cross_attention.attend_cached(tokens, memory).map(Branch::from)
        })?;
        let [keys, values] = cached.map(|cached| cached.with_rows(rows.clone()));
        Ok([output, keys?, values?])
    }

    fn branches(
        &self,
        input: &Tensor,
        attend_to_self: impl FnOnce(&Tensor) -> Result<Branch>,
        attend_to_memory: impl FnOnce(&Tensor) -> Result<Branch>,
    ) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let mut tokens = self.residual.apply(&self.attention_norm, input, attend_to_self)?;
        tokens = self.residual.apply(&self.cross_attention_norm, &tokens, attend_to_memory)?;
        self.residual.apply(&self.feed_forward_norm, &tokens, |tokens| {
            self.feed_forward.forward_branch(tokens)
        })
    }
}
