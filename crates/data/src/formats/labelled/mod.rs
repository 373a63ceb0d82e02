//! Texts, or pairs of texts, with one label, several labels or a number each.

mod columns;
mod inference;
mod labels;
mod scan;
mod schema;
mod texts;

pub use scan::LabelledTextsBuilder;
pub use schema::{LabelType, TextSchema};
pub use texts::LabelledTexts;
