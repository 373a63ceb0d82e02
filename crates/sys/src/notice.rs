use std::{fmt, io::Write};

/// Tells the user something on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn notice(message: impl fmt::Display) {
    // In one piece, or the lines of several processes would mix.
    let _ = std::io::stderr().write_all(format!("tealight: {message}\n").as_bytes());
}
