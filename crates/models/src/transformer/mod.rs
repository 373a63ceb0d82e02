//! The encoder-decoder Transformer.

mod config;
mod preset;
mod translation;
mod translator;

pub use config::TransformerConfig;
pub use preset::TransformerPreset;
use tealight_core::{Activation, Initializer, Pass, Result, Tensor};
use tealight_nn::{
    Block, DecoderBlock, Dropout, Embedding, EncoderBlock, Layer, LayerNorm, Model, Module, Parts,
    SoftmaxHead,
};
pub use translator::Translator;

use crate::packed;

const NAME: &str = "Transformer";

/// An encoder and a decoder with pre-norm, ReLU and sinusoidal positions, for translation.
///
/// The two inputs are packed ids: the source, and the target shifted right behind a start token.
/// The output is logits at each of the decoder's positions. Both languages share one embedding,
/// which is tied to the head. Under mixed precision the head takes [16-bit
/// inputs](SoftmaxHead::mixed).
///
/// The model is saved with the names of PyTorch's `nn.Transformer`, and the embedding once, as
/// `embedding.weight`.
///
/// ```
/// # use tealight_core::{Pass, Rows, Tensor};
/// # use tealight_models::{Transformer, TransformerConfig};
/// # use tealight_nn::Model;
/// let model = Transformer::new(&TransformerConfig::tiny(100))?;
/// let source = Tensor::ids([5, 17, 2, 9, 4], [5])?.with_rows(Rows::sequences([3, 2])?)?;
/// let decoder_input = Tensor::ids([1, 8, 1], [3])?.with_rows(Rows::sequences([2, 1])?)?;
/// assert_eq!(Pass::inference().run(|| model.run(&[source, decoder_input]))?.shape(), [3, 100]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Transformer {
    config: TransformerConfig,
    embedding: Block<Embedding>,
    dropout: Dropout,
    encoder: Vec<Block<EncoderBlock>>,
    encoder_norm: LayerNorm,
    decoder: Vec<Block<DecoderBlock>>,
    decoder_norm: LayerNorm,
    head: Block<SoftmaxHead>,
}

impl Transformer {
    /// A model with random weights, or an error if the sizes do not go together.
    pub fn new(config: &TransformerConfig) -> Result<Self> {
        config.check()?;
        let TransformerConfig { vocabulary, width, heads, inner, dropout, .. } = *config;
        macro_rules! blocks {
            ($kind:ident, $count:expr) => {
                Vec::from_iter((0..$count).map(|_| {
                    let block =
                        $kind::new(width, heads, inner).pre_norm().activation(Activation::Relu);
                    Block::new(
                        block.dropout(dropout).attention_dropout(dropout).inner_dropout(dropout),
                    )
                }))
            };
        }
        // Both the scaled embeddings and the first logits then have a variance of 1.
        let initializer = Initializer::Normal(0.0, (width as f32).sqrt().recip());
        let embedding = Embedding::new(vocabulary, width).initializer(initializer);
        Ok(Self {
            config: config.clone(),
            head: Block::new(SoftmaxHead::tied_to(&embedding).without_bias().mixed()),
            embedding: Block::new(embedding),
            dropout: Dropout::new(dropout),
            encoder: blocks!(EncoderBlock, config.encoder_layers),
            encoder_norm: LayerNorm::new(width),
            decoder: blocks!(DecoderBlock, config.decoder_layers),
            decoder_norm: LayerNorm::new(width),
        })
    }

    /// The configuration that the model was built from.
    pub fn config(&self) -> &TransformerConfig {
        &self.config
    }

    fn encode(&self, source: &Tensor) -> Result<Tensor> {
        let mut blocks = self.encoder.iter();
        let tokens =
            blocks.try_fold(self.embed(source)?, |tokens, block| block.forward(&tokens))?;
        self.encoder_norm.forward(&tokens)
    }

