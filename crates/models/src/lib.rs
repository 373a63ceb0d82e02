//! The built-in models of tealight, with their decoding.

// The derive names the crate of `Module` as users do.
extern crate tealight_nn as tealight;

mod beam;
mod bert;
mod hub;
mod pretrained;
mod reader;
mod sampling;
mod seq2seq;

pub use beam::BeamSearch;
pub use bert::{Bert, BertConfig, BertForQuestionAnswering, BertForSequenceClassification};
pub use hub::Hub;
pub use pretrained::{LoadReport, Pretrained, PretrainedError, PretrainedModel};
pub use reader::{Answer, Reader, SquadScores};
pub use sampling::Sampling;
pub use seq2seq::Seq2Seq;
