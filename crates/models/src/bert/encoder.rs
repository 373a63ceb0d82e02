use std::sync::OnceLock;

use tealight_core::internal::ParameterExt;
use tealight_core::{Device, Error, ErrorKind, Result, Tensor};
use tealight_nn::{
    Adapters, Block, Dropout, Embedding, EncoderBlock, Layer, LayerNorm, Lora, Model, Module, Parts,
};

use super::config::Sizes;
use super::{BertConfig, PretrainedModel};
use crate::packed;

/// The encoder of BERT, DistilBERT, RoBERTa or XLM-RoBERTa: packed ids `[tokens]` to
/// `[tokens, width]`.
///
/// A second input, if there is one, holds each token's segment. DistilBERT ignores it, as does a
/// RoBERTa with one segment. Sequences are never padded, so there is no attention mask.
///
/// ```
/// # use tealight_core::Device;
/// # use tealight_models::{Bert, BertConfig};
/// # use tealight_nn::Module;
/// let bert = Bert::new(&BertConfig::distilbert_base()).word_embedding_on(Device::cpu());
/// assert_eq!(bert.parameter_count(), 66_362_880);
/// assert_eq!(bert.named_parameters()[4].0, "transformer.layer.0.attention.q_lin.weight");
/// ```
pub struct Bert {
    config: BertConfig,
    embeddings: Embeddings,
    blocks: Vec<Block<EncoderBlock>>,
    is_loaded: OnceLock<()>,
}

impl Bert {
    /// An encoder with random weights, which [`Pretrained::load`](crate::Pretrained::load) replaces.
    pub fn new(config: &BertConfig) -> Self {
        Self::build(config, false)
    }

    /// As [`new`](Self::new), for a head that reads only each sequence's first token. It gives those,
    /// `[examples, width]`, and its last block does less work.
    pub fn for_first_tokens(config: &BertConfig) -> Self {
        Self::build(config, true)
    }

    fn build(config: &BertConfig, keeps_first_tokens: bool) -> Self {
        let (Sizes { width, heads, inner, layers, .. }, dropout) = (config.sizes, config.dropout);
        let after_attention = if config.family.is_distilled() { 0.0 } else { dropout.hidden };
        let block = |index: usize| {
            let block = EncoderBlock::new(width, heads, inner)
                .activation(config.activation)
                .epsilon(config.epsilon)
                .dropout(dropout.hidden)
                .attention_dropout(dropout.attention)
                .attention_output_dropout(after_attention);
            let is_cut = keeps_first_tokens && index + 1 == layers;
            Block::new(if is_cut { block.first_tokens_only() } else { block })
        };
        let blocks = (0..layers).map(block).collect();
        let (embeddings, is_loaded) = (Embeddings::new(config), OnceLock::new());
        Self { config: config.clone(), embeddings, blocks, is_loaded }
    }

    /// Pins the word embedding, a third of DistilBERT's weights, as [`Module::on`] does. The update
    /// stays dense, so the result is the same. Default: the trainer's device.
    #[must_use]
    pub fn word_embedding_on(mut self, device: Device) -> Self {
        self.embeddings.words = self.embeddings.words.on(device);
        self
    }

    /// Makes each block [recomputed](Block::recomputed). Default: activations are kept.
    #[must_use]
    pub fn recomputed_blocks(self) -> Self {
        Self { blocks: self.blocks.into_iter().map(Block::recomputed).collect(), ..self }
    }

    /// The configuration that the encoder was built from.
    pub fn config(&self) -> &BertConfig {
        &self.config
    }

    /// LoRA on every dense layer.
    pub fn lora(&self, rank: usize) -> Lora {
        Lora::new(rank)
    }

    /// Fails if the pretrained weights were not loaded: the output would be silently wrong.
    fn expect_loaded(&self) -> Result<()> {
        let (Some(name), None) = (&self.config.required_weights, self.is_loaded.get()) else {
            return Ok(());
        };
        for (path, parameter) in self.named_parameters() {
            if parameter.is_as_initialised() && !Adapters::is_adapter(&path) {
                return Err(ErrorKind::Model.error(format!(
                    "the model was built from the configuration of `{name}`, but its `{path}` is \
                     still random. Call `Pretrained::load` on it first, with weights that lack \
                     nothing. To start from random weights, build it from \
                     `BertConfig::with_random_weights`"
                )));
            }
        }
        self.is_loaded.get_or_init(|| ());
        Ok(())
    }
}

