//! From a row's keys to a conversation or a text, whichever kind of file it came in.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::{Deserialize, Serialize};

use super::messages::{Entries, list, messages, text};
use crate::Message;
use crate::tokenizers::chat::Conversation;
use crate::tokenizers::chat::message::SYSTEM;

pub(super) const EXPECTED: &str =
    "`messages`, `conversations`, `instruction` and `output`, `prompt` and `completion`, or `text`";
const PREFERENCE_KEYS: [&str; 2] = ["chosen", "rejected"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Layout {
    Messages,
    ShareGpt,
    Alpaca,
    Completion,
    Text,
}

impl Layout {
    /// In order of precedence: many data sets add a `text` or a `prompt` made from the other keys.
    const ALL: [Self; 5] =
        [Self::Messages, Self::ShareGpt, Self::Alpaca, Self::Completion, Self::Text];

    /// Whether a table's column of this name marks a layout.
    pub fn is_key(name: &str) -> bool {
        let mut keys = Self::ALL.iter().flat_map(|layout| layout.keys()).chain(&PREFERENCE_KEYS);
        keys.any(|key| name.trim().eq_ignore_ascii_case(key))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Messages => "`messages`",
            Self::ShareGpt => "ShareGPT's `conversations`",
            Self::Alpaca => "Alpaca's `instruction` and `output`",
            Self::Completion => "`prompt` and `completion`",
            Self::Text => "`text`",
        }
    }

    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Messages => &["messages"],
            Self::ShareGpt => &["conversations", "conversation"],
            Self::Alpaca => &["instruction"],
            Self::Completion => &["prompt"],
            Self::Text => &["text"],
        }
    }
}

pub(super) struct Row {
    pub layout: Layout,
    pub content: Content,
    /// Whether the row compares answers or rates one, so that an answer may be a bad one.
    pub is_preference: bool,
    /// The keys that were not read, for a message.
    pub unread: Entries,
}

pub(super) enum Content {
    Conversation(Conversation),
    /// A text and its continuation, which are one turn if the model has a template.
    Completion(String, Option<String>),
    Text(String),
}

impl Row {
    pub fn parse(object: &Value) -> Result<Self, String> {
        let mut entries = Entries::of(object).ok_or_else(|| {
            format!("the row is a {}, and not an object with {EXPECTED}", object.kind())
        })?;
        let compares = entries.has(&PREFERENCE_KEYS);
        let found =
            Layout::ALL.iter().find_map(|&layout| Some((layout, entries.take(layout.keys())?)));
        let Some((layout, main)) = found else {
            return Err(match compares {
                true => PREFERENCE.into(),
                false => format!("the row has {}, but needs {EXPECTED}", entries.names()),
            });
        };
        let is_rated = layout == Layout::Completion
            && entries
                .take(&["label"])
                .is_some_and(|it| it.to_string().eq_ignore_ascii_case("false"));
        let content = content(layout, &main, &mut entries)?;
        Ok(Self { layout, content, is_preference: compares || is_rated, unread: entries })
    }
}

pub(super) const PREFERENCE: &str = "the row holds a preference (`chosen` and `rejected`, or a false \
    `label`), which is for another kind of training. Give only good answers, as `completion`";

fn content(layout: Layout, main: &Value, entries: &mut Entries) -> Result<Content, String> {
    let mut turns = match layout {
        Layout::Text => return text(main, "text").map(Content::Text),
        Layout::Messages | Layout::ShareGpt => messages(main, layout.keys()[0])?,
        Layout::Alpaca => alpaca(main, entries)?,
        Layout::Completion => completion(main, entries)?,
    };
    let system = optional_text(entries, &["system", "system_prompt"])?;
    let tools = entries.take(&["tools"]).map(|tools| list(&tools, "tools")).transpose()?;
    let tools = tools.filter(|tools| !tools.is_empty()).map(Value::from);
    if layout == Layout::Completion
        && main.kind() != ValueKind::Seq
        && system.is_none()
        && tools.is_none()
    {
        let mut texts = turns.into_iter().map(|turn| turn.content.unwrap_or_default());
        return Ok(Content::Completion(texts.next().unwrap_or_default(), texts.next()));
    }
    if let Some(system) = system
        && turns.iter().all(|turn| turn.role != SYSTEM)
    {
        turns.insert(0, Message::system(system));
    }
    Ok(Content::Conversation(Conversation { messages: turns, tools }))
}

fn alpaca(instruction: &Value, entries: &mut Entries) -> Result<Vec<Message>, String> {
    let mut turns = Vec::new();
    let history = entries.take(&["history"]).map(|history| list(&history, "history"));
    for round in history.transpose()?.unwrap_or_default() {
        let [question, answer] = &list(&round, "history")?[..] else {
            return Err("`history` must hold pairs of a question and an answer".into());
        };
        turns.extend([
            Message::user(text(question, "history")?),
            Message::assistant(text(answer, "history")?),
        ]);
    }
    let instruction = Some(text(instruction, "instruction")?).filter(|it| !it.trim().is_empty());
    let parts = Vec::from_iter(
        instruction.into_iter().chain(optional_text(entries, &["input", "context"])?),
    );
    turns.push(Message::user(filled(parts.join("\n\n"), "instruction")?));
    if let Some(output) = entries.take(&["output", "response"]) {
        turns.push(Message::assistant(text(&output, "output")?));
    }
    Ok(turns)
}

fn completion(prompt: &Value, entries: &mut Entries) -> Result<Vec<Message>, String> {
    let mut turns = match prompt.kind() {
        ValueKind::Seq => messages(prompt, "prompt")?,
        _ => vec![Message::user(filled(text(prompt, "prompt")?, "prompt")?)],
    };
    turns.iter_mut().for_each(|turn| turn.is_answer = false);
    match entries.take(&["completion", "response"]) {
        Some(answers) if answers.kind() == ValueKind::Seq && prompt.kind() == ValueKind::Seq => {
            turns.extend(messages(&answers, "completion")?);
        }
        Some(answer) => turns.push(Message::assistant(text(&answer, "completion")?)),
        None => {}
    }
    Ok(turns)
}

/// `None` for an empty text too, which is how a table says that there is none.
fn optional_text(entries: &mut Entries, names: &[&str]) -> Result<Option<String>, String> {
    let found = entries.take(names).map(|value| text(&value, names[0])).transpose()?;
    Ok(found.filter(|text| !text.trim().is_empty()))
}

fn filled(text: String, name: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err(format!("`{name}` is empty")) } else { Ok(text) }
}
