//! Reads a list of messages, in OpenAI's spelling or in ShareGPT's.

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::Message;
use crate::io::quoted;
use crate::tokenizers::chat::message::{ASSISTANT, SYSTEM, TOOL, USER};

/// Each role, and the names that data gives it.
const ROLES: [(&str, &[&str]); 4] = [
    (SYSTEM, &["system", "developer"]),
    (USER, &["user", "human"]),
    (ASSISTANT, &["assistant", "gpt", "chatgpt", "model", "bot"]),
    (TOOL, &["tool", "function", "observation", "ipython"]),
];

/// An object's entries in their order. A null is left out, as tables have one for each absent key.
pub(super) struct Entries(pub Vec<(String, Value)>);

impl Entries {
    pub fn of(object: &Value) -> Option<Self> {
        let entries =
            object.as_object().filter(|_| object.kind() == ValueKind::Map)?.try_iter_pairs()?;
        let present = entries.filter(|(_, value)| !value.is_none());
        Some(Self(present.map(|(key, value)| (key.to_string(), value)).collect()))
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.position(names).is_some()
    }

    /// Removes the value under the first of `names` that there is, in any case.
    pub fn take(&mut self, names: &[&str]) -> Option<Value> {
        self.position(names).map(|index| self.0.remove(index).1)
    }

    /// The first keys, for a message.
    pub fn names(&self) -> String {
        let names = Vec::from_iter(self.0.iter().take(8).map(|(key, _)| quoted(key)));
        if names.is_empty() { "nothing".into() } else { names.join(", ") }
    }

    fn position(&self, names: &[&str]) -> Option<usize> {
        let find =
            |name: &&str| self.0.iter().position(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        names.iter().find_map(find)
    }
}

/// The items of a list, which a table's cell holds as JSON.
pub(super) fn list(value: &Value, name: &str) -> Result<Vec<Value>, String> {
    let parsed = match value.as_str().map(str::trim) {
        Some("") => return Ok(Vec::new()),
        Some(text) => serde_json::from_str(text).map_err(|_| {
            format!("`{name}` is the text {}, and not a list in JSON", quoted(text))
        })?,
        None => value.clone(),
    };
    match parsed.try_iter() {
        Ok(items) if parsed.kind() == ValueKind::Seq => Ok(items.collect()),
        _ => Err(format!("`{name}` is a {}, and not a list", parsed.kind())),
    }
}

/// Text, a whole number, or a list of parts that are all text.
pub(super) fn text(value: &Value, name: &str) -> Result<String, String> {
    match value.kind() {
        ValueKind::String => Ok(value.to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Seq => list(value, name)?.iter().map(|part| text_part(part, name)).collect(),
        kind => Err(format!("`{name}` is a {kind}, and not text in quotation marks")),
    }
}

fn text_part(part: &Value, name: &str) -> Result<String, String> {
    let field = |key| part.get_attr(key).ok()?.as_str().map(String::from);
    match (field("type"), field("text")) {
        (Some(kind), _) if !kind.ends_with("text") => {
            Err(format!("`{name}` has a part of type {}, and only text can be read", quoted(&kind)))
        }
        (_, Some(text)) => Ok(text),
        _ => Err(format!("`{name}` is a list, and one of its items has no `text`")),
    }
}

pub(super) fn messages(value: &Value, name: &str) -> Result<Vec<Message>, String> {
    let numbered = |(item, number): (&Value, usize)| {
        message(item).map_err(|problem| format!("in message {number}, {problem}"))
    };
    list(value, name)?.iter().zip(1..).map(numbered).collect()
}

fn message(item: &Value) -> Result<Message, String> {
    let mut entries =
        Entries::of(item).ok_or("there is no object with a `role` and a `content`")?;
    let Some(stated) = entries.take(&["role", "from"]).map(|role| role.to_string()) else {
        return Err(format!("there is no `role`, only {}", entries.names()));
    };
    let is_stated = |name: &&str| stated.trim().eq_ignore_ascii_case(name);
    let Some(&(role, _)) = ROLES.iter().find(|(_, names)| names.iter().any(is_stated)) else {
        return Err(format!("the role {} is not system, user, assistant or tool", quoted(&stated)));
    };
    let content = entries.take(&["content", "value"]).map(|it| text(&it, "content")).transpose()?;
    if let Some(calls) = entries.take(&["tool_calls"]) {
        let calls = list(&calls, "tool_calls")?;
        entries.0.extend((!calls.is_empty()).then(|| ("tool_calls".into(), calls.into())));
    }
    if content.is_none() && !entries.has(&["tool_calls", "function_call"]) {
        return Err("there is no `content`".into());
    }
    // OpenAI's way to keep an answer out of the loss.
    let weight = entries.take(&["weight"]).filter(|_| role == ASSISTANT).unwrap_or(Value::from(1));
    if weight != Value::from(0) && weight != Value::from(1) {
        return Err(format!("the `weight` is {}, and not 0 or 1", quoted(&weight.to_string())));
    }
    Ok(Message {
        role,
        content,
        fields: entries.0,
        is_answer: role == ASSISTANT && weight.is_true(),
    })
}