    fn logits(&self, decoded: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.decoder_norm.forward(decoded)?)
    }

    fn embed(&self, ids: &Tensor) -> Result<Tensor> {
        let rows = packed::sequences_of(NAME, ids)?;
        let longest = rows.lengths().max().unwrap_or(0);
        self.embed_at(ids, &self.sinusoids(0..longest)?.select_rows(&packed::positions(rows)?)?)
    }

    /// `sinusoids` has a row for each id, or one for all.
    fn embed_at(&self, ids: &Tensor, sinusoids: &Tensor) -> Result<Tensor> {
        let words = self.embedding.forward(ids)?.scale((self.config.width as f32).sqrt())?;
        self.dropout.forward(&words.add(&sinusoids.to_dtype(words.dtype())?)?)
    }

    /// `[positions, width]`: sines of falling frequency, and then their cosines.
    fn sinusoids(&self, positions: std::ops::Range<usize>) -> Result<Tensor> {
        const BASE: f64 = 10_000.0;
        let (count, half) = (positions.len(), self.config.width / 2);
        let frequencies = Vec::from_iter((0..half).map(|at| BASE.powf(-(at as f64) / half as f64)));
        let mut table = Vec::with_capacity(2 * half * count);
        for position in positions {
            let angles = frequencies.iter().map(|frequency| (frequency * position as f64) as f32);
            table.extend(angles.clone().map(f32::sin).chain(angles.map(f32::cos)));
        }
        let device = Pass::current_device().unwrap_or(self.decoder_norm.weight().device());
        Tensor::new(table, [count, 2 * half])?.to_device(device)
    }
}

impl Module for Transformer {
    fn visit(&self, parts: &mut Parts) {
        parts.add("embedding", &self.embedding);
        parts.add("dropout", &self.dropout);
        let renames = [ENCODER_BLOCK, BOTH_BLOCKS].concat();
        for (index, block) in self.encoder.iter().enumerate() {
            parts.add_renamed(&format!("encoder.layers.{index}"), block, &renames);
        }
        parts.add("encoder.norm", &self.encoder_norm);
        let renames = [DECODER_BLOCK, BOTH_BLOCKS].concat();
        for (index, block) in self.decoder.iter().enumerate() {
            parts.add_renamed(&format!("decoder.layers.{index}"), block, &renames);
        }
        parts.add("decoder.norm", &self.decoder_norm);
        parts.add("head", &self.head);
    }
}

impl Model for Transformer {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let [source, decoder_input] = packed::encoder_decoder_inputs(NAME, inputs)?;
        let memory = self.encode(source)?;
        let mut tokens = self.embed(decoder_input)?;
        for block in &self.decoder {
            [tokens] = block.call([&tokens, &memory], |block, [tokens, memory]| {
                Ok([block.forward(tokens, memory)?])
            })?;
        }
        self.logits(&tokens)
    }
}

/// The parts of a block, and what PyTorch's `nn.Transformer` calls them.
type Renames = &'static [(&'static str, &'static str)];

const ENCODER_BLOCK: Renames = &[("feed_forward_norm", "norm2")];
const DECODER_BLOCK: Renames = &[
    ("cross_attention.query.weight", "multihead_attn.in_proj_weight[0]"),
    ("cross_attention.key.weight", "multihead_attn.in_proj_weight[1]"),
    ("cross_attention.value.weight", "multihead_attn.in_proj_weight[2]"),
    ("cross_attention.query.bias", "multihead_attn.in_proj_bias[0]"),
    ("cross_attention.key.bias", "multihead_attn.in_proj_bias[1]"),
    ("cross_attention.value.bias", "multihead_attn.in_proj_bias[2]"),
    ("cross_attention.output", "multihead_attn.out_proj"),
    ("cross_attention", "multihead_attn"),
    ("cross_attention_norm", "norm2"),
    ("feed_forward_norm", "norm3"),
];
const BOTH_BLOCKS: Renames = &[
    ("attention.query.weight", "self_attn.in_proj_weight[0]"),
    ("attention.key.weight", "self_attn.in_proj_weight[1]"),
    ("attention.value.weight", "self_attn.in_proj_weight[2]"),
    ("attention.query.bias", "self_attn.in_proj_bias[0]"),
    ("attention.key.bias", "self_attn.in_proj_bias[1]"),
    ("attention.value.bias", "self_attn.in_proj_bias[2]"),
    ("attention.output", "self_attn.out_proj"),
    ("attention", "self_attn"),
    ("attention_norm", "norm1"),
    ("feed_forward.expand", "linear1"),
    ("feed_forward.contract", "linear2"),
];
