//! The trainer, optimizers, callbacks and checkpoints of tealight.
