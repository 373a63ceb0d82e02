//! One block of the decoder: attention and a gated feed-forward layer, each added to its input.

use tealight_core::internal::SharedPrefixes;
use tealight_core::{DType, KvCache, Result, RotaryOptions, Tensor};
use tealight_nn::{GatedFeedForward, GroupedQueryAttention, Layer, Module, Parts, RmsNorm};

use super::{DecoderConfig, DecoderFamily};

const ATTENTION_NAMES: [(&str, &str); 6] = [
    ("query", "q_proj"),
    ("key", "k_proj"),
    ("value", "v_proj"),
    ("output", "o_proj"),
    ("query_norm", "q_norm"),
    ("key_norm", "k_norm"),
];
const FEED_FORWARD_NAMES: [(&str, &str); 3] =
    [("gate", "gate_proj"), ("up", "up_proj"), ("down", "down_proj")];

/// `[tokens, width]` to `[tokens, width]`, both float32 in every precision: the sum over the blocks
/// outgrows 16 bits in some models.
pub(super) struct DecoderLayer {
    attention: GroupedQueryAttention,
    feed_forward: GatedFeedForward,
    /// For the attention's input, and for the feed-forward layer's.
    input_norms: [RmsNorm; 2],
    /// For their outputs, in Gemma.
    output_norms: Option<[RmsNorm; 2]>,
}

pub(super) fn new_norm(config: &DecoderConfig, width: usize) -> RmsNorm {
    let norm = RmsNorm::new(width).epsilon(config.epsilon());
    if config.family() == DecoderFamily::Gemma3 { norm.unit_offset() } else { norm }
}

fn new_attention(config: &DecoderConfig, layer: usize) -> GroupedQueryAttention {
    let (head_width, positions) = (config.head_width(), config.positions(layer));
    let mut attention =
        GroupedQueryAttention::new(config.width(), config.heads(), config.key_value_heads())
            .head_width(head_width)
            .causal()
            .rotary(RotaryOptions::new(head_width).frequencies(positions.frequencies(head_width)))
            .scale(config.score_scale() * positions.attention_factor().powi(2) as f32)
            .dropout(config.attention_dropout);
    if let Some(tokens) = config.window(layer) {
        attention = attention.window(tokens);
    }
    if config.biases.query_key_value {
        attention = attention.query_key_value_bias();
    }
    if config.biases.output {
        attention = attention.output_bias();
    }
    if matches!(config.family(), DecoderFamily::Qwen3 | DecoderFamily::Gemma3) {
        attention =
            attention.query_key_norms(new_norm(config, head_width), new_norm(config, head_width));
    }
    attention
}

impl DecoderLayer {
    pub fn new(config: &DecoderConfig, layer: usize) -> Self {
        let norms = || [(); 2].map(|()| new_norm(config, config.width()));
        let feed_forward = GatedFeedForward::new(config.width(), config.inner_width())
            .activation(config.activation());
        Self {
            attention: new_attention(config, layer),
            feed_forward: if config.biases.feed_forward {
                feed_forward.biased()
            } else {
                feed_forward
            },
            input_norms: norms(),
            output_norms: (config.family() == DecoderFamily::Gemma3).then(norms),
        }
    }

    pub fn run(&self, tokens: &Tensor, cache: Option<&mut KvCache>) -> Result<Tensor> {
        self.run_with(tokens, cache, None)
    }

    /// Computes the tokens that repeat an earlier sequence's beginning only once, apart from their
    /// attention. It takes and gives all tokens, so a plan may feed it any of the sequences.
    pub fn run_sharing_prefixes(&self, tokens: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let Some(shared) = SharedPrefixes::find(ids)? else { return self.run(tokens, None) };
        let distinct = self.run_with(&shared.distinct(tokens)?, None, Some(&shared))?;
        shared.repeated(&distinct)
    }

    fn run_with(
        &self,
        tokens: &Tensor,
        cache: Option<&mut KvCache>,
        shared: Option<&SharedPrefixes>,
    ) -> Result<Tensor> {
        let normalized = |branch: usize, output: Tensor| match &self.output_norms {
            Some(norms) => norms[branch].forward(&output.to_dtype(DType::F32)?),
            None => Ok(output),
        };
        let attended = self.attention.attend_with(
            &self.input_norms[0].forward(tokens)?,
            None,
            cache,
            shared,
        )?;
        let tokens = tokens.add(&normalized(0, attended)?)?;
        let fed = self.feed_forward.forward(&self.input_norms[1].forward(&tokens)?)?;
        tokens.add(&normalized(1, fed)?)
    }
}

impl Module for DecoderLayer {
    /// In the order of use, which is the order in which streamed weights are fetched.
    fn visit(&self, parts: &mut Parts) {
        let [before_attention, before_feed_forward] = &self.input_norms;
        parts.add("input_layernorm", before_attention);
        parts.add_renamed("self_attn", &self.attention, &ATTENTION_NAMES);
        match &self.output_norms {
            Some([after_attention, _]) => {
                parts.add("post_attention_layernorm", after_attention);
                parts.add("pre_feedforward_layernorm", before_feed_forward);
            }
            None => parts.add("post_attention_layernorm", before_feed_forward),
        }
        parts.add_renamed("mlp", &self.feed_forward, &FEED_FORWARD_NAMES);
        if let Some([_, after_feed_forward]) = &self.output_norms {
            parts.add("post_feedforward_layernorm", after_feed_forward);
        }
    }
}

impl Layer for DecoderLayer {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        self.run(tokens, None)
    }
}
