//! Readers, tokenizers and streaming data sets of tealight.
