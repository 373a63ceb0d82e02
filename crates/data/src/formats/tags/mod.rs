//! Texts whose words have tags: CoNLL columns, or rows of words and tags or of text and spans.

mod conll;
mod entity;
mod options;
mod row;
mod scan;
mod tag_set;
mod texts;
mod windows;
mod words;

pub use entity::{Entity, TaggedText};
pub use scan::TaggedTextsBuilder;
pub use tag_set::TagSet;
pub use texts::TaggedTexts;
pub use windows::{WordWindow, WordWindows};
pub use words::word_ranges;
