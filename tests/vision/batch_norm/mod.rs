//! Batch norm and group norm: against PyTorch, and against plain ops under every plan.

mod files;
mod fused;
mod loops;
mod plans;
mod pytorch;
mod support;
mod workers;
