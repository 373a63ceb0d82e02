//! Classifying, tagging, embedding and answering with pretrained encoders.

mod roberta;
mod tag;
