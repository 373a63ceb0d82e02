//! The word tokenizer in the file format of the `tokenizers` library.

use std::fmt;
use std::path::Path;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::Vocabulary;
use super::patterns::{REPLACEMENTS, WORD};
use crate::io::{read_json, write_json};
use crate::{DataError, Result};

/// The version of the library's file format.
const VERSION: &str = "1.0";

#[derive(Serialize, Deserialize)]
struct TokenizerFile<Words> {
    version: String,
    normalizer: Value,
    pre_tokenizer: Value,
    model: Model<Words>,
}

#[derive(Serialize, Deserialize)]
struct Model<Words> {
    r#type: String,
    unk_token: String,
    vocab: Words,
}

struct InIdOrder<'a>(&'a [String]);

impl Serialize for InIdOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(0u32..))
    }
}

/// The words and their ids as a list, which takes half the memory of a map.
struct Entries(Vec<(String, usize)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map from words to ids")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

// Keys are in alphabetical order, so the bytes are the same whether or not some other crate turns
// on serde_json's `preserve_order`.
fn normalizer() -> Value {
    let replacements = REPLACEMENTS.map(|(pattern, content)| {
        json!({"content": content, "pattern": {"Regex": pattern}, "type": "Replace"})
    });
    let first = [json!({"type": "Lowercase"}), json!({"type": "NFC"})];
    json!({"normalizers": ([&first[..], &replacements].concat()), "type": "Sequence"})
}

fn pre_tokenizer() -> Value {
    json!({"behavior": "Removed", "invert": true, "pattern": {"Regex": WORD}, "type": "Split"})
}

pub(super) fn save(vocabulary: &Vocabulary, path: &Path) -> Result<()> {
    let words = vocabulary.words();
    let model = Model {
        r#type: "WordLevel".to_owned(),
        unk_token: words[Vocabulary::UNKNOWN as usize].clone(),
        vocab: InIdOrder(words),
    };
    let (normalizer, pre_tokenizer) = (normalizer(), pre_tokenizer());
    write_json(
        path,
        &TokenizerFile { version: VERSION.to_owned(), normalizer, pre_tokenizer, model },
    )
}

pub(super) fn load(path: &Path) -> Result<Vocabulary> {
    let file: TokenizerFile<Entries> = read_json(path, "a word tokenizer")?;
    let refuse = |cause: &str| {
        DataError::bad_file(path, format!("{cause}. Give the file that was saved with the model"))
    };
    if file.version != VERSION {
        let problem = format!(
            "it has format version {}, and this tealight reads up to {VERSION}. Upgrade tealight",
            file.version
        );
        return Err(DataError::bad_file(path, problem));
    }
    if file.model.r#type != "WordLevel"
        || file.normalizer != normalizer()
        || file.pre_tokenizer != pre_tokenizer()
    {
        return Err(refuse("this tokenizer splits text by other rules than tealight's"));
    }
    let Entries(mut entries) = file.model.vocab;
    entries.sort_unstable_by_key(|(_, id)| *id);
    if entries.iter().enumerate().any(|(index, (_, id))| index != *id) {
        return Err(refuse("its ids have gaps or repeats"));
    }
    let vocabulary = Vocabulary::from_words(entries.into_iter().map(|(word, _)| word).collect())
        .ok_or_else(|| refuse("its ids 0 and 1 are not <pad> and <unk>"))?;
    if (0..).zip(vocabulary.words()).any(|(id, word)| vocabulary.id(word) != Some(id)) {
        return Err(refuse("it has a word twice"));
    }
    Ok(vocabulary)
}
