//! The decoder: an embedding, the blocks, a norm and a head.

use std::iter::zip;
use std::sync::OnceLock;

use tealight_core::internal::ParameterExt;
use tealight_core::{
    Device, Error, ErrorKind, KvCache, Parameter, Pass, Precision, Result, Tensor,
};
use tealight_nn::{Adapters, Block, Embedding, Layer, Lora, Module, Parts, RmsNorm, SoftmaxHead};

use super::block::{DecoderLayer, new_norm};
use super::{DecoderConfig, DecoderFamily};
use crate::packed;

/// A causal language model: packed ids `[tokens]` to the next tokens' logits `[tokens, vocabulary]`.
///
/// The logits are lazy. A cross-entropy computes them in tiles, and only for the rows whose label
/// is not [`IGNORED_LABEL`](tealight_core::IGNORED_LABEL). Parameters are named as in `transformers`.
///
/// ```
/// # use tealight_models::{Decoder, DecoderConfig};
/// # use tealight_nn::Module;
/// let model = Decoder::new(&DecoderConfig::smollm2_135m());
/// assert_eq!(model.parameter_count(), 134_515_008);
/// assert_eq!(model.named_parameters()[2].0, "model.layers.0.self_attn.q_proj.weight");
/// ```
pub struct Decoder {
    config: DecoderConfig,
    embedding: Block<Embedding>,
    blocks: Vec<Block<DecoderLayer>>,
    norm: RmsNorm,
    pub(super) head: Block<SoftmaxHead>,
    is_loaded: OnceLock<()>,
}

impl Decoder {
    /// A model with random weights, which [`PretrainedDecoder::load`](crate::PretrainedDecoder::load)
    /// replaces.
    pub fn new(config: &DecoderConfig) -> Self {
        let (vocabulary, width) = (config.vocabulary_size(), config.width());
        let embedding = Embedding::new(vocabulary, width);
        let head = match config.is_tied() {
            true => SoftmaxHead::tied_to(&embedding),
            false => SoftmaxHead::new(width, vocabulary),
        };
        let block = |layer| Block::new(DecoderLayer::new(config, layer));
        Self {
            config: config.clone(),
            embedding: embedding.precision(Precision::F32),
            blocks: (0..config.layer_count()).map(block).collect(),
            norm: new_norm(config, width),
            head: Block::new(head.without_bias().mixed().skip_ignored_rows()),
            is_loaded: OnceLock::new(),
        }
    }

    /// Makes each block [recomputed](Block::recomputed). Default: the planner decides.
    #[must_use]
    pub fn recomputed_blocks(self) -> Self {
        Self { blocks: self.blocks.into_iter().map(Block::recomputed).collect(), ..self }
    }

    /// The configuration that the model was built from.
    pub fn config(&self) -> &DecoderConfig {
        &self.config
    }

    /// The usual adapters: one on every linear layer of the blocks, with an alpha of twice the rank.
    pub fn lora(&self, rank: usize) -> Lora {
        Lora::new(rank).alpha(2.0 * rank as f32)
    }

    /// The matrices of the blocks' linear layers, without any adapters.
    pub fn block_weights(&self) -> Vec<Parameter> {
        let all = self.blocks.iter().flat_map(Module::named_parameters);
        let matrices =
            all.filter(|(name, own)| own.shape().len() == 2 && !Adapters::is_adapter(name));
        matrices.map(|(_, own)| own).collect()
    }

    /// What the head gets: packed ids `[tokens]` to `[tokens, width]`, after the last norm.
    pub fn hidden_states(&self, ids: &Tensor) -> Result<Tensor> {
        self.through_blocks(ids, |block, tokens| block.forward(tokens))
    }

