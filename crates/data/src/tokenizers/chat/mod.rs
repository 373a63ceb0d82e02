//! How a language model's conversations and texts become ids.

mod checksums;
mod escape;
pub(crate) mod message;
mod renderer;

use std::path::Path;

use serde_json::Value;

pub(crate) use self::message::Conversation;
pub use self::message::Message;
use self::message::{ASSISTANT, USER};
pub(crate) use self::renderer::{Renderer, Turn};
use crate::fingerprint::Fingerprint;
use crate::io::read_json;
use crate::{ChatDate, ChatTemplate, DataError, PretrainedTokenizer, Result};

/// The files that may list the ids that end a text.
const CONFIG_FILES: [&str; 2] = ["generation_config.json", "config.json"];
/// A shorter message costs little to render, however many tokens it has.
const LONG_MESSAGE_BYTES: usize = 64 << 10;

/// A tokenizer with its chat template: everything that decides a conversation's ids. Training and
/// generation must use the same one. Cloning is cheap.
///
/// A special token that a message spells, such as `<|im_end|>`, stays text.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChatFormat {
    tokenizer: PretrainedTokenizer,
    template: Option<ChatTemplate>,
    system: Option<String>,
    date: ChatDate,
    eos_ids: Vec<u32>,
}

impl ChatFormat {
    /// The format of this tokenizer, with its own template if it has one.
    pub fn new(tokenizer: &PretrainedTokenizer) -> Self {
        Self {
            tokenizer: tokenizer.clone(),
            template: tokenizer.chat_template().cloned(),
            system: None,
            date: ChatDate::default(),
            eos_ids: Vec::new(),
        }
    }

    /// Reads the tokenizer in a model's folder, and the `eos_token_id` of its configurations.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        Self::of_model(&PretrainedTokenizer::load(&folder)?, folder)
    }

    /// As [`load`](Self::load), with a tokenizer from elsewhere, such as an adapter's folder.
    pub fn of_model(tokenizer: &PretrainedTokenizer, folder: impl AsRef<Path>) -> Result<Self> {
        let mut format = Self::new(tokenizer);
        for path in CONFIG_FILES.map(|name| folder.as_ref().join(name)) {
            if path.exists() {
                let config: Value = read_json(&path, "a model's configuration")?;
                let stated = &config["eos_token_id"];
                let ids = stated.as_array().map_or(std::slice::from_ref(stated), Vec::as_slice);
                format = format.eos_ids(ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()));
            }
        }
        Ok(format)
    }

    /// Adds ids that end a text, beside the tokenizer's `eos_token`.
    pub fn eos_ids(mut self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.eos_ids.extend(ids);
        self
    }

    /// The date that a template prints. Default: 2025-01-01, whatever the day.
    pub fn date(self, date: ChatDate) -> Self {
        Self { date, ..self }
    }

    /// The system prompt of the conversations that have none. Default: whatever the template adds.
    pub fn system<'a>(self, system: impl Into<Option<&'a str>>) -> Self {
        Self { system: system.into().map(String::from), ..self }
    }

    /// Replaces the model's template.
    pub fn template(self, template: impl Into<Option<ChatTemplate>>) -> Self {
        Self { template: template.into(), ..self }
    }

    /// The tokenizer, which also decodes what the model writes.
    pub fn tokenizer(&self) -> &PretrainedTokenizer {
        &self.tokenizer
    }

    /// Whether there is a chat template. A base model usually has none.
    pub fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// The ids that make the model answer `messages`. Without a template there can be only one
    /// message, the user's, which is a text to continue.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        match messages {
            [] => Err(DataError::bad_option("messages", "there are none. Give at least one")),
            [only] if only.role == USER && self.is_plain() => self.continuation(only.content()),
            _ => {
                let renderer = self.renderer()?;
                let mut conversation = Conversation { messages: messages.into(), tools: None };
                renderer.prepare(&mut conversation)?;
                renderer.prompt(&conversation, conversation.messages.len())
            }
        }
    }

    /// The ids of a text to continue, without the template. They start with BOS, once, if the
    /// tokenizer adds it. A special token that the text spells is read as that token.
    pub fn continuation(&self, text: &str) -> Result<Vec<u32>> {
        let (leading, ids) = (self.tokenizer.leading_ids(), self.tokenizer.tokenize(text)?.ids);
        let ids = if ids.starts_with(leading) { ids } else { [leading, &ids].concat() };
        if ids.is_empty() {
            return Err(DataError::bad_option("prompt", "it is empty. Give some text to continue"));
        }
        Ok(ids)
    }

    /// The ids at which generation stops: the template's end of turn, and then the EOS ids.
    pub fn stop_ids(&self) -> Result<Vec<u32>> {
        let end_of_turn = if self.has_template() { self.renderer()?.end_of_turn } else { None };
        let mut ids = Vec::new();
        for id in end_of_turn.into_iter().chain(self.all_eos_ids()) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// The special tokens that the template writes around a question and its answer, in order of
    /// id. A base model may never have been trained on them.
    pub fn template_ids(&self) -> Result<Vec<u32>> {
        let mut ids = if self.has_template() { self.renderer()?.plain_ids()? } else { Vec::new() };
        ids.retain(|&id| self.tokenizer.is_special(id));
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Whether a prompt is simply continued. A system prompt needs a template.
    pub(crate) fn is_plain(&self) -> bool {
        self.template.is_none() && self.system.is_none()
    }

    /// The first message that alone has over twice `limit` tokens. Only its start is encoded.
    pub(crate) fn first_overlong(
        &self,
        messages: &[Message],
        limit: usize,
    ) -> Result<Option<usize>> {
        let (encoder, enough) = (self.tokenizer.encoder(false), limit.saturating_mul(2));
        let last = messages.len().saturating_sub(1);
        for (index, message) in messages.iter().enumerate() {
            // A template may shorten an earlier answer.
            let is_whole = message.role != ASSISTANT || index == last;
            let text = message.content();
            if is_whole
                && text.len() > LONG_MESSAGE_BYTES.max(enough)
                && encoder.tokens(text, 0, enough + 1)?.ids.len() > enough
            {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub(crate) fn has_system(&self) -> bool {
        self.system.is_some()
    }

    pub(crate) fn renderer(&self) -> Result<Renderer<'_>> {
        let template = self.template.as_ref().ok_or_else(|| {
            let problem = "the model has none, and messages and system prompts need one. Choose the \
                           model's instruct version, put a chat_template.jinja in its folder, or \
                           give only `text`, or `prompt` and `completion`";
            DataError::bad_option("chat template", problem)
        })?;
        Renderer::new(self, template)
    }

    /// The id that closes a document.
    pub(crate) fn end_of_text(&self) -> Result<u32> {
        self.all_eos_ids().next().ok_or_else(|| {
            let problem = "it has no token that ends a text, so the model could not learn to stop. \
                           Name one as `eos_token` in tokenizer_config.json";
            DataError::bad_option("tokenizer", problem)
        })
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let template = self.template.as_ref();
        let date = template.filter(|it| it.mentions("strftime_now")).map(|_| self.date);
        let template = template.map(|it| it.fingerprint().value());
        self.tokenizer.fingerprint().json(&(template, date, &self.system, &self.eos_ids))
    }

    fn all_eos_ids(&self) -> impl Iterator<Item = u32> {
        let is_known = |id: &u32| self.tokenizer.id_to_token(*id).is_some();
        self.tokenizer.eos_id().into_iter().chain(self.eos_ids.iter().copied().filter(is_known))
    }
}
