//! From a row's keys to a conversation or a text, whichever kind of file it came in.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::{Deserialize, Serialize};

use super::messages::{Entries, list, messages, text};
use crate::Message;
use crate::tokenizers::chat::Conversation;
use crate::tokenizers::chat::message::{ASSISTANT, SYSTEM};

pub(super) const EXPECTED: &str =
    "`messages`, `conversations`, `instruction` and `output`, `prompt` and `completion`, or `text`";
const PREFERENCE_KEYS: [&str; 2] = ["chosen", "rejected"];
const ANSWER_KEYS: [&str; 3] = ["completion", "output", "response"];
const INPUT_KEYS: [&str; 2] = ["input", "context"];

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

    /// Whether `line` starts a row as Python prints it, with single quotation marks.
    pub fn is_python_row(line: &str) -> bool {
        let mut keys = Self::ALL.iter().flat_map(|layout| layout.keys());
        line.trim_start_matches('[').starts_with("{'")
            && keys.any(|key| line.contains(&format!("'{key}':")))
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
    /// The keys that were not read.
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
        Layout::Text => {
            let whole = text(main, "text")?;
            let advice = "To train it as the answer, rename `text` to `prompt`";
            expect_within(entries, &ANSWER_KEYS, [whole.as_str()], "text", advice)?;
            return Ok(Content::Text(whole));
        }
        Layout::Messages | Layout::ShareGpt => messages(main, layout.keys()[0])?,
        Layout::Alpaca => alpaca(main, entries)?,
        Layout::Completion => completion(main, entries)?,
    };
    if turns.last().is_some_and(|last| last.role != ASSISTANT) {
        let texts = turns.iter().map(Message::content);
        expect_within(entries, &ANSWER_KEYS, texts, layout.keys()[0], "Make it the last message")?;
    }
    let earlier = history(entries)?;
    let has_history = !earlier.is_empty();
    if has_history
        && (main.kind() == ValueKind::Seq || matches!(layout, Layout::Messages | Layout::ShareGpt))
    {
        return Err("the row has `history` beside a list of messages. Put it in that list".into());
    }
    turns.splice(..0, earlier);
    let system = optional_text(entries, &["system", "system_prompt"])?;
    let tools = entries.take(&["tools"]).map(|tools| list(&tools, "tools")).transpose()?;
    let tools = tools.filter(|tools| !tools.is_empty()).map(Value::from);
    if layout == Layout::Completion
        && main.kind() != ValueKind::Seq
        && !has_history
        && system.is_none()
        && tools.is_none()
    {
        let mut texts = turns.into_iter().map(|turn| turn.content.unwrap_or_default());
        return Ok(Content::Completion(texts.next().unwrap_or_default(), texts.next()));
    }
    match (system, turns.iter().find(|turn| turn.role == SYSTEM)) {
        (Some(system), None) => turns.insert(0, Message::system(system)),
        (Some(system), Some(own)) if !own.content().contains(system.trim()) => {
            return Err("the row has `system`, and another system message. Keep one".into());
        }
        _ => {}
    }
    Ok(Content::Conversation(Conversation { messages: turns, tools }))
}

fn history(entries: &mut Entries) -> Result<Vec<Message>, String> {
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
    Ok(turns)
}

fn alpaca(instruction: &Value, entries: &mut Entries) -> Result<Vec<Message>, String> {
    let instruction = Some(text(instruction, "instruction")?).filter(|it| !it.trim().is_empty());
    let parts = Vec::from_iter(instruction.into_iter().chain(optional_text(entries, &INPUT_KEYS)?));
    let mut turns = vec![Message::user(filled(parts.join("\n\n"), "instruction")?)];
    if let Some(output) = take_only(entries, &ANSWER_KEYS)? {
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
    let advice = "Put it in the prompt, or rename `prompt` to `instruction`, which it then follows";
    expect_within(entries, &INPUT_KEYS, turns.iter().map(Message::content), "prompt", advice)?;
    match take_only(entries, &ANSWER_KEYS)? {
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
    let found = take_only(entries, names)?.map(|value| text(&value, names[0])).transpose()?;
    Ok(found.filter(|text| !text.trim().is_empty()))
}

/// The value under any of `names`, which all mean the same. Two that differ are refused.
fn take_only(entries: &mut Entries, names: &[&str]) -> Result<Option<Value>, String> {
    let mut found: Option<(&str, Value)> = None;
    for &name in names {
        let Some(value) = entries.take(&[name]) else { continue };
        match &found {
            Some((_, first)) if is_blank(&value) || *first == value => {}
            Some((other, first)) if !is_blank(first) => {
                return Err(format!(
                    "the row has both `{other}` and `{name}`, and they differ. Join them, or keep one"
                ));
            }
            _ => found = Some((name, value)),
        }
    }
    Ok(found.map(|(_, value)| value))
}

/// Refuses a key that the layout has no place for, unless the `texts` under `main` repeat it.
fn expect_within<'a>(
    entries: &mut Entries,
    names: &[&str],
    texts: impl IntoIterator<Item = &'a str> + Clone,
    main: &str,
    advice: &str,
) -> Result<(), String> {
    for name in names {
        let Some(value) = entries.take(&[name]).filter(|it| !is_blank(it)) else { continue };
        let part = value.to_string();
        if !texts.clone().into_iter().any(|text| text.contains(part.trim())) {
            return Err(format!(
                "the row has `{name}` beside `{main}`, which would be lost. {advice}"
            ));
        }
    }
    Ok(())
}

fn is_blank(value: &Value) -> bool {
    value.as_str().map_or(value.len() == Some(0), |text| text.trim().is_empty())
}

fn filled(text: String, name: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err(format!("`{name}` is empty")) } else { Ok(text) }
}
