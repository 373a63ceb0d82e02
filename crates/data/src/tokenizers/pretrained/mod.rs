//! The tokenizer that comes with a pretrained model.

mod tokens;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenizers::Tokenizer;

pub(crate) use self::tokens::Tokens;
use crate::fingerprint::Fingerprint;
use crate::io::{MemoryCharge, read_json, read_text, write_json};
use crate::tokenizers::library::{self, LIBRARY_BYTES, guarded};
use crate::{DataError, Field, Result};

type Object = serde_json::Map<String, Value>;

const DEFINITION: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";
const VOCABULARY: &str = "vocab.txt";
/// The memory that one id takes in the library's tables.
const ID_BYTES: usize = 200;
/// Each option of BERT's normaliser: its name in the settings, and in the definition.
const NORMALISER_OPTIONS: [(&str, &str); 3] = [
    ("do_lower_case", "lowercase"),
    ("strip_accents", "strip_accents"),
    ("tokenize_chinese_chars", "handle_chinese_chars"),
];

/// The tokenizer of a BERT-like model: its `tokenizer.json`, or else its `vocab.txt`. Cloning is
/// cheap.
///
/// Any truncation or padding that the file asks for is turned off, so no token is silently lost.
#[derive(Clone)]
pub struct PretrainedTokenizer(Arc<Pretrained>);

struct Pretrained {
    tokenizer: Tokenizer,
    settings: Object,
    template: Template,
    id_count: usize,
    fingerprint: Fingerprint,
    _charge: MemoryCharge,
}

/// The special tokens around a pair of texts.
pub(crate) struct Template {
    pub before: Vec<u32>,
    pub between: Vec<u32>,
    pub after: Vec<u32>,
    /// The segment id of the second text and what follows it.
    pub second_segment: u32,
}

impl Template {
    fn of(tokenizer: &Tokenizer) -> Option<Self> {
        let pair = guarded(|| tokenizer.encode(("a", "a"), true)).ok()?;
        let (ids, texts) = (pair.get_ids(), pair.get_sequence_ids());
        let span = |text| {
            let is_in = |found: &Option<usize>| *found == Some(text);
            Some(texts.iter().position(is_in)?..texts.iter().rposition(is_in)? + 1)
        };
        let (first, second) = (span(0).filter(|span| span.start > 0)?, span(1)?);
        Some(Self {
            before: ids[..first.start].into(),
            between: ids.get(first.end..second.start)?.into(),
            after: ids[second.end..].into(),
            second_segment: pair.get_type_ids()[second.start],
        })
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.between.len() + self.after.len()
    }

    /// The ids of a pair, and where the second text starts among them.
    pub fn join(&self, first: &[u32], second: &[u32]) -> (Vec<u32>, usize) {
        let ids = [&self.before, first, &self.between, second, &self.after].concat();
        (ids, self.before.len() + first.len() + self.between.len())
    }
}

/// A model's two inputs: the ids, and the segment that each is in.
pub(crate) fn inputs(ids: Vec<u32>, second_start: usize, second_segment: u32) -> [Field; 2] {
    let segment = |position| if position < second_start { 0 } else { second_segment };
    let segments = Vec::from_iter((0..ids.len()).map(segment));
    [Field::id_sequence(ids), Field::id_sequence(segments)]
}

