//! The tokenizer that comes with a pretrained model.

mod definition;
mod settings;
mod stream;
mod template;
mod tokens;
mod word_pieces;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tealight_sys::platform;
use tokenizers::{AddedToken, ModelWrapper, Tokenizer};

use self::definition::{Built, Definition};
use self::settings::{Object, SETTINGS};
pub use self::stream::DecodeStream;
use self::template::Template;
pub(crate) use self::template::inputs;
pub use self::tokens::Tokens;
pub(crate) use self::tokens::{EncodeStream, Encoder};
use self::word_pieces::{NORMALISER_OPTIONS, word_pieces};
use crate::fingerprint::Fingerprint;
use crate::io::{KeptFile, MemoryCharge, stream_json, write_json};
use crate::tokenizers::chat_template::ChatTemplate;
use crate::tokenizers::library::{LIBRARY_BYTES, guarded};
use crate::{DataError, Field, Result};

const DEFINITION: &str = "tokenizer.json";
const VOCABULARY: &str = "vocab.txt";
/// The memory that an added token takes, in the library's tables and in the settings.
const ADDED_TOKEN_BYTES: usize = 1500;

/// The tokenizer of a pretrained model: its `tokenizer.json`, or else BERT's `vocab.txt`. Cloning
/// is cheap.
///
/// Any truncation or padding that the file asks for is turned off, so no token is silently lost.
#[derive(Clone)]
pub struct PretrainedTokenizer(Arc<Pretrained>);

struct Pretrained {
    tokenizer: Tokenizer,
    file: KeptFile,
    settings: Object,
    named_tokens: BTreeMap<String, String>,
    chat_template: Option<ChatTemplate>,
    single: Template,
    pair: Template,
    id_count: usize,
    fingerprint: Fingerprint,
    _charge: MemoryCharge,
}

