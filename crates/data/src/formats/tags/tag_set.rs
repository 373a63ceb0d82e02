//! A tagger's labels, and which of them each word of an entity gets.

use std::collections::{BTreeSet, HashMap};

use super::entity::Prefix::{Begin, End, Inside, Outside, Single};
use super::entity::{Entity, NO_TYPE, Prefix, Tag, TaggedText};
use crate::io::quoted;
use crate::{DataError, Result};

/// The labels of a tagger, in the order of its logits.
///
/// ```
/// # use tealight_data::TagSet;
/// let tags = TagSet::of_types(["PER"]);
/// assert_eq!(tags.labels(), ["O", "B-PER", "I-PER"]);
/// assert_eq!(tags.entities([0, 1, 2])[0].words, 1..3);
/// ```
#[derive(Clone, Debug)]
pub struct TagSet {
    labels: Vec<String>,
    tags: Vec<Tag>,
    ids: HashMap<Tag, u32>,
}

impl TagSet {
    /// A model's labels, in any scheme. One without a prefix, such as `PER`, is read as `I-PER`.
    pub fn new(labels: impl IntoIterator<Item: Into<String>>) -> Self {
        let labels: Vec<String> = labels.into_iter().map(Into::into).collect();
        let tags = Vec::from_iter(labels.iter().map(|label| Tag::of_label(label)));
        Self { ids: tags.iter().cloned().zip(0..).collect(), labels, tags }
    }

    /// IOB2: `O`, and then `B-` and `I-` for each type.
    pub fn of_types(types: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let labels = types.into_iter().flat_map(|name| {
            ["B", "I"].map(|prefix| match name.as_ref() {
                NO_TYPE => prefix.into(),
                name => format!("{prefix}-{name}"),
            })
        });
        Self::new(["O".to_owned()].into_iter().chain(labels))
    }

    /// The labels, for a model's configuration.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The types whose entities these labels can mark, sorted. Without an `O` there are none.
    pub fn types(&self) -> Vec<&str> {
        let has_outside = self.id(&[Outside], NO_TYPE).is_some();
        let inside = self.tags.iter().filter(|tag| has_outside && tag.prefix == Inside);
        BTreeSet::from_iter(inside.map(|tag| tag.label.as_str())).into_iter().collect()
    }

    /// The entities that a label's index for each word marks. An index without a label is an `O`.
    pub fn entities(&self, ids: impl IntoIterator<Item = usize>) -> Vec<Entity> {
        let outside = Tag::new(Outside, NO_TYPE);
        Entity::decode(ids.into_iter().map(|id| self.tags.get(id).unwrap_or(&outside)))
    }

    /// Each word's label.
    pub(super) fn targets(&self, text: &TaggedText) -> Result<Vec<u32>> {
        let missing = |what: &str| {
            DataError::bad_option("labels", format!("the model has no label for {}", quoted(what)))
        };
        let outside = self.id(&[Outside], NO_TYPE).ok_or_else(|| missing("O"))?;
        let mut targets = vec![outside; text.words.len()];
        for Entity { label, words } in &text.entities {
            for word in words.clone() {
                let choices: &[Prefix] = match (word == words.start, word + 1 == words.end) {
                    (true, true) => &[Single, Begin, Inside],
                    (true, false) => &[Begin, Inside],
                    (false, true) => &[End, Inside],
                    (false, false) => &[Inside],
                };
                targets[word] = self.id(choices, label).ok_or_else(|| missing(label))?;
            }
        }
        Ok(targets)
    }

    /// The first of `choices` that the scheme has.
    fn id(&self, choices: &[Prefix], label: &str) -> Option<u32> {
        choices.iter().find_map(|&prefix| self.ids.get(&Tag::new(prefix, label)).copied())
    }
}
