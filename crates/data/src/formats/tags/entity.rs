//! Tags, and the entities that they mark.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The type of a tag that has none, such as a bare `B`. It is seqeval's name too.
pub(super) const NO_TYPE: &str = "_";

/// Where a word is in its entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Prefix {
    Outside,
    Begin,
    Inside,
    End,
    Single,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tag {
    pub prefix: Prefix,
    pub label: String,
}

impl Tag {
    pub fn new(prefix: Prefix, label: &str) -> Self {
        Self { prefix, label: label.into() }
    }

    /// BILOU's `L-` and `U-`, and BMES's `M-`, are other names for `E-`, `S-` and `I-`.
    pub fn parse(tag: &str) -> Option<Self> {
        let (letter, label) = match tag.trim().split_once('-') {
            Some((letter, label)) => (letter, label.trim()),
            None => (tag.trim(), NO_TYPE),
        };
        let prefix = match (&*letter.to_ascii_uppercase(), label) {
            (_, "") => return None,
            ("O", NO_TYPE) => Prefix::Outside,
            ("B", _) => Prefix::Begin,
            ("I", _) => Prefix::Inside,
            ("E", _) => Prefix::End,
            ("S", _) => Prefix::Single,
            (_, NO_TYPE) => return None,
            ("M", _) => Prefix::Inside,
            ("L", _) => Prefix::End,
            ("U", _) => Prefix::Single,
            _ => return None,
        };
        Some(Self::new(prefix, label))
    }

    /// A model's label. One without a prefix, such as `PER`, is read as `I-PER`.
    pub fn of_label(label: &str) -> Self {
        Self::parse(label).unwrap_or_else(|| Self::new(Prefix::Inside, label))
    }
}

/// A run of words that has a type, such as a person's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entity {
    /// The type, such as `PER`.
    pub label: String,
    /// The words, counted from 0.
    pub words: Range<usize>,
}

impl Entity {
    /// The entities that one tag for each word marks, in IOB1, IOB2 or BIOES. As by default in
    /// seqeval, a tag that continues nothing begins an entity.
    ///
    /// ```
    /// # use tealight_data::Entity;
    /// let entities = Entity::from_tags(["B-PER", "I-PER", "O", "I-LOC"]);
    /// assert_eq!((&*entities[1].label, entities[1].words.clone()), ("LOC", 3..4));
    /// ```
    pub fn from_tags(tags: impl IntoIterator<Item: AsRef<str>>) -> Vec<Self> {
        Self::decode(&Vec::from_iter(tags.into_iter().map(|tag| Tag::of_label(tag.as_ref()))))
    }

    pub(super) fn decode<'a>(tags: impl IntoIterator<Item = &'a Tag>) -> Vec<Self> {
        let (mut entities, mut is_open) = (Vec::<Self>::new(), false);
        for (word, Tag { prefix, label }) in tags.into_iter().enumerate() {
            match (prefix, entities.last_mut()) {
                (Prefix::Outside, _) => {}
                (Prefix::Inside | Prefix::End, Some(last)) if is_open && last.label == *label => {
                    last.words.end = word + 1;
                }
                _ => entities.push(Self { label: label.clone(), words: word..word + 1 }),
            }
            is_open = matches!(prefix, Prefix::Begin | Prefix::Inside);
        }
        entities
    }
}

/// A sentence or a document of [`TaggedTexts`](crate::TaggedTexts).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaggedText {
    /// There is at least one.
    pub words: Vec<String>,
    /// In order. They do not overlap.
    pub entities: Vec<Entity>,
}
