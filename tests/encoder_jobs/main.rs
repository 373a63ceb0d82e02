//! Classifying, tagging, embedding and answering with pretrained encoders.

mod classify;
mod roberta;
mod tag;
