//! Reads a `tokenizer.json` straight into the library's tables.
//!
//! The library's own reader holds the vocabulary and the merges several times over, as JSON trees.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::json;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{AddedToken, ModelWrapper, Tokenizer};

use super::settings::Object;
use crate::tokenizers::library::{self, guarded};

/// The memory that one token takes: a slot and a string in each of two tables.
const ID_BYTES: usize = 200;
/// A unigram model also has a tree of its tokens' bytes.
const UNIGRAM_ID_BYTES: usize = 1200;
/// A slot in a table that may be less than half full.
const MERGE_BYTES: usize = 40;

#[derive(Deserialize)]
pub(super) struct Definition {
    model: Model,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    /// The normaliser, the pre-tokenizer and the other small parts.
    #[serde(flatten)]
    parts: Object,
}

pub(super) struct Built {
    pub tokenizer: Tokenizer,
    /// One more than the largest id, without the added tokens.
    pub id_count: usize,
    pub table_bytes: usize,
}

impl Definition {
    pub fn build(self) -> tokenizers::Result<Built> {
        let Self { model, added_tokens, mut parts } = self;
        let (id_count, table_bytes) = model.sizes()?;
        parts.retain(|key, _| key != "truncation" && key != "padding");
        parts.insert("model".into(), json!({"type": "BPE", "vocab": {}, "merges": []}));
        let mut tokenizer = library::build(parts.into())?;
        guarded(|| tokenizer.with_model(model.build()?).add_tokens(added_tokens))?;
        Ok(Built { tokenizer, id_count, table_bytes })
    }
}

/// The options of every kind of model. BPE's `dropout` is left out, so that ids never vary.
#[derive(Deserialize)]
struct Model {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Vocabulary,
    merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

impl Model {
    /// One more than the largest id, and the memory that the tables will take.
    fn sizes(&self) -> tokenizers::Result<(usize, usize)> {
        match &self.vocab {
            Vocabulary::Scores(scores) => Ok((scores.len(), scores.len() * UNIGRAM_ID_BYTES)),
            Vocabulary::Ids(ids) => {
                let largest = ids.values().copied().max();
                library::check_ids(ids.len(), largest.map(u64::from))?;
                let merges = self.merges.as_ref().map_or(0, Vec::len);
                let bytes = ids.len() * ID_BYTES + merges * MERGE_BYTES;
                Ok((largest.map_or(0, |id| id as usize + 1), bytes))
            }
        }
    }

    fn build(self) -> tokenizers::Result<ModelWrapper> {
        // Old files do not name the kind.
        let kind = self.kind.as_deref().unwrap_or(match self.vocab {
            Vocabulary::Scores(_) => "Unigram",
            _ if self.merges.is_some() => "BPE",
            _ if self.max_input_chars_per_word.is_some() => "WordPiece",
            _ => "WordLevel",
        });
        let byte_fallback = self.byte_fallback == Some(true);
        let missing = |key| format!("its {kind} model has no `{key}`");
        Ok(match (kind, self.vocab) {
            ("BPE", Vocabulary::Ids(ids)) => {
                let merges = self.merges.ok_or_else(|| missing("merges"))?;
                let merges = merges.into_iter().map(|Merge(pair)| pair).collect();
                // The cache of words is kept for each thread and never freed, so there is none.
                let mut builder = (BPE::builder().vocab_and_merges(ids, merges).cache_capacity(0))
                    .fuse_unk(self.fuse_unk == Some(true))
                    .byte_fallback(byte_fallback)
                    .ignore_merges(self.ignore_merges == Some(true));
                if let Some(token) = self.unk_token {
                    builder = builder.unk_token(token);
                }
                if let Some(prefix) = self.continuing_subword_prefix {
                    builder = builder.continuing_subword_prefix(prefix);
                }
                if let Some(suffix) = self.end_of_word_suffix {
                    builder = builder.end_of_word_suffix(suffix);
                }
                builder.build()?.into()
            }
            ("WordPiece", Vocabulary::Ids(ids)) => {
                let (prefix, most) =
                    (self.continuing_subword_prefix, self.max_input_chars_per_word);
                (WordPiece::builder().vocab(ids))
                    .unk_token(self.unk_token.ok_or_else(|| missing("unk_token"))?)
                    .continuing_subword_prefix(
                        prefix.ok_or_else(|| missing("continuing_subword_prefix"))?,
                    )
                    .max_input_chars_per_word(
                        most.ok_or_else(|| missing("max_input_chars_per_word"))?,
                    )
                    .build()?
                    .into()
            }
            ("WordLevel", Vocabulary::Ids(ids)) => {
                let unknown = self.unk_token.ok_or_else(|| missing("unk_token"))?;
                WordLevel::builder().vocab(ids).unk_token(unknown).build()?.into()
            }
            ("Unigram", Vocabulary::Scores(scores)) => {
                Unigram::from(scores, self.unk_id, byte_fallback)?.into()
            }
            _ => return Err(format!("its vocabulary is not that of a known {kind:?} model").into()),
        })
    }
}

enum Vocabulary {
    Ids(Vocab),
    Scores(Vec<(String, f64)>),
}

struct Merge((String, String));

// serde's untagged enums would first copy the whole value, so these two have visitors.
impl<'de> Deserialize<'de> for Vocabulary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(VocabularyVisitor)
    }
}

struct VocabularyVisitor;

impl<'de> Visitor<'de> for VocabularyVisitor {
    type Value = Vocabulary;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("tokens with their ids or their scores")
    }

    fn visit_map<A: MapAccess<'de>>(self, ids: A) -> Result<Vocabulary, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(ids)).map(Vocabulary::Ids)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, scores: A) -> Result<Vocabulary, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(scores)).map(Vocabulary::Scores)
    }
}

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a merge of two tokens")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Merge, E> {
        let pair = text.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge((pair.0.into(), pair.1.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Merge, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(pair)).map(Merge)
    }
}
