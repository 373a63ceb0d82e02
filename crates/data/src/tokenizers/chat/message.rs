//! The messages of a conversation.

use minijinja::Value;

pub(crate) const SYSTEM: &str = "system";
pub(crate) const USER: &str = "user";
pub(crate) const ASSISTANT: &str = "assistant";
pub(crate) const TOOL: &str = "tool";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub(crate) role: &'static str,
    /// `None` in a message that only calls tools.
    pub(crate) content: Option<String>,
    /// What else the template is given, such as `tool_calls`.
    pub(crate) fields: Vec<(String, Value)>,
    /// Whether the loss is on it.
    pub(crate) is_answer: bool,
}

impl Message {
    /// The instructions that come before a conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(SYSTEM, content.into())
    }

    /// What a person says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(USER, content.into())
    }

    /// What the model answers.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(ASSISTANT, content.into())
    }

    /// `system`, `user` or `assistant`.
    pub fn role(&self) -> &str {
        self.role
    }

    /// The text.
    pub fn content(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    pub(crate) fn new(role: &'static str, content: String) -> Self {
        Self { role, content: Some(content), fields: Vec::new(), is_answer: role == ASSISTANT }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Conversation {
    pub messages: Vec<Message>,
    /// The descriptions of the tools that the model may call.
    pub tools: Option<Value>,
}
