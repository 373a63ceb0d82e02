//! Keeps a special token that a message spells from being read as that token.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Conversation, Message};
use crate::tokenizers::chat_template::ESCAPE;
use crate::{DataError, PretrainedTokenizer, Result};

pub(super) struct Escaper<'a> {
    /// The tokens to escape, sorted.
    tokens: Vec<&'a str>,
    first_bytes: [bool; 256],
}

impl<'a> Escaper<'a> {
    /// Escapes the special tokens, and those that end a turn even if they are not special.
    pub fn new(tokenizer: &'a PretrainedTokenizer, ends: &[u32]) -> Self {
        let chosen =
            tokenizer.added_tokens().filter(|(id, token)| token.special || ends.contains(id));
        let mut tokens = Vec::from_iter(chosen.map(|(_, token)| token.content.as_str()));
        tokens.sort_unstable();
        let mut first_bytes = [false; 256];
        for byte in tokens.iter().filter_map(|token| token.bytes().next()) {
            first_bytes[usize::from(byte)] = true;
        }
        Self { tokens, first_bytes }
    }

    /// Escapes all text in `conversation`, and returns the first token that it spelt.
    pub fn escape(&self, conversation: &mut Conversation) -> Result<Option<&'a str>> {
        let mut first = None;
        for Message { content, fields, .. } in &mut conversation.messages {
            if let Some(content) = content {
                *content = self.text(content, &mut first)?;
            }
            for (_, value) in fields {
                *value = self.value(value, &mut first)?;
            }
        }
        if let Some(tools) = &mut conversation.tools {
            *tools = self.value(tools, &mut first)?;
        }
        Ok(first)
    }

    fn text(&self, text: &str, first: &mut Option<&'a str>) -> Result<String> {
        let mut escaped = String::with_capacity(text.len());
        for (start, character) in text.char_indices() {
            if character == ESCAPE {
                let problem = "one has U+FDD0, which Unicode keeps for a program's own use";
                return Err(DataError::bad_option("messages", problem));
            }
            escaped.push(character);
            let rest = &text[start..];
            if self.first_bytes[usize::from(rest.as_bytes()[0])]
                && let Some(&token) = self.tokens.iter().find(|&token| rest.starts_with(token))
            {
                escaped.push(ESCAPE);
                first.get_or_insert(token);
            }
        }
        Ok(escaped)
    }

    fn value(&self, value: &Value, first: &mut Option<&'a str>) -> Result<Value> {
        let items = || value.try_iter().into_iter().flatten();
        Ok(match value.kind() {
            ValueKind::String => self.text(value.as_str().unwrap_or_default(), first)?.into(),
            ValueKind::Seq => {
                items().map(|item| self.value(&item, first)).collect::<Result<_>>()?
            }
            ValueKind::Map => {
                let entry = |key: Value| {
                    let item = value.get_item(&key).unwrap_or_default();
                    Ok((self.value(&key, first)?, self.value(&item, first)?))
                };
                Value::from_pairs(items().map(entry).collect::<Result<Vec<_>>>()?)
            }
            _ => value.clone(),
        })
    }
}
