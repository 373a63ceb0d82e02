//! Tensors, the tape, devices and the memory ledger of tealight.
