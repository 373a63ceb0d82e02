//! A `tokenizer.json`, its chat template and its stop tokens as GGUF metadata.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tealight_core::{Error, Result};
use tealight_data::{ChatFormat, Message};
use tealight_nn::FileError;
use tealight_sys::{open_plain_file, platform, warn};

use super::format::Metadata;
use super::splitting::{SPACE, Splitting};

const TOKENIZER_FILE: &str = "tokenizer.json";
/// A loaded tokenizer takes up to this many times its file's size.
const MEMORY_FACTOR: usize = 16;
/// The keys of the tokens that end generation. llama.cpp also knows the usual ones by their text.
const STOP_KEYS: [&str; 3] = ["eos", "eot", "eom"];

#[derive(Deserialize)]
struct Definition {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    model: Bpe,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedToken {
    id: usize,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<Box<str>, usize>,
    merges: Vec<Merge>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(Box<str>, Box<str>),
    /// The two with a space between them, as in older files.
    Joined(Box<str>),
}

/// With llama.cpp's numbers.
#[derive(Clone, Copy, PartialEq)]
enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

/// The memory that [`describe`] takes at most.
pub(in crate::export) fn needed_bytes(folder: &Path) -> usize {
    let file_bytes = folder.join(TOKENIZER_FILE).metadata().map_or(0, |file| file.len());
    (file_bytes as usize).saturating_mul(MEMORY_FACTOR)
}

/// Adds the tokenizer in `folder`, for an embedding of `rows` rows.
pub(super) fn describe(
    format: ChatFormat,
    folder: &Path,
    rows: usize,
    metadata: &mut Metadata,
    refusal: &dyn Fn(String) -> Error,
) -> Result<()> {
    let starts_special = describe_special_tokens(&format, metadata)?;
    drop(format);
    platform().release_freed_memory();
    let path = folder.join(TOKENIZER_FILE);
    let (file, _) = open_plain_file(&path).map_err(FileError::io("read", &path))?;
    let definition: Definition = serde_json::from_reader(BufReader::new(file))
        .map_err(|cause| refusal(format!("the `model` in {TOKENIZER_FILE} is no BPE ({cause})")))?;
    definition.describe(rows, starts_special, metadata).map_err(refusal)
}

/// Returns whether a chat starts with a special token.
fn describe_special_tokens(format: &ChatFormat, metadata: &mut Metadata) -> Result<bool> {
    let tokenizer = format.tokenizer();
    let mut stop_ids = Vec::from_iter(tokenizer.eos_id());
    stop_ids.extend(format.stop_ids()?.into_iter().filter(|&id| Some(id) != tokenizer.eos_id()));
    if let Some(rest @ [_, ..]) = stop_ids.get(STOP_KEYS.len()..) {
        warn(format_args!("GGUF names three stop tokens, so llama.cpp may not stop at {rest:?}"));
    }
    let unknown_id =
        tokenizer.special_token("unk_token").and_then(|own| tokenizer.token_to_id(own));
    let others =
        [("bos", tokenizer.bos_id()), ("padding", tokenizer.pad_id()), ("unknown", unknown_id)];
    let others = others.into_iter().filter_map(|(key, id)| Some((key, id?)));
    for (key, id) in STOP_KEYS.into_iter().zip(stop_ids).chain(others) {
        metadata.add(&format!("tokenizer.ggml.{key}_token_id"), id);
    }
    // llama.cpp adds the token to chats too, and then drops the one that the template writes.
    let chat = format.has_template().then(|| format.prompt(&[Message::user("Hello")]));
    let first_id = chat.transpose()?.and_then(|ids| ids.first().copied());
    let adds_bos = first_id.is_none() || first_id == tokenizer.bos_id();
    metadata.add("tokenizer.ggml.add_bos_token", adds_bos && tokenizer.adds_bos());
    metadata.add("tokenizer.ggml.add_eos_token", false);
    if let Some(template) = tokenizer.chat_template() {
        metadata.add("tokenizer.chat_template", template.source());
    }
    Ok(first_id.is_some_and(|id| tokenizer.is_special(id)))
}

impl Definition {
    fn describe(
        &self,
        rows: usize,
        starts_special: bool,
        metadata: &mut Metadata,
    ) -> Result<(), String> {
        let (splitting, tokens) = (self.splitting()?, self.tokens(rows)?);
        match splitting {
            Splitting::ByteLevel(name) => {
                metadata.add("tokenizer.ggml.model", "gpt2");
                metadata.add("tokenizer.ggml.pre", name);
                let merges =
                    self.model.merges.iter().map(|merge| Cow::from(merge.parts().join(" ")));
                metadata.add_list("tokenizer.ggml.merges", merges);
            }
            Splitting::SentencePiece(prefix) => {
                let adds_space = prefix.in_llama_cpp(starts_special);
                metadata.add("tokenizer.ggml.model", "llama");
                metadata.add("tokenizer.ggml.pre", "default");
                metadata.add("tokenizer.ggml.add_space_prefix", adds_space);
                metadata.add_list("tokenizer.ggml.scores", self.scores(&tokens).into_iter());
            }
        }
        metadata.add_list("tokenizer.ggml.token_type", tokens.iter().map(|&(_, kind)| kind as i32));
        metadata.add_list("tokenizer.ggml.tokens", tokens.iter().map(|(text, _)| &**text));
        Ok(())
    }

