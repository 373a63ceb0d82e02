//! BERT, DistilBERT and RoBERTa, whose parameters have the names that `transformers` gives them.

mod config;
mod embedding;
mod encoder;
mod family;
mod heads;
mod pretrained;

pub use config::BertConfig;
pub use embedding::{EmbeddingConfig, Pooling};
pub use encoder::Bert;
pub use heads::{
    BertForQuestionAnswering, BertForSequenceClassification, BertForTokenClassification,
};
pub use pretrained::{Pretrained, PretrainedModel};
