//! BERT and DistilBERT, whose parameters have the names that `transformers` gives them.

mod config;
mod encoder;
mod family;
mod heads;
mod pretrained;

pub use config::BertConfig;
pub use encoder::Bert;
pub use heads::{BertForQuestionAnswering, BertForSequenceClassification};
pub use pretrained::{Pretrained, PretrainedModel};