impl PretrainedTokenizer {
    /// Reads the tokenizer in a model's folder.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let file = |name| Some(folder.as_ref().join(name)).filter(|path| path.exists());
        let settings = file(SETTINGS).map(|path| read_json(&path, "a tokenizer's settings"));
        let settings: Object = settings.transpose()?.unwrap_or_default();
        let (definition, path): (Value, _) = match (file(DEFINITION), file(VOCABULARY)) {
            (Some(path), _) => (read_json(&path, "a tokenizer")?, path),
            (None, Some(path)) => (word_pieces(&path, &settings)?, path),
            (None, None) => {
                let problem = format!(
                    "there is no {DEFINITION} or {VOCABULARY}. Copy the tokenizer's files from the \
                     model that this one was trained from"
                );
                return Err(DataError::bad_file(folder.as_ref(), problem));
            }
        };
        Self::new(definition, settings).map_err(|cause| {
            DataError::bad_file(&path, format!("{cause}. Give the tokenizer of a BERT-like model"))
        })
    }

    fn new(definition: Value, settings: Object) -> tokenizers::Result<Self> {
        let (mut tokenizer, fingerprint) = library::build(definition)?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let template = Template::of(&tokenizer)
            .ok_or("it does not start a pair of texts with a token like [CLS]")?;
        let mut special = template.before.iter().chain(&template.between).chain(&template.after);
        if let Some(id) = special.find(|&&id| tokenizer.id_to_token(id).is_none()) {
            return Err(format!("it puts the id {id} around texts, but has no such token").into());
        }
        let id_count = library::id_count(&tokenizer);
        let _charge = MemoryCharge::new(LIBRARY_BYTES + tokenizer.get_vocab_size(false) * ID_BYTES);
        let inner = Pretrained { tokenizer, settings, template, id_count, fingerprint, _charge };
        Ok(Self(inner.into()))
    }

    /// Writes the files that `AutoTokenizer` reads, into a folder that exists.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let tokenizer = &self.0.tokenizer;
        let normaliser =
            serde_json::to_value(tokenizer.get_normalizer()).map_err(DataError::custom)?;
        let mut settings = self.0.settings.clone();
        // In `transformers` these override the definition, and it lower-cases if they are missing.
        for (setting, option) in NORMALISER_OPTIONS {
            if let Some(value) = normaliser.get(option) {
                settings.insert(setting.into(), value.clone());
            }
        }
        write_json(&folder.as_ref().join(DEFINITION), tokenizer)?;
        write_json(&folder.as_ref().join(SETTINGS), &settings)
    }

    /// One more than the largest id.
    pub fn vocabulary_size(&self) -> usize {
        self.0.id_count
    }

    /// A text as a model's inputs: the ids with their special tokens, and their segments. The
    /// text's end is cut off to leave at most `max_length`.
    pub fn encode(&self, text: &str, max_length: usize) -> Result<[Field; 2]> {
        let Template { before, after, .. } = self.template();
        let mut ids = Tokens::of(&self.0.tokenizer, text, max_length)?.ids;
        ids.truncate(room(max_length, before.len() + after.len())?);
        Ok(inputs([&before[..], &ids, after].concat(), usize::MAX, 0))
    }

    /// As [`encode`](Self::encode), for two texts such as a premise and a hypothesis. The longer is
    /// truncated first.
    pub fn encode_pair(&self, first: &str, second: &str, max_length: usize) -> Result<[Field; 2]> {
        let (template, room) = (self.template(), room(max_length, self.template().len())?);
        let mut first = Tokens::of(&self.0.tokenizer, first, room)?.ids;
        let mut second = Tokens::of(&self.0.tokenizer, second, room)?.ids;
        first.truncate(room.saturating_sub(second.len()).max(room / 2));
        second.truncate(room - first.len());
        let (ids, second_start) = template.join(&first, &second);
        Ok(inputs(ids, second_start, template.second_segment))
    }

    pub(crate) fn tokens(&self, text: &str) -> Result<Tokens> {
        Tokens::of(&self.0.tokenizer, text, usize::MAX)
    }

    pub(crate) fn template(&self) -> &Template {
        &self.0.template
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }
}

impl fmt::Debug for PretrainedTokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PretrainedTokenizer").finish_non_exhaustive()
    }
}

fn room(max_length: usize, special_tokens: usize) -> Result<usize> {
    max_length.checked_sub(special_tokens).filter(|&room| room > 0).ok_or_else(|| {
        let problem = format!("{max_length} leaves no room beside {special_tokens} special tokens");
        DataError::bad_option("max_length", problem)
    })
}

/// The definition of BERT's WordPiece tokenizer, for a model that is older than `tokenizer.json`.
fn word_pieces(path: &Path, settings: &Object) -> Result<Value> {
    let text = read_text(path)?;
    // Python, which numbers the same lines, also ends one at a lone CR.
    let pieces = text.lines().flat_map(|line| line.split('\r')).map(str::trim_ascii_end);
    let ids: Object = pieces.zip(0u32..).map(|(piece, id)| (piece.into(), id.into())).collect();
    if let Some(token) = ["[UNK]", "[CLS]", "[SEP]"].iter().find(|token| !ids.contains_key(**token))
    {
        let problem =
            format!("there is no {token} in it. Give the vocabulary of a BERT-like model");
        return Err(DataError::bad_file(path, problem));
    }
    let special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].into_iter().filter_map(|token| {
        Some(json!({
            "id": ids.get(token)?, "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))
    });
    let mut normaliser = json!({
        "type": "BertNormalizer", "clean_text": true,
        "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
    });
    for (setting, option) in NORMALISER_OPTIONS {
        if let Some(value @ Value::Bool(_)) = settings.get(setting) {
            normaliser[option] = value.clone();
        }
    }
    Ok(json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(special),
        "normalizer": normaliser,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing", "sep": ["[SEP]", ids["[SEP]"]], "cls": ["[CLS]", ids["[CLS]"]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": ids,
        },
    }))
}
