//! One decoder for Llama, Mistral, Qwen2, Qwen3 and Gemma 3.

mod block;
mod config;
mod family;
mod generation;
mod model;
mod options;
mod positions;
mod pretrained;
mod stop_ids;
mod tensors;
mod untrained;

pub use config::DecoderConfig;
pub use family::DecoderFamily;
pub use model::Decoder;
pub use positions::{RotaryPositions, RotaryScaling};
pub use pretrained::PretrainedDecoder;
