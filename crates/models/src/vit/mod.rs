//! The Vision Transformer, whose parameters have the names that `transformers` gives them.

mod config;

pub(crate) use config::VitConfig;
use tealight_core::{Error, Initializer, Parameter, Result, Rows, Tensor};
use tealight_nn::{Block, Conv2d, Dropout, EncoderBlock, Layer, LayerNorm, Module, Parts};

/// The layers of an `EncoderBlock`, with their names in published files and since `transformers` 5.
const BLOCK_NAMES: [(&str, [&str; 2]); 8] = [
    ("attention.query", ["attention.attention.query", "attention.q_proj"]),
    ("attention.key", ["attention.attention.key", "attention.k_proj"]),
    ("attention.value", ["attention.attention.value", "attention.v_proj"]),
    ("attention.output", ["attention.output.dense", "attention.o_proj"]),
    ("attention_norm", ["layernorm_before"; 2]),
    ("feed_forward.expand", ["intermediate.dense", "mlp.fc1"]),
    ("feed_forward.contract", ["output.dense", "mlp.fc2"]),
    ("feed_forward_norm", ["layernorm_after"; 2]),
];
/// The path of the list of blocks, likewise.
const BLOCKS: [&str; 2] = ["vit.encoder.layer.", "vit.layers."];

/// Images `[examples, channels, height, width]` to packed tokens `[tokens, width]`. Each image has a
/// class token, and then its patches row by row.
pub(crate) struct Vit {
    embeddings: Block<Embeddings>,
    blocks: Vec<Block<EncoderBlock>>,
    norm: LayerNorm,
}

impl Vit {
    /// With `keeps_class_tokens` it gives only those, and its last block does less work.
    pub fn new(config: &VitConfig, keeps_class_tokens: bool) -> Self {
        let VitConfig { width, heads, inner, layers, epsilon, .. } = *config;
        let block = |index: usize| {
            let block = EncoderBlock::new(width, heads, inner)
                .pre_norm()
                .activation(config.activation)
                .epsilon(epsilon)
                .dropout(config.hidden_dropout)
                .attention_dropout(config.attention_dropout);
            let is_cut = keeps_class_tokens && index + 1 == layers;
            Block::new(if is_cut { block.first_tokens_only() } else { block })
        };
        Self {
            embeddings: Block::new(Embeddings::new(config)),
            blocks: (0..layers).map(block).collect(),
            norm: LayerNorm::new(width).epsilon(epsilon),
        }
    }

    /// The path that a layer or a parameter has since `transformers` 5.
    pub fn newer_name(name: &str) -> String {
        let renamed = || {
            let (index, inner) = name.strip_prefix(BLOCKS[0])?.split_once('.')?;
            BLOCK_NAMES.iter().find_map(|(_, [old, new])| {
                Some(format!("{}{index}.{new}{}", BLOCKS[1], inner.strip_prefix(old)?))
            })
        };
        renamed().unwrap_or_else(|| name.into())
    }

    /// Each image's class token, `[examples, width]`.
    pub fn class_tokens(&self, images: &Tensor) -> Result<Tensor> {
        self.tokens_by_image(images)?.slice(1, 0..1)?.flatten()
    }

    /// Each image's patches in their places, `[examples, width, rows, columns]`.
    pub fn feature_map(&self, images: &Tensor) -> Result<Tensor> {
        let (tokens, [rows, columns]) =
            (self.tokens_by_image(images)?, self.embeddings.module().grid);
        let patches = tokens.slice(1, 1..1 + rows * columns)?.transpose(1, 2)?;
        patches.reshape([tokens.shape()[0], tokens.shape()[2], rows, columns])
    }

    /// `[examples, tokens, width]`.
    fn tokens_by_image(&self, images: &Tensor) -> Result<Tensor> {
        let embedded = self.embeddings.forward(images)?;
        let tokens = self.blocks.iter().try_fold(embedded, |own, block| block.forward(&own))?;
        let (examples, [rows, width]) = (images.shape()[0], [0, 1].map(|at| tokens.shape()[at]));
        self.norm.forward(&tokens)?.reshape([examples, rows / examples.max(1), width])
    }
}

impl Module for Vit {
    fn visit(&self, parts: &mut Parts) {
        let names = BLOCK_NAMES.map(|(own, [published, _])| (own, published));
        parts.add("vit.embeddings", &self.embeddings);
        for (index, block) in self.blocks.iter().enumerate() {
            parts.add_renamed(&format!("{}{index}", BLOCKS[0]), block, &names);
        }
        parts.add("vit.layernorm", &self.norm);
    }
}

/// The projected patches after a class token, each with its position's embedding.
struct Embeddings {
    class_token: Parameter,
    positions: Parameter,
    projection: Conv2d,
    dropout: Dropout,
    image_shape: [usize; 3],
    grid: [usize; 2],
}

impl Embeddings {
    fn new(config: &VitConfig) -> Self {
        let VitConfig { channels, width, image_size, patch_size, .. } = *config;
        let (grid, initializer) =
            (config.grid(), Initializer::Normal(0.0, config.initializer_range));
        Self {
            class_token: Parameter::new([1, 1, width], initializer),
            positions: Parameter::new([1, 1 + grid[0] * grid[1], width], initializer),
            projection: Conv2d::new(channels, width, patch_size).stride(patch_size),
            dropout: Dropout::new(config.hidden_dropout),
            image_shape: [channels, image_size[0], image_size[1]],
            grid,
        }
    }
}

impl Module for Embeddings {
    fn visit(&self, parts: &mut Parts) {
        parts.add("cls_token", &self.class_token);
        parts.add("position_embeddings", &self.positions);
        parts.add("patch_embeddings.projection", &self.projection);
        parts.add("dropout", &self.dropout);
    }
}

impl Layer for Embeddings {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let Some((&examples, _)) =
            images.shape().split_first().filter(|(_, own)| *own == self.image_shape)
        else {
            let ([channels, height, width], given) = (self.image_shape, images.shape());
            let problem = format!(
                "has positions for images of [examples, {channels}, {height}, {width}], but was \
                 given {given:?}. Resize them as the model's preprocessing says"
            );
            return Err(Error::shape("ViT", problem));
        };
        let (patches, width) = (self.grid[0] * self.grid[1], self.class_token.element_count());
        let projected = self.projection.forward(images)?.reshape([examples, width, patches])?;
        // The class token is the same in every image, so it joins the positions.
        let shared = self.class_token.tensor().pad(1, 0, patches, 0.0)?;
        let shared = shared.add(&self.positions.tensor())?;
        let tokens = projected.transpose(1, 2)?.pad(1, 1, 0, 0.0)?.add(&shared)?;
        let tokens = match tokens.rows() {
            Some(_) => tokens,
            None => tokens.with_rows(Rows::examples(examples))?,
        };
        self.dropout.forward(&tokens.reshape([examples * (1 + patches), width])?)
    }
}
