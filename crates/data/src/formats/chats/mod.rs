//! Conversations and texts for a language model, in the layouts that people have them in.

mod conversations;
mod csv;
mod document;
mod layout;
mod messages;
mod preview;
mod prompts;
mod record;
mod scan;
mod source;
mod writer;

pub use conversations::{Chats, Reference};
pub use prompts::{Prompts, PromptsBuilder};
pub use scan::ChatsBuilder;