    fn splitting(&self) -> Result<Splitting, String> {
        let Self { added_tokens, normalizer, pre_tokenizer, model } = self;
        if let Some(token) =
            added_tokens.iter().find(|own| own.lstrip || own.rstrip || own.single_word)
        {
            let token = &token.content;
            return Err(format!("the token {token:?} has `lstrip`, `rstrip` or `single_word`"));
        }
        let mut affixes = model.continuing_subword_prefix.iter().chain(&model.end_of_word_suffix);
        if affixes.any(|affix| !affix.is_empty()) {
            return Err(
                "its tokens have a `continuing_subword_prefix` or an `end_of_word_suffix`".into()
            );
        }
        let splitting = match model.byte_fallback {
            true => {
                Splitting::of_characters(normalizer, pre_tokenizer).filter(|_| !model.ignore_merges)
            }
            false => Splitting::of_bytes(normalizer, pre_tokenizer, model.ignore_merges),
        };
        splitting.ok_or_else(|| {
            format!(
                "tealight knows no tokenizer of llama.cpp's with the `pre_tokenizer` {pre_tokenizer}, \
                 the `normalizer` {normalizer} and `ignore_merges` {}",
                model.ignore_merges
            )
        })
    }

    /// Each row's text and type. A row without a token gets a name of its own.
    fn tokens(&self, rows: usize) -> Result<Vec<(Cow<'_, str>, TokenType)>, String> {
        let Bpe { vocab, byte_fallback, unk_token, .. } = &self.model;
        let plain = vocab.iter().map(|(text, &id)| {
            let is_byte = text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
            (
                id,
                &**text,
                if *byte_fallback && is_byte { TokenType::Byte } else { TokenType::Normal },
            )
        });
        let added = self.added_tokens.iter().map(|token| {
            let kind = match token.special {
                true if *byte_fallback && unk_token.as_ref() == Some(&token.content) => {
                    TokenType::Unknown
                }
                true => TokenType::Control,
                // Gemma's runs of spaces come from merges, and only normal tokens are decoded.
                false if *byte_fallback && token.content.contains(SPACE) => TokenType::Normal,
                false => TokenType::UserDefined,
            };
            (token.id, &*token.content, kind)
        });
        let mut tokens = vec![(Cow::from(""), TokenType::Unused); rows];
        for (id, text, kind) in plain.chain(added) {
            match tokens.get_mut(id) {
                Some(token) => *token = (text.into(), kind),
                // Gemma's tokenizer has a token for images, which a text model has no row for.
                None if kind == TokenType::Control => {}
                None => {
                    return Err(format!(
                        "the token {text:?} has id {id}, but `vocab_size` is {rows}"
                    ));
                }
            }
        }
        for (id, (text, _)) in
            tokens.iter_mut().enumerate().filter(|(_, own)| own.1 == TokenType::Unused)
        {
            *text = format!("[PAD{id}]").into();
        }
        Ok(tokens)
    }

    /// llama.cpp's SentencePiece has no merges: it joins the two neighbours that make the token with
    /// the highest score. That is the same if every way to split a token in two is a merge.
    fn scores(&self, tokens: &[(Cow<'_, str>, TokenType)]) -> Vec<f32> {
        let Bpe { vocab, merges, .. } = &self.model;
        let (mut scores, mut counts) =
            (vec![-(merges.len() as f32); tokens.len()], vec![0; tokens.len()]);
        for (rank, merge) in merges.iter().enumerate().rev() {
            if let Some(&id) = vocab.get(&*merge.parts().concat()).filter(|&&id| id < tokens.len())
            {
                (scores[id], counts[id]) = (-(rank as f32), counts[id] + 1);
            }
        }
        let lacks_merge = |((text, kind), count): &(&(Cow<'_, str>, TokenType), usize)| {
            let splits = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
            let splits = splits
                .filter(|(left, right)| vocab.contains_key(*left) && vocab.contains_key(*right));
            *kind == TokenType::Normal && splits.count() > *count
        };
        if let Some(((text, _), _)) = tokens.iter().zip(counts).find(lacks_merge) {
            warn(format_args!(
                "{TOKENIZER_FILE} lacks a merge that makes {text:?}, so llama.cpp may split a few \
                 words differently"
            ));
        }
        scores
    }
}

impl Merge {
    fn parts(&self) -> [&str; 2] {
        match self {
            Self::Pair(left, right) => [left, right],
            Self::Joined(both) => both.split_once(' ').map_or([both, ""], Into::into),
        }
    }
}
