//! The word, position and segment embeddings.

use tealight_core::{Device, Error, Result, Tensor};
use tealight_nn::{Block, Dropout, Embedding, Layer, LayerNorm, Module, Parts};

use super::{BertConfig, config::Sizes};
use crate::packed;

pub(super) struct Embeddings {
    words: Block<Embedding>,
    positions: Embedding,
    segments: Option<Embedding>,
    norm: LayerNorm,
    dropout: Dropout,
}

impl Embeddings {
    pub fn new(config: &BertConfig) -> Self {
        let Sizes { vocabulary, positions, segments, width, .. } = config.sizes;
        Self {
            words: Block::new(Embedding::new(vocabulary, width)),
            positions: Embedding::new(positions, width),
            segments: (!config.family.is_distilled()).then(|| Embedding::new(segments, width)),
            norm: LayerNorm::new(width).epsilon(config.epsilon),
            dropout: Dropout::new(config.dropout.hidden),
        }
    }

    pub fn words_on(self, device: Device) -> Self {
        Self { words: self.words.on(device), ..self }
    }

    /// Without `segments`, every token is in segment 0.
    pub fn forward(&self, ids: &Tensor, segments: Option<&Tensor>) -> Result<Tensor> {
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
        let limit = self.positions.weight().shape()[0];
        if let Some(length) = rows.lengths().find(|length| !(1..=limit).contains(length)) {
            let expected = format!("from 1 to {limit}, the number of positions that the model has");
            return Err(Error::setting("a sequence's length", length, expected));
        }
        packed::positions(rows)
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
