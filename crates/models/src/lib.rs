//! The built-in models of tealight. Each architecture has a folder, and imports `pretrained`,
//! `generate` and `metrics`, which know no architecture.

// `#[derive(Module)]` refers to the crate of `Module` as `tealight`.
extern crate tealight_nn as tealight;

mod bert;
mod decoder;
mod export;
mod generate;
mod image;
mod metrics;
mod packed;
mod pretrained;
mod resnet;
mod seq2seq;
mod transformer;
mod vit;

pub use bert::{
    Bert, BertConfig, BertForQuestionAnswering, BertForSequenceClassification,
    BertForTokenClassification, Pretrained, PretrainedModel,
};
pub use bert::{EmbeddingConfig, Pooling};
pub use decoder::{
    Decoder, DecoderConfig, DecoderFamily, PretrainedDecoder, RotaryPositions, RotaryScaling,
};
pub use export::{Export, GgufType};
pub use generate::{Answer, Answerer, BeamSearch, Beams, Generator, Prefixes, Sampling};
pub use image::{ImageBackbone, ImageClassifier, ImageClassifierBuilder};
pub use metrics::{Bleu, EntityScores, SquadScores};
pub use pretrained::LoadReport;
pub use seq2seq::Seq2Seq;
pub use tealight_hub::{FileSet, Hub, HubError, ShardIndex};
pub use transformer::{Transformer, TransformerConfig, TransformerPreset, Translator};

tealight_nn::debug_modules!(Bert, BertForQuestionAnswering, BertForSequenceClassification);
tealight_nn::debug_modules!(BertForTokenClassification, Decoder, Seq2Seq, Transformer);
tealight_nn::debug_modules!(ImageBackbone, ImageClassifier);

/// Building a block allocates a little, so a damaged file must not be able to ask for billions.
const MAX_LAYERS: usize = 1000;
/// Far beyond any real model, and small enough that a product of two sizes cannot overflow.
const MAX_SIZE: usize = 1 << 28;
