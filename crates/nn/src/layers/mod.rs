//! The built-in layers. Formulas and parameter names follow PyTorch; initial weights follow Keras,
//! except those of convolutions.

/// Implements `Module` and `Layer` for a newtype by calling its field.
macro_rules! delegate_layer {
    ($layer:ty) => {
        impl crate::Module for $layer {
            fn visit(&self, parts: &mut crate::Parts) {
                self.0.visit(parts);
            }
        }

        impl crate::Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.0.forward(input)
            }
        }
    };
}

mod attention;
mod candle;
mod channel_norm;
mod convolution;
mod decoder_block;
mod dense;
mod dropout;
mod embedding;
mod encoder_block;
mod feed_forward;
mod flatten;
mod gated_feed_forward;
mod grouped_attention;
mod head;
mod lambda;
mod layer_norm;
mod pooling;
mod recurrent;
mod rms_norm;
mod sequential;
mod upsample;

pub use attention::MultiHeadAttention;
pub use candle::{CandleLayer, max_pool2d};
pub use channel_norm::{BatchNorm, FusedNorm, GroupNorm};
pub use convolution::{Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d};
pub use decoder_block::DecoderBlock;
pub use dense::Dense;
pub use dropout::Dropout;
pub use embedding::{CpuEmbedding, Embedding};
pub use encoder_block::EncoderBlock;
pub use feed_forward::FeedForward;
pub use flatten::Flatten;
pub use gated_feed_forward::GatedFeedForward;
pub use grouped_attention::GroupedQueryAttention;
pub use head::SoftmaxHead;
pub use lambda::Lambda;
pub use layer_norm::LayerNorm;
pub use pooling::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d,
    AvgPool2d, MaxPool1d, MaxPool2d,
};
pub use recurrent::{Bidirectional, Gru, Lstm, LstmState};
pub use rms_norm::RmsNorm;
pub use sequential::Sequential;
pub use upsample::Upsample;

pub use crate::module::BatchStatistics;

crate::debug_modules!(Bidirectional, CandleLayer, CpuEmbedding, DecoderBlock, Dense, Dropout);
crate::debug_modules!(Embedding, EncoderBlock, FeedForward, Gru, Lambda, LayerNorm, Lstm);
crate::debug_modules!(MultiHeadAttention, Sequential, SoftmaxHead);
crate::debug_modules!(GatedFeedForward, GroupedQueryAttention, RmsNorm);
