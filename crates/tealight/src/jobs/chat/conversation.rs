use tealight_sys::warn;

use super::model::{ChatModel, Reply};
use crate::Result;
use crate::data::Message;

/// Turns with a [`ChatModel`], each of which sees those before it.
#[derive(Debug)]
pub struct Conversation<'a> {
    model: &'a ChatModel,
    history: Vec<Message>,
}

impl<'a> Conversation<'a> {
    /// One in which nothing has been said.
    pub fn new(model: &'a ChatModel) -> Self {
        Self { model, history: Vec::new() }
    }

    /// The answer to `text`, which `receive` is also given piece by piece. When the model has no
    /// room for all earlier turns, the oldest are dropped, with a warning. A model that continues
    /// text sees none of them. After an error the history is as before.
    pub fn say(&mut self, text: &str, receive: impl FnMut(&str) -> Result<()>) -> Result<Reply> {
        let mut messages =
            if self.model.continues_text()? { Vec::new() } else { self.history.clone() };
        messages.push(Message::user(text));
        let count = messages.len();
        while messages.len() > 1 && !self.model.has_room_after(&messages)? {
            messages.drain(..2);
        }
        let reply = self.model.reply(&messages, receive)?;
        if messages.len() < count {
            warn("the conversation is too long for the model, so its oldest turns are dropped");
        }
        messages.push(Message::assistant(reply.text.as_str()));
        self.history = messages;
        Ok(reply)
    }
}