    /// [`forward`](Layer::forward), in which the CPU computes a beginning that sequences have in
    /// common only once, such as a system prompt. The result differs by rounding alone.
    ///
    /// Nothing is shared under dropout, which is each sequence's own. The loss must be a sum over
    /// the sequences, as [`cross_entropy`](Tensor::cross_entropy) is.
    pub fn forward_sharing_prefixes(&self, ids: &Tensor) -> Result<Tensor> {
        let is_alone = packed::sequences_of("a decoder", ids)?.example_count() < 2;
        let has_dropout = || self.config.attention_dropout > 0.0 || Adapters::have_dropout(self);
        if is_alone || !self.device().is_cpu() || (Pass::is_training() && has_dropout()) {
            return self.forward(ids);
        }
        // The blocks get the ids even if nothing repeats, so that a dry run counts them.
        self.head.forward(&self.through_blocks(ids, |block, tokens| {
            let [tokens] = block.call([tokens, ids], |layer, [tokens, ids]| {
                Ok([layer.run_sharing_prefixes(tokens, ids)?])
            })?;
            Ok(tokens)
        })?)
    }

    fn through_blocks(
        &self,
        ids: &Tensor,
        run: impl Fn(&Block<DecoderLayer>, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let longest = packed::sequences_of("a decoder", ids)?.lengths().max();
        self.expect_length("a sequence's length", longest.unwrap_or(0))?;
        let embedded = self.embed(ids)?;
        self.norm
            .forward(&self.blocks.iter().try_fold(embedded, |tokens, block| run(block, &tokens))?)
    }

    /// The logits `[rows, vocabulary]` at these places in the packed `ids`. No others are computed.
    pub fn logits_at(&self, ids: &Tensor, rows: &[u32]) -> Result<Tensor> {
        let rows = Tensor::ids(rows, [rows.len()])?;
        self.head.forward(&self.hidden_states(ids)?.index_select(0, &rows)?)
    }

    /// [`hidden_states`](Self::hidden_states) of the ids that follow those in the blocks' caches.
    pub(super) fn hidden_states_after(
        &self,
        ids: &Tensor,
        caches: &mut [KvCache],
    ) -> Result<Tensor> {
        let mut tokens = self.embed(ids)?;
        for (block, cache) in zip(&self.blocks, caches) {
            // A block's plan may run it twice or in groups, which would fill the cache wrongly.
            tokens = block.module().run(&tokens, Some(cache))?;
        }
        self.norm.forward(&tokens)
    }

    pub(super) fn device(&self) -> Device {
        self.norm.weight().device()
    }

    pub(super) fn expect_length(&self, setting: &'static str, length: usize) -> Result<()> {
        let limit = self.config.max_length();
        (length <= limit).then_some(()).ok_or_else(|| {
            let expected = format!("at most {limit}, the number of positions that the model has");
            Error::setting(setting, length, expected)
        })
    }

    fn embed(&self, ids: &Tensor) -> Result<Tensor> {
        self.expect_loaded()?;
        let tokens = self.embedding.forward(ids)?;
        match self.config.family() {
            DecoderFamily::Gemma3 => tokens.scale((self.config.width() as f32).sqrt()),
            _ => Ok(tokens),
        }
    }

    /// Fails if the pretrained weights were not loaded: the output would be silently wrong.
    fn expect_loaded(&self) -> Result<()> {
        let (Some(name), None) = (&self.config.required_weights, self.is_loaded.get()) else {
            return Ok(());
        };
        if self.embedding.module().weight().is_as_initialised() {
            return Err(ErrorKind::Model.error(format!(
                "the model was built from the configuration of `{name}`, but its weights are still \
                 random. Make it with `PretrainedDecoder::model`. To start from random weights, \
                 build it from `DecoderConfig::with_random_weights`"
            )));
        }
        self.is_loaded.get_or_init(|| ());
        Ok(())
    }
}

impl Module for Decoder {
    fn visit(&self, parts: &mut Parts) {
        parts.add("model.embed_tokens", &self.embedding);
        parts.add("model.layers", &self.blocks);
        parts.add("model.norm", &self.norm);
        parts.add("lm_head", &self.head);
    }
}

impl Layer for Decoder {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.hidden_states(ids)?)
    }
}
