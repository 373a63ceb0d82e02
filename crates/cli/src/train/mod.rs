//! `tealight train`.

mod chat;
mod classify;
mod embed;
mod encoder;
mod images;
mod qa;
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
    /// Teach an encoder to give close vectors to texts that belong together
    Embed(embed::Arguments),
    /// Teach an encoder to find a question's answer in a text
    Qa(qa::Arguments),
    /// Teach a ResNet or a ViT to give a picture a class
    Images(images::Arguments),
}

impl Job {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Chat(arguments) => arguments.run(),
            Self::Classify(arguments) => arguments.run(),
            Self::Tag(arguments) => arguments.run(),
            Self::Embed(arguments) => arguments.run(),
            Self::Qa(arguments) => arguments.run(),
            Self::Images(arguments) => arguments.run(),
        }
    }
}
