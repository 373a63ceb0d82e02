//! The built-in models of tealight, with their decoding.

// The derive names the crate of `Module` as users do.
extern crate tealight_nn as tealight;

mod beam;
mod sampling;
mod seq2seq;

pub use beam::BeamSearch;
pub use sampling::Sampling;
pub use seq2seq::Seq2Seq;
