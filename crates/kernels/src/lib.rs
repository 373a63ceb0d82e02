//! Arithmetic on plain buffers for tealight, on the CPU and on CUDA.
