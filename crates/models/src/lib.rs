//! The built-in models of tealight, with their decoding.
