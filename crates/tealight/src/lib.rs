//! Deep-learning training that fits in the memory you have.
