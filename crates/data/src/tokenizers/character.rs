//! Character-level vocabularies.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::unknown::{check_known, check_text};
use crate::Result;
use crate::io::{normal_form, parse_versioned_json, read_text, write_json};

/// The id of the first character, after the four special tokens.
const FIRST_CHARACTER: u32 = 4;

/// The characters of one language: four special tokens, and then characters in Unicode's order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CharacterVocabulary {
    characters: Vec<char>,
}

#[expect(clippy::len_without_is_empty, reason = "the special tokens are always there")]
impl CharacterVocabulary {
    /// The id kept for padding. No text gives it.
    pub const PADDING: u32 = 0;
    /// The id of every character that is not in the vocabulary.
    pub const UNKNOWN: u32 = 1;
    /// The decoder's first input.
    pub const START: u32 = 2;
    /// The decoder's last target.
    pub const STOP: u32 = 3;

    /// The number of ids, special tokens included: the size of an embedding or a head.
    pub fn len(&self) -> usize {
        FIRST_CHARACTER as usize + self.characters.len()
    }

    /// A sentence's ids, without special tokens. As in a scan, it is trimmed and put in NFC first.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.ids(&normal_form(text)).collect()
    }

    /// Refuses a sentence of which more than half the characters are unknown.
    pub fn check_known(&self, text: &str) -> Result<()> {
        check_text(text, &self.encode(text), Self::UNKNOWN, "characters")
    }

    /// The text up to the first stop token, without padding or start. An unknown id is `�`.
    pub fn decode(&self, ids: &[u32]) -> String {
        let character = |id: u32| self.characters.get(id.checked_sub(FIRST_CHARACTER)? as usize);
        ids.iter()
            .take_while(|&&id| id != Self::STOP)
            .filter(|&&id| id != Self::PADDING && id != Self::START)
            .map(|&id| character(id).copied().unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }

    /// The ids of text that is already in its normal form.
    pub(crate) fn ids(&self, text: &str) -> impl Iterator<Item = u32> {
        text.chars().map(|character| {
            let index = self.characters.binary_search(&character);
            index.map_or(Self::UNKNOWN, |index| FIRST_CHARACTER + index as u32)
        })
    }
}

/// Makes a vocabulary from its characters, which must be in Unicode's order.
impl TryFrom<String> for CharacterVocabulary {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let characters: Vec<char> = text.chars().collect();
        if !characters.is_sorted_by(|left, right| left < right) {
            return Err("the characters are out of order or repeated");
        }
        Ok(Self { characters })
    }
}

/// The vocabulary's characters, in the order of their ids.
impl From<CharacterVocabulary> for String {
    fn from(vocabulary: CharacterVocabulary) -> Self {
        vocabulary.characters.into_iter().collect()
    }
}

/// Counts characters.
#[derive(Default)]
pub(crate) struct CharacterCounter {
    /// Indexed by code point, for the Basic Multilingual Plane.
    common: Vec<u64>,
    rare: BTreeMap<char, u64>,
}

impl CharacterCounter {
    pub fn add(&mut self, text: &str) {
        for character in text.chars() {
            let Ok(code) = u16::try_from(character).map(usize::from) else {
                *self.rare.entry(character).or_default() += 1;
                continue;
            };
            if code >= self.common.len() {
                self.common.resize(code + 1, 0);
            }
            self.common[code] += 1;
        }
    }

    pub fn finish(self) -> CharacterCounts {
        let seen = (0..).zip(self.common).filter(|&(_, count)| count > 0);
        let common = seen.filter_map(|(code, count)| Some((char::from_u32(code)?, count)));
        CharacterCounts(common.chain(self.rare).collect())
    }
}

/// How often each character occurs, in Unicode's order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CharacterCounts(Vec<(char, u64)>);

impl CharacterCounts {
    pub fn vocabulary(&self) -> CharacterVocabulary {
        CharacterVocabulary { characters: self.0.iter().map(|&(character, _)| character).collect() }
    }

    pub fn check_known(&self, vocabulary: &CharacterVocabulary, units: &str) -> Result<(), String> {
        let is_unknown = |character| vocabulary.characters.binary_search(character).is_err();
        let unknown = self.0.iter().filter(|(character, _)| is_unknown(character));
        let all = self.0.iter().map(|(_, count)| count).sum();
        check_known(unknown.map(|(_, count)| count).sum(), all, units)
    }
}

/// The `format` field of the saved file. A new layout adds a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Format {
    #[serde(rename = "tealight-characters-1")]
    Version1,
}

/// The vocabularies of both sides, to save with a model and to read other files with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PairVocabularies {
    format: Format,
    source: CharacterVocabulary,
    target: CharacterVocabulary,
}

impl PairVocabularies {
    pub(crate) fn new(source: CharacterVocabulary, target: CharacterVocabulary) -> Self {
        Self { format: Format::Version1, source, target }
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, what) = (path.as_ref(), "a pair of character vocabularies");
        parse_versioned_json(&read_text(path)?, path, what, "tealight-characters", 1)
    }

    /// Writes both vocabularies as JSON.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_json(path.as_ref(), self)
    }

    /// The characters that the encoder reads.
    pub fn source(&self) -> &CharacterVocabulary {
        &self.source
    }

    /// The characters that the decoder writes.
    pub fn target(&self) -> &CharacterVocabulary {
        &self.target
    }
}
