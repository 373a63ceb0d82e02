//! Convolutions, batch norm, the image models and their job, against PyTorch and plain loops.

mod layers;
