//! Decoders from files: loading, frozen bases, chats, generation, checkpoints and exports.
