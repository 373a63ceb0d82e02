use std::{fmt, io::Write};

/// Tells the user something on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn notice(message: impl fmt::Display) {
    let _ = writeln!(std::io::stderr(), "tealight: {message}");
}
