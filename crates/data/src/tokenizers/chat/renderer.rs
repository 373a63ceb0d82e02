//! Turns a conversation into ids, by the same steps for training and for generation.

use minijinja::Value;

use super::escape::Escaper;
use super::message::{ASSISTANT, SYSTEM};
use super::{ChatFormat, Conversation, Message};
use crate::io::quoted;
use crate::tokenizers::chat_template::{ChatTemplate, Variables};
use crate::tokenizers::pretrained::Encoder;
use crate::{DataError, Result};

/// Stands for a message's text, to find out what the template writes around it.
const PROBE: &str = "7f3a90c1e5";
/// The names under which data has an answer's reasoning. Templates read the first two.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub(crate) struct Renderer<'a> {
    /// The token with which the template ends an answer, if it has one.
    pub end_of_turn: Option<u32>,
    format: &'a ChatFormat,
    template: &'a ChatTemplate,
    encoder: Encoder<'a>,
    /// The stop ids that no message can spell.
    ends: Vec<u32>,
    escaper: Escaper<'a>,
}

/// One answer, after the prompt that generation would give it.
pub(crate) struct Turn {
    /// The prompt's ids, the answer's, and the id that ends it.
    pub ids: Vec<u32>,
    pub answer_start: usize,
}

impl<'a> Renderer<'a> {
    /// Fails if the template cannot write the plainest conversation.
    pub fn new(format: &'a ChatFormat, template: &'a ChatTemplate) -> Result<Self> {
        let tokenizer = &format.tokenizer;
        let (encoder, escaper) = (tokenizer.encoder(true), Escaper::new(tokenizer, &[]));
        let mut renderer =
            Self { end_of_turn: None, format, template, encoder, ends: Vec::new(), escaper };
        let text = renderer.plain_conversation().map_err(|error| {
            let advice = "Mend the model's chat_template.jinja, or choose another model";
            DataError::custom(format!("{error}. {advice}"))
        })?;
        let Some(answer) = text.rfind(PROBE) else {
            return Err(refusal("it leaves the answers out. Choose another model".into()));
        };
        let is_added = |id: &u32| tokenizer.added_token(*id).is_some();
        // Some tokenizers add runs of spaces and line breaks as tokens.
        let is_end =
            |id: &u32| tokenizer.added_token(*id).is_some_and(|it| !it.content.trim().is_empty());
        let closing = encoder.ids(&text, answer + PROBE.len())?;
        let special = closing.iter().copied().find(|&id| tokenizer.is_special(id));
        renderer.end_of_turn = special.or_else(|| closing.iter().copied().rfind(is_end));
        renderer.ends =
            renderer.end_of_turn.into_iter().chain(format.all_eos_ids()).filter(is_added).collect();
        renderer.escaper = Escaper::new(tokenizer, &renderer.ends);
        Ok(renderer)
    }

    /// The ids of one question and its answer.
    pub fn plain_ids(&self) -> Result<Vec<u32>> {
        self.encoder.ids(&self.plain_conversation()?, 0)
    }

