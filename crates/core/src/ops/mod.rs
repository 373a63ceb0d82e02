//! Differentiable ops. Each keeps its backward pass beside its forward pass.

mod activation;
mod adapted_linear;
mod add_linear;
mod arithmetic;
mod attention;
mod begin;
mod candle;
mod channel_norm;
mod compare;
mod convert;
mod convolution;
mod create;
mod cross_entropy;
mod custom;
mod dropout;
mod epilogue;
mod gated;
mod head;
mod ids;
mod index;
mod kv_cache;
mod layer_norm;
mod left_out;
mod likeliest;
mod linear_slices;
mod lookup;
mod masking;
mod noise;
mod operand;
mod operators;
mod padding;
mod pairwise;
mod parts;
mod pooling;
mod print;
mod product;
mod projections;
mod rearrange;
mod recurrent;
mod reduce;
mod reduction_forms;
mod rotary;
mod routing;
mod sequences;
mod shape;
mod shared_prefixes;
mod similarity;
mod sort;
mod statistics;
mod window;

pub use activation::Activation;
pub use adapted_linear::adapted_linear;
pub use add_linear::add_linear;
pub(crate) use arithmetic::broadcast_shape;
pub use attention::AttentionOptions;
use begin::{begin_op, begin_op_on};
pub use candle::{CandleCache, CandleCall, CandleOp};
pub use channel_norm::{ChannelNorm, ConvOperands, RunningStatistics, Statistics};
pub use convolution::ConvOptions;
pub use cross_entropy::{
    Classified, CrossEntropyOptions, IGNORED_LABEL, cross_entropy_without, expect_logits,
};
pub use custom::{CustomOp, HostFloats, HostOp};
pub use epilogue::Epilogue;
pub(crate) use head::{Head, Logits};
pub use kv_cache::KvCache;
pub use left_out::LeftOut;
pub use operand::Operand;
pub use pooling::PoolOptions;
pub use projections::project_heads;
pub use recurrent::{Cell, Recurrence, RecurrentOutput};
pub use rotary::RotaryOptions;
pub use shared_prefixes::SharedPrefixes;
pub use window::Size2d;

use crate::context::scope::Scope;
use crate::{Device, Error, Result, Tensor};

/// The device of an op: that of its first parameter, or else the one that all operands are on, or
/// else the running layer's, or else the first card among the operands.
fn op_device(operands: &[&Tensor]) -> Device {
    let first = operands.first().map_or(Device::cpu(), |operand| operand.device());
    if let Some(parameter) = operands.iter().find_map(|operand| operand.as_parameter()) {
        return parameter.device();
    }
    if operands.iter().all(|operand| operand.device() == first) {
        return first;
    }
    let card = operands.iter().map(|operand| operand.device()).find(|device| !device.is_cpu());
    Scope::current().device.or(card).unwrap_or(first)
}

/// A shape as `[before, size, after]` around one dimension.
fn around(operation: &'static str, shape: &[usize], dimension: usize) -> Result<[usize; 3]> {
    let Some(&size) = shape.get(dimension) else {
        let problem = format!("was given dimension {dimension} of {shape:?}; they count from 0");
        return Err(Error::shape(operation, problem));
    };
    Ok([shape[..dimension].iter().product(), size, shape[dimension + 1..].iter().product()])
}

/// A shape with another last dimension.
fn with_width(shape: &[usize], width: usize) -> Vec<usize> {
    [&shape[..shape.len().saturating_sub(1)], &[width]].concat()
}

/// The number of rows once all dimensions but the last are merged.
fn row_count(shape: &[usize]) -> usize {
    shape.iter().rev().skip(1).product()
}
