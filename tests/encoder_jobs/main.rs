//! Classifying, tagging, embedding and answering with pretrained encoders.

mod classify;
mod contrastive;
mod embed;
mod qa;
mod roberta;
mod stored;
mod tag;