    /// Adds the system prompt and escapes the text, as the other methods need. Returns the first
    /// special token that a message spells.
    pub fn prepare(&self, conversation: &mut Conversation) -> Result<Option<&'a str>> {
        let messages = &mut conversation.messages;
        if let Some(system) = &self.format.system
            && messages.iter().all(|message| message.role != SYSTEM)
        {
            messages.insert(0, Message::system(system));
        }
        let has = |name| messages.iter().any(|own| own.field(name).is_some_and(Value::is_true));
        let calls = ["tool_calls", "function_call"].map(|name| (name, has(name)));
        for (name, is_used) in [("tools", conversation.tools.is_some())].into_iter().chain(calls) {
            if is_used && !self.template.mentions(name) {
                return Err(refusal(format!("it has no place for `{name}`, which would be lost")));
            }
        }
        self.escaper.escape(conversation)
    }

    /// Whether the template may write a message's field of this name.
    pub fn reads(&self, field: &str) -> bool {
        REASONING_FIELDS.contains(&field) || self.template.mentions(field)
    }

    /// The ids that make the model answer the first `count` messages.
    pub fn prompt(&self, conversation: &Conversation, count: usize) -> Result<Vec<u32>> {
        self.prompt_and_text(conversation, count).map(|(ids, _)| ids)
    }

    /// The answer that is message `index`.
    pub fn turn(&self, conversation: &Conversation, index: usize) -> Result<Turn> {
        let (mut ids, mut text) = self.prompt_and_text(conversation, index)?;
        let (answer_start, answer_byte) = (ids.len(), text.len());
        text += &self.answer_text(conversation, index, &text)?;
        for name in REASONING_FIELDS {
            let reasoning = conversation.messages[index].field(name).and_then(Value::as_str);
            if reasoning.is_some_and(|own| !text[answer_byte..].contains(own.trim())) {
                return Err(refusal(format!(
                    "it has no place for an answer's `{name}`, which would be lost. Put it in the \
                     `content`, or remove it"
                )));
            }
        }
        // Encoded from its own first byte, so that no token joins it to the prompt.
        let mut answer = self.encoder.ids(&text, answer_byte)?;
        match answer.iter().position(|id| self.ends.contains(id)) {
            Some(end) => answer.truncate(end + 1),
            None => {
                answer = self.encoder.ids(text.trim_end(), answer_byte)?;
                answer.push(self.end_of_turn.map_or_else(|| self.format.end_of_text(), Ok)?);
            }
        }
        if answer.len() == 1 {
            return Err(refusal("it writes nothing for one of the answers".into()));
        }
        ids.append(&mut answer);
        Ok(Turn { ids, answer_start })
    }

    fn prompt_and_text(
        &self,
        conversation: &Conversation,
        count: usize,
    ) -> Result<(Vec<u32>, String)> {
        let (messages, tools) = (&conversation.messages[..count], &conversation.tools);
        let text = self.render(messages, tools, true)?;
        for (index, message) in messages.iter().enumerate() {
            if message.role != ASSISTANT && !text.contains(message.content().trim()) {
                // The template may only have changed the text, as by quoting it.
                let mut probed = messages.to_vec();
                probed[index].content = Some(PROBE.into());
                if !self.render(&probed, tools, true)?.contains(PROBE) {
                    let (role, start) = (message.role, quoted(message.content()));
                    return Err(refusal(format!("it leaves out the {role} message {start}")));
                }
            }
        }
        let ids = self.encoder.ids(&text, 0)?;
        if ids.is_empty() {
            return Err(refusal("it writes an empty prompt".into()));
        }
        Ok((ids, text))
    }

    /// What the model should write after `prompt`, with whatever the template puts after it.
    fn answer_text(
        &self,
        conversation: &Conversation,
        index: usize,
        prompt: &str,
    ) -> Result<String> {
        let (messages, tools) = (&conversation.messages[..=index], &conversation.tools);
        let whole = self.render(messages, tools, false)?;
        if let Some(answer) = whole.strip_prefix(prompt) {
            return Ok(answer.into());
        }
        // The template writes the earlier turns differently once an answer follows them.
        let probed = [&messages[..index], &[Message::assistant(PROBE)]].concat();
        let probed = self.render(&probed, tools, false)?;
        let unclear = || refusal("it does not write an answer after its own prompt".into());
        let (before, after) = probed.rsplit_once(PROBE).ok_or_else(unclear)?;
        if let Some(opening) =
            prompt.strip_prefix(before).map(str::trim).filter(|it| !it.is_empty())
        {
            // The prompt already holds the answer's start, such as `<think>`.
            let Some(rest) = messages[index].content().trim_start().strip_prefix(opening) else {
                let opening = quoted(opening);
                return Err(refusal(format!(
                    "it starts every answer with {opening}, unlike this one"
                )));
            };
            let rest = if prompt.ends_with(char::is_whitespace) { rest.trim_start() } else { rest };
            return Ok([rest, after].concat());
        }
        let before = if prompt.ends_with(char::is_whitespace) { before } else { before.trim_end() };
        whole.strip_prefix(before).map(String::from).ok_or_else(unclear)
    }

    fn plain_conversation(&self) -> Result<String> {
        self.render(&[Message::user("Hello"), Message::assistant(PROBE)], &None, false)
    }

    fn render(
        &self,
        messages: &[Message],
        tools: &Option<Value>,
        add_generation_prompt: bool,
    ) -> Result<String> {
        self.template.render(Variables {
            messages: messages.iter().map(value_of).collect(),
            message_bytes: messages.iter().map(|message| message.content().len()).sum(),
            tools: tools.clone(),
            add_generation_prompt,
            special_tokens: self.format.tokenizer.named_tokens(),
            date: self.format.date,
        })
    }
}

fn value_of(message: &Message) -> Value {
    let own = [("role", Value::from(message.role)), ("content", message.content.as_deref().into())];
    let reasoning = REASONING_FIELDS.iter().find_map(|name| message.field(name));
    let aliases = REASONING_FIELDS[..2].iter().filter_map(|&name| Some((name, reasoning?.clone())));
    let fields = message.fields.iter().map(|(name, value)| (name.as_str(), value.clone()));
    Value::from_pairs(own.into_iter().chain(aliases).chain(fields))
}

fn refusal(problem: String) -> DataError {
    DataError::bad_option("chat template", problem)
}