impl Module for Bert {
    fn visit(&self, parts: &mut Parts) {
        let family = self.config.family;
        parts.add("embeddings", &self.embeddings);
        for (index, block) in self.blocks.iter().enumerate() {
            parts.add_renamed(&format!("{}.{index}", family.blocks), block, &family.block_names);
        }
    }
}

impl Model for Bert {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.expect_loaded()?;
        let (ids, segments) = match inputs {
            [ids] => (ids, None),
            [ids, segments] if segments.shape() == ids.shape() => (ids, Some(segments)),
            _ => {
                let shapes = Vec::from_iter(inputs.iter().map(Tensor::shape));
                let problem =
                    format!("takes ids, and may take a segment for each, but was given {shapes:?}");
                return Err(Error::shape("BERT", problem));
            }
        };
        // A RoBERTa may come with BERT's tokenizer, whose second segment it has no row for.
        let has_one = self.config.family.is_roberta() && self.config.sizes.segments == 1;
        let segments = segments.filter(|_| !has_one);
        let embedded = self.embeddings.forward(ids, segments)?;
        self.blocks.iter().try_fold(embedded, |tokens, block| block.forward(&tokens))
    }
}

/// The encoder by itself is saved without a pooler.
impl PretrainedModel for Bert {
    const CLASS_SUFFIX: &str = "Model";
    const PEFT_TASK: &str = "FEATURE_EXTRACTION";

    fn config(&self) -> BertConfig {
        self.config.clone()
    }
}

/// The word, position and segment embeddings.
struct Embeddings {
    words: Block<Embedding>,
    positions: Embedding,
    first_position: usize,
    segments: Option<Embedding>,
    norm: LayerNorm,
    dropout: Dropout,
}

impl Embeddings {
    fn new(config: &BertConfig) -> Self {
        let Sizes { vocabulary, positions, first_position, segments, width, .. } = config.sizes;
        Self {
            words: Block::new(Embedding::new(vocabulary, width)),
            positions: Embedding::new(positions, width),
            first_position,
            segments: (!config.family.is_distilled()).then(|| Embedding::new(segments, width)),
            norm: LayerNorm::new(width).epsilon(config.epsilon),
            dropout: Dropout::new(config.dropout.hidden),
        }
    }

    /// Without `segments`, every token is in segment 0.
    fn forward(&self, ids: &Tensor, segments: Option<&Tensor>) -> Result<Tensor> {
        let positions = self.positions_of(ids)?;
        let mut sum = self.positions.forward(&positions)?.add(&self.words.forward(ids)?)?;
        if let Some(layer) = &self.segments {
            let first = || Tensor::ids(vec![0; ids.element_count()], ids.shape());
            sum = sum.add(&layer.forward(&segments.cloned().map_or_else(first, Ok)?)?)?;
        }
        self.dropout.forward(&self.norm.forward(&sum)?)
    }

    fn positions_of(&self, ids: &Tensor) -> Result<Tensor> {
        let rows = packed::sequences_of("BERT", ids)?;
        let limit = self.positions.weight().shape()[0] - self.first_position;
        if let Some(length) = rows.lengths().find(|length| !(1..=limit).contains(length)) {
            let expected = format!("from 1 to {limit}, the number of positions that the model has");
            return Err(Error::setting("a sequence's length", length, expected));
        }
        packed::positions_from(self.first_position as u32, rows)
    }
}

impl Module for Embeddings {
    fn visit(&self, parts: &mut Parts) {
        parts.add("word_embeddings", &self.words);
        parts.add("position_embeddings", &self.positions);
        parts.add("token_type_embeddings", &self.segments);
        parts.add("LayerNorm", &self.norm);
        parts.add("dropout", &self.dropout);
    }
}
