//! The examples as a user runs them: real processes, flags, files and signals.

#[cfg(unix)]
mod interruptions;
mod seq2seq_lstm;
mod support;
mod table_classifier;
mod text_lstm;
