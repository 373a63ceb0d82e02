//! `tealight train`.

mod chat;
mod shared;
mod synthetic;

use tealight::Result;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Teach a language model the answers in a file of chats, or to continue its texts
    Chat(chat::Arguments),
}

impl Job {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Chat(arguments) => arguments.run(),
        }
    }
}