impl PretrainedTokenizer {
    /// Reads the tokenizer in a model's folder, with its special tokens and its chat template.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let file = |name| Some(folder.join(name)).filter(|path| path.exists());
        let settings = settings::read(folder)?;
        let (definition, path): (Definition, _) = match (file(DEFINITION), file(VOCABULARY)) {
            (Some(path), _) => (stream_json(&path, "a tokenizer")?, path),
            (None, Some(path)) => {
                let definition = serde_json::from_value(word_pieces(&path, &settings)?);
                (definition.map_err(DataError::custom)?, path)
            }
            (None, None) => {
                let problem = format!(
                    "there is no {DEFINITION} or {VOCABULARY}. Copy the tokenizer's files from the \
                     model that this one was trained from"
                );
                return Err(DataError::bad_file(folder, problem));
            }
        };
        let chat_template = ChatTemplate::find(folder, settings.get("chat_template"))?;
        let tokenizer = Self::new(definition, KeptFile::open(&path)?, settings, chat_template);
        platform().release_freed_memory();
        tokenizer.map_err(|cause| {
            DataError::bad_file(&path, format!("{cause}. Get the file again from the model"))
        })
    }

    fn new(
        definition: Definition,
        file: KeptFile,
        settings: Object,
        chat_template: Option<ChatTemplate>,
    ) -> tokenizers::Result<Self> {
        let Built { mut tokenizer, id_count, table_bytes } = definition.build()?;
        let missing = settings::missing_tokens(&settings, &tokenizer);
        guarded(|| tokenizer.add_tokens(missing))?;
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        Ok(Self(Arc::new(Pretrained {
            id_count: added.keys().map(|&id| id as usize + 1).fold(id_count, usize::max),
            single: Template::of(&tokenizer, false)?,
            pair: Template::of(&tokenizer, true)?,
            named_tokens: settings::named_tokens(&settings),
            fingerprint: file.fingerprint.json(&settings),
            _charge: MemoryCharge::new(
                LIBRARY_BYTES + table_bytes + added.len() * ADDED_TOKEN_BYTES,
            ),
            tokenizer,
            file,
            settings,
            chat_template,
        })))
    }

    /// Writes the files that `AutoTokenizer` reads, into a folder that exists.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, tokenizer) = (folder.as_ref(), &self.0.tokenizer);
        let normaliser =
            serde_json::to_value(tokenizer.get_normalizer()).map_err(DataError::custom)?;
        let mut settings = self.0.settings.clone();
        // In `transformers` these override the definition, and it lower-cases if they are missing.
        for (setting, option) in NORMALISER_OPTIONS {
            if let Some(value) = normaliser.get(option) {
                settings.insert(setting.into(), value.clone());
            }
        }
        if let Some(template) = &self.0.chat_template
            && template.save(folder)?
        {
            settings.remove("chat_template");
        }
        match tokenizer.get_model() {
            // The library would first build the text of every merge, when memory is short.
            ModelWrapper::BPE(_) => self.0.file.copy_to(&folder.join(DEFINITION))?,
            _ => write_json(&folder.join(DEFINITION), tokenizer)?,
        }
        write_json(&folder.join(SETTINGS), &settings)
    }

    /// One more than the largest id.
    pub fn vocabulary_size(&self) -> usize {
        self.0.id_count
    }

    /// A text's tokens, with no special token added. One that the text spells is read as such.
    pub fn tokenize(&self, text: &str) -> Result<Tokens> {
        self.encoder(false).tokens(text, 0, usize::MAX)
    }

    /// A text as a model's inputs: the ids with their special tokens, and their segments. The
    /// text's end is cut off to leave at most `max_length`.
    pub fn encode(&self, text: &str, max_length: usize) -> Result<[Field; 2]> {
        let Template { before, after, .. } = &self.0.single;
        let mut ids = self.encoder(false).tokens(text, 0, max_length)?.ids;
        ids.truncate(room(max_length, before.len() + after.len())?);
        Ok(inputs([&before[..], &ids, after].concat(), usize::MAX, 0))
    }

    /// As [`encode`](Self::encode), for two texts such as a premise and a hypothesis. The longer is
    /// truncated first.
    pub fn encode_pair(&self, first: &str, second: &str, max_length: usize) -> Result<[Field; 2]> {
        let (template, room) = (self.template(), room(max_length, self.template().len())?);
        let mut first = self.encoder(false).tokens(first, 0, room)?.ids;
        let mut second = self.encoder(false).tokens(second, 0, room)?.ids;
        first.truncate(room.saturating_sub(second.len()).max(room / 2));
        second.truncate(room - first.len());
        let (ids, second_start) = template.join(&first, &second);
        Ok(inputs(ids, second_start, template.second_segment))
    }

    /// [`encode`](Self::encode) for one text, or [`encode_pair`](Self::encode_pair) for two, and
    /// whether anything was cut off.
    pub fn encode_texts(
        &self,
        texts: &[impl AsRef<str>],
        max_length: usize,
    ) -> Result<([Field; 2], bool)> {
        let encode = |limit: usize| match texts {
            [text] => self.encode(text.as_ref(), limit),
            [first, second] => self.encode_pair(first.as_ref(), second.as_ref(), limit),
            _ => Err(DataError::shape(format!(
                "expected one text or two, and found {}",
                texts.len()
            ))),
        };
        let inputs = encode(max_length)?;
        let is_cut = inputs[0].row_count() == max_length
            && encode(max_length.saturating_add(1))?[0].row_count() > max_length;
        Ok((inputs, is_cut))
    }

    /// The text of `ids`, without the special tokens and the ids that have no token.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.text_of(ids, true)
    }

    /// As [`decode`](Self::decode), with the special tokens.
    pub fn decode_with_special_tokens(&self, ids: &[u32]) -> Result<String> {
        self.text_of(ids, false)
    }

    /// Decodes one id at a time, and never gives half a character.
    pub fn decode_stream(&self) -> DecodeStream {
        DecodeStream::new(self.clone())
    }

    /// The id of a token, spelt as in the vocabulary.
    pub fn token_to_id(&self, token: &str) -> Option<u32> {
        self.0.tokenizer.token_to_id(token)
    }

    /// A token as the vocabulary spells it, such as `Ġthe`.
    pub fn id_to_token(&self, id: u32) -> Option<String> {
        self.0.tokenizer.id_to_token(id)
    }

    /// Whether this is a special token, which [`decode`](Self::decode) leaves out.
    pub fn is_special(&self, id: u32) -> bool {
        self.added_token(id).is_some_and(|token| token.special)
    }

    /// The special token that the settings give a name, such as `eos_token` or `unk_token`.
    pub fn special_token(&self, name: &str) -> Option<&str> {
        self.0.named_tokens.get(name).map(String::as_str)
    }

    /// The id of `bos_token`.
    pub fn bos_id(&self) -> Option<u32> {
        self.token_to_id(self.special_token("bos_token")?)
    }

    /// The id of `eos_token`.
    pub fn eos_id(&self) -> Option<u32> {
        self.token_to_id(self.special_token("eos_token")?)
    }

    /// The id of `pad_token`.
    pub fn pad_id(&self) -> Option<u32> {
        self.token_to_id(self.special_token("pad_token")?)
    }

    /// Whether [`encode`](Self::encode) puts a special token before a text.
    pub fn adds_bos(&self) -> bool {
        !self.leading_ids().is_empty()
    }

    /// The model's chat template. `chat_template.jinja` wins over the one in the settings.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.0.chat_template.as_ref()
    }

    pub(crate) fn encoder(&self, has_escapes: bool) -> Encoder<'_> {
        Encoder { tokenizer: &self.0.tokenizer, has_escapes }
    }

    /// The special tokens before a single text.
    pub(crate) fn leading_ids(&self) -> &[u32] {
        &self.0.single.before
    }

    pub(crate) fn single_template(&self) -> &Template {
        &self.0.single
    }

    /// The special tokens around a pair of texts.
    pub(crate) fn template(&self) -> &Template {
        &self.0.pair
    }

    pub(crate) fn named_tokens(&self) -> &BTreeMap<String, String> {
        &self.0.named_tokens
    }

    /// The tokens that are found in a text before it is split into words, special or not.
    pub(crate) fn added_tokens(&self) -> impl Iterator<Item = (&u32, &AddedToken)> {
        self.0.tokenizer.get_added_vocabulary().get_added_tokens_decoder().iter()
    }

    pub(crate) fn added_token(&self, id: u32) -> Option<&AddedToken> {
        self.0.tokenizer.get_added_vocabulary().get_added_tokens_decoder().get(&id)
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    fn text_of(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        guarded(|| self.0.tokenizer.decode(ids, skip_special_tokens))
            .map_err(|cause| DataError::bad_option("tokenizer", format!("cannot decode: {cause}")))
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
