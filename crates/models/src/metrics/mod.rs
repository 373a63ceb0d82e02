//! Scores of decoded outputs.

mod bleu;
mod entities;
mod squad;

pub use bleu::Bleu;
pub use entities::EntityScores;
pub use squad::SquadScores;
