//! Scores of decoded outputs.

mod bleu;
mod squad;

pub use bleu::Bleu;
pub use squad::SquadScores;
