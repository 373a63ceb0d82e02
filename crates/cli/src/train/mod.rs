//! `tealight train`.

mod chat;
mod classify;
mod encoder;
mod shared;
mod synthetic;
mod tag;

use tealight::Result;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Teach a language model the answers in a file of chats, or to continue its texts
    Chat(chat::Arguments),
    /// Teach an encoder to give a text a class, several labels or a number
    Classify(classify::Arguments),
    /// Teach an encoder to find names and other entities in a text
    Tag(tag::Arguments),
}

impl Job {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Chat(arguments) => arguments.run(),
            Self::Classify(arguments) => arguments.run(),
            Self::Tag(arguments) => arguments.run(),
        }
    }
}
