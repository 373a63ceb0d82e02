//! The examples as a user runs them: real processes, flags, files and signals.

#[cfg(target_os = "linux")]
mod budgets;
mod distilbert_qa;
#[cfg(unix)]
mod interruptions;
mod lost_files;
#[cfg(feature = "mpi")]
mod mpi;
mod own_gpt;
#[cfg(feature = "cli")]
mod own_program;
mod seq2seq_lstm;
mod support;
mod table_classifier;
mod table_files;
mod tensorboard;
mod text_lstm;
mod transformer_mt;
mod two_towers;
