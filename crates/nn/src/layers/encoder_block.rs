use tealight_core::internal::LayerIdentity;
use tealight_core::{Activation, Error, Result, Tensor};

use super::layer_norm::Residual;
use crate::{FeedForward, Layer, LayerNorm, Module, MultiHeadAttention};

/// Self-attention and then a [`FeedForward`], each with a residual and a [`LayerNorm`].
///
/// Input and output are shaped as for [`MultiHeadAttention`]. For padded input, put
/// [`Tensor::without_padding`] before the first block.
///
/// ```
/// # use tealight_core::{Pass, Rows, Tensor};
/// # use tealight_nn::{EncoderBlock, Layer};
/// let block = EncoderBlock::new(8, 2, 32).pre_norm().dropout(0.1);
/// let tokens = Tensor::new([0.5; 5 * 8], [5, 8])?.with_rows(Rows::sequences([3, 2])?)?;
/// assert_eq!(Pass::inference().run(|| block.forward(&tokens))?.shape(), [5, 8]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Module)]
pub struct EncoderBlock {
    attention: MultiHeadAttention,
    attention_norm: LayerNorm,
    feed_forward: FeedForward,
    feed_forward_norm: LayerNorm,
    #[module(skip)]
    residual: Residual,
    attention_output_dropout: Option<f32>,
    #[module(skip)]
    keeps_first_tokens: bool,
    identity: LayerIdentity,
}

impl EncoderBlock {
    /// `width` is a multiple of `heads`, and `inner` is the feed-forward's size.
    pub fn new(width: usize, heads: usize, inner: usize) -> Self {
        Self {
            attention: MultiHeadAttention::new(width, heads),
            attention_norm: LayerNorm::new(width),
            feed_forward: FeedForward::new(width, inner),
            feed_forward_norm: LayerNorm::new(width),
            residual: Residual::default(),
            attention_output_dropout: None,
            keeps_first_tokens: false,
            identity: LayerIdentity::new("EncoderBlock"),
        }
    }

    /// `x + layer(norm(x))`. Default: `norm(x + layer(x))`, as in BERT.
    #[must_use]
    pub fn pre_norm(self) -> Self {
        Self { residual: Residual { is_pre_norm: true, ..self.residual }, ..self }
    }

    /// Hides later tokens from each token, as in a language model. Default: all are seen.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { attention: self.attention.causal(), ..self }
    }

    /// The feed-forward activation. Default: [`Activation::Gelu`], where PyTorch has ReLU.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { feed_forward: self.feed_forward.activation(activation), ..self }
    }

    /// The epsilon of both norms. Default: 1e-5.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        let attention_norm = self.attention_norm.epsilon(epsilon);
        Self { attention_norm, feed_forward_norm: self.feed_forward_norm.epsilon(epsilon), ..self }
    }

    /// Dropout on the attention's and the feed-forward's output, before each residual. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { residual: Residual { dropout: probability, ..self.residual }, ..self }
    }

    /// Dropout on the attention probabilities. Default: 0.
    #[must_use]
    pub fn attention_dropout(self, probability: f32) -> Self {
        Self { attention: self.attention.dropout(probability), ..self }
    }

    /// Dropout on the feed-forward's inner features. Default: 0.
    #[must_use]
    pub fn inner_dropout(self, probability: f32) -> Self {
        Self { feed_forward: self.feed_forward.dropout(probability), ..self }
    }

    /// Dropout on the attention's output. Default: that of [`dropout`](Self::dropout).
    #[must_use]
    pub fn attention_output_dropout(self, probability: f32) -> Self {
        Self { attention_output_dropout: Some(probability), ..self }
    }

    /// Gives only each sequence's first token, `[examples, width]`, and spares the others the
    /// feed-forward. It suits the last block under a classifier. Default: every token.
    #[must_use]
    pub fn first_tokens_only(self) -> Self {
        Self { keeps_first_tokens: true, ..self }
    }
}

impl Layer for EncoderBlock {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let dropout = self.attention_output_dropout.unwrap_or(self.residual.dropout);
        let attended =
            Residual { dropout, ..self.residual }.apply(&self.attention_norm, input, |input| {
                self.attention.attend_branch(input, None)
            })?;
        let attended = if self.keeps_first_tokens { first_tokens(&attended)? } else { attended };
        self.residual.apply(&self.feed_forward_norm, &attended, |input| {
            self.feed_forward.forward_branch(input)
        })
    }
}

fn first_tokens(tokens: &Tensor) -> Result<Tensor> {
    let rows = tokens.rows().ok_or_else(|| Error::missing_rows("pooling"))?;
    let examples = rows.example_count();
    let starts = Vec::from_iter((0..examples).map(|example| rows.rows_of(example).start as u32));
    tokens.select_rows(&Tensor::ids(starts, [examples])?.with_rows(rows.pooled())?)
}
