//! The subword tokenizer: byte-level BPE that is learnt here, or any `tokenizer.json`.

mod byte_level;
mod definition;
mod encoder;
mod learn;
mod merges;
mod sample;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokenizers::{AddedToken, Model, ModelWrapper, Tokenizer};

use self::byte_level::{byte_level, runs};
use self::definition::{START, STOP, WordByWord};
use self::encoder::INFERENCE_CACHE_WORDS;
pub(crate) use self::encoder::{Encoder, SCAN_CACHE_WORDS};
pub(crate) use self::learn::{check_vocabulary_limit, learn};
pub(crate) use self::sample::CorpusSample;
use super::UnknownCounts;
use crate::fingerprint::Fingerprint;
use crate::io::{LineReader, MemoryCharge, normal_form, read_json, write_json};
use crate::tokenizers::library::{self, LIBRARY_BYTES, encode_error, guarded};
use crate::{DataError, Files, Result};

/// The memory that one id takes in the library's tables and in the JSON.
const ID_BYTES: usize = 320;

/// One vocabulary of subwords for both languages, in the format of the `tokenizers` library.
/// [`SubwordPairs`](crate::SubwordPairs) learns one. Cloning is cheap.
///
/// Text that looks like a special token, such as `</s>`, is encoded as ordinary text.
#[derive(Clone)]
pub struct SubwordTokenizer(Arc<Subwords>);

struct Subwords {
    tokenizer: Tokenizer,
    /// The tokenizer as JSON, with the vocabulary in the order of the ids.
    json: String,
    len: usize,
    start: u32,
    stop: u32,
    unknown: Option<u32>,
    word_by_word: WordByWord,
    has_learnt_pipeline: bool,
    _charge: MemoryCharge,
}

