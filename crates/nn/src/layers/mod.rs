//! The built-in layers. Formulas and parameter names are PyTorch's; first weights are Keras's.

mod bidirectional;
mod candle;
mod dense;
mod dropout;
mod embedding;
mod gru;
mod head;
mod lstm;
mod recurrent;
mod sequential;

pub use bidirectional::Bidirectional;
pub use candle::CandleLayer;
pub use dense::Dense;
pub use dropout::Dropout;
pub use embedding::{CpuEmbedding, Embedding};
pub use gru::Gru;
pub use head::SoftmaxHead;
pub use lstm::{Lstm, LstmState};
pub use sequential::Sequential;