#[expect(clippy::len_without_is_empty, reason = "the special tokens are always there")]
impl SubwordTokenizer {
    /// Reads any `tokenizer.json`. Adds `<s>` and `</s>` if they are missing, and `<unk>` if
    /// unknown characters would be dropped. Truncation, padding and dropout are turned off.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(read_json(path, "a tokenizer")?).map_err(|cause| {
            DataError::bad_file(path, format!("{cause}. Give a tokenizer.json of `tokenizers`"))
        })
    }

    /// Reads what [`as_json`](Self::as_json) gave.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::new(serde_json::from_str(json).map_err(DataError::custom)?).map_err(DataError::custom)
    }

    fn new(mut definition: Value) -> tokenizers::Result<Self> {
        definition::make_deterministic(&mut definition);
        let mut tokenizer = library::build(definition)?;
        // The library's word cache would grow outside any budget. `Encoder` has a bounded one.
        if let ModelWrapper::BPE(model) = tokenizer.get_model() {
            let mut model = model.clone();
            model.resize_cache(0);
            tokenizer.with_model(model);
        }
        tokenizer.add_special_tokens([START, STOP].map(|token| AddedToken::from(token, true)))?;
        tokenizer.set_encode_special_tokens(true);
        let json = tokenizer.to_string(false)?;
        // Old files leave out what the library fills in.
        let definition: Value = serde_json::from_str(&json)?;

        let id = |token: &str| tokenizer.token_to_id(token);
        let model = &definition["model"];
        let unknown = model["unk_token"].as_str().and_then(id);
        Ok(Self(Arc::new(Subwords {
            _charge: MemoryCharge::new(LIBRARY_BYTES + tokenizer.get_vocab_size(false) * ID_BYTES),
            len: library::id_count(&tokenizer),
            start: id(START).ok_or("it accepts no start token")?,
            stop: id(STOP).ok_or("it accepts no stop token")?,
            unknown: unknown.or(model["unk_id"].as_u64().map(|id| id as u32)),
            word_by_word: WordByWord::of(&definition),
            has_learnt_pipeline: definition::has_learnt_pipeline(&definition),
            tokenizer,
            json,
        })))
    }

    /// Writes a `tokenizer.json`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_json(path.as_ref(), &self.0.tokenizer)
    }

    /// The content of a `tokenizer.json`.
    pub fn as_json(&self) -> &str {
        &self.0.json
    }

    /// The number of ids, special tokens included: the size of an embedding.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// The decoder's first input.
    pub fn start_id(&self) -> u32 {
        self.0.start
    }

    /// The last id of every source and of every target.
    pub fn stop_id(&self) -> u32 {
        self.0.stop
    }

    /// A sentence's ids, without special tokens. As in a scan, it is trimmed and put in NFC first.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(&normal_form(text))
    }

    /// Calls `receive` with the [`encode`](Self::encode)d ids of each line, blank lines included. A
    /// line of more than `max_length` subwords is an error, and so is a file that is mostly
    /// unknown. Returns the warnings for the user.
    pub fn encode_lines<E: From<DataError>>(
        &self,
        files: &Files,
        max_length: usize,
        mut receive: impl FnMut(Vec<u32>) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        let mut warnings = Vec::new();
        for input in &files.inputs {
            let mut lines = LineReader::open(input)?;
            let mut encoder = Encoder::new(self, INFERENCE_CACHE_WORDS);
            let mut unknown = UnknownCounts::default();
            while lines.advance()? {
                let mut ids = Vec::new();
                encoder.encode(&normal_form(lines.text()), &mut ids)?;
                if ids.len() > max_length {
                    let (line, found) = (lines.number, ids.len());
                    let problem = format!(
                        "line {line} has {found} subwords, but the limit is {max_length}. \
                         Put each sentence on a line of its own"
                    );
                    return Err(DataError::bad_file(lines.path, problem).into());
                }
                unknown.add(&ids, self.unknown());
                receive(ids)?;
            }
            unknown
                .check("subwords")
                .map_err(|problem| DataError::bad_file(lines.path, problem))?;
            let found = UnknownCounts::warning(&[unknown]);
            warnings.extend(found.map(|warning| format!("{} {warning}", lines.path.display())));
        }
        Ok(warnings)
    }

    /// The text up to the first stop token, on one line. Special tokens other than the unknown one
    /// are left out. Bytes that form no character become `�`.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let Subwords { tokenizer, stop, unknown, .. } = &*self.0;
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let is_text =
            |id: &u32| Some(*id) == *unknown || added.get(id).is_none_or(|token| !token.special);
        let ids = Vec::from_iter(ids.iter().copied().take_while(|id| id != stop).filter(is_text));
        let text = guarded(|| tokenizer.decode(&ids, false)).map_err(DataError::custom)?;
        Ok(text.replace(|found: char| found.is_control() && found != '\t', " ").trim().into())
    }

    /// The ids of text that is already in its normal form.
    fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = guarded(|| self.0.tokenizer.encode_fast(text, false));
        Ok(encoding.map_err(|cause| encode_error(text, &cause))?.get_ids().into())
    }

    /// Appends the ids of one word and the space before it. Valid only where [`WordByWord`] holds.
    fn add_word(&self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        if !self.0.has_learnt_pipeline {
            ids.extend(self.ids(word)?);
        } else if !word.is_empty() && !word.starts_with(' ') {
            self.add_word(&format!(" {word}"), ids)?;
        } else {
            for run in runs(word) {
                let tokens = self.0.tokenizer.get_model().tokenize(&byte_level(run));
                let tokens = tokens.map_err(|cause| encode_error(run, &cause))?;
                ids.extend(tokens.iter().map(|token| token.id));
            }
        }
        Ok(())
    }

    pub(crate) fn unknown(&self) -> Option<u32> {
        self.0.unknown
    }

    /// Whether decoding `ids` is sure to give back the text that they were encoded from.
    pub(crate) fn round_trips(&self, ids: &[u32]) -> bool {
        self.0.has_learnt_pipeline && self.0.unknown.is_none_or(|id| !ids.contains(&id))
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::default().text(self.as_json())
    }
}

impl fmt::Debug for SubwordTokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SubwordTokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}
