//! The values that cross a cut, and their gradients.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tealight_kernels::{Strided, StridedCopy};

use super::{Cut, CutMissed, Role};
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::results_differ;
use crate::autograd::tape::{Edge, Op};
use crate::memory::array::Array;
use crate::{DType, Device, Result, Tensor};

type GradientSlot = Arc<Mutex<Option<Array>>>;

/// The tensors that cross a cut, gathered from the parts of a batch.
pub struct Boundary {
    tensors: Vec<Crossing>,
    /// Whether the first part here is the batch's first. Shared tensors count in that part only.
    has_first_part: bool,
}

#[derive(Default)]
struct Crossing {
    is_shared: bool,
    /// Runs of elements that follow one another in the whole batch.
    pieces: Vec<Array>,
    /// The elements of each of this worker's parts.
    parts: Vec<Range<usize>>,
    gradient: GradientSlot,
}

/// One tensor's values for the whole batch, before they are joined.
pub(super) struct Leaf(Vec<Array>, GradientSlot);

impl Boundary {
    /// Holds no part yet.
    pub fn new(cut: &Cut) -> Self {
        let roles = cut.steps.iter().map(|step| step.role);
        let tensors = roles
            .filter(|role| matches!(role, Role::PerExample | Role::Shared))
            .map(|role| Crossing { is_shared: role == Role::Shared, ..Crossing::default() });
        Self { tensors: tensors.collect(), has_first_part: true }
    }

    /// Adds what [`Cut::run_before`] gave for the next part.
    pub fn push(&mut self, part: &[Tensor]) -> Result<()> {
        for (crossing, tensor) in self.tensors.iter_mut().zip(part) {
            let start = crossing.parts.last().map_or(0, |part| part.end);
            if crossing.is_shared && !crossing.parts.is_empty() {
                continue;
            }
            let values = tensor.load()?.reshaped(&[tensor.element_count()]);
            crossing.parts.push(start..start + values.len());
            // A copy, because the tensor may be a few rows of a large buffer.
            crossing.pieces.push(match values.dtype().is_float() {
                true => values.copy(Activations, values.dtype())?,
                false => values,
            });
        }
        Ok(())
    }

    /// This worker's values, for the other workers: for each tensor its length, whether it holds
    /// floats, and its elements.
    pub fn to_words(&self) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        for Crossing { pieces, .. } in &self.tensors {
            let len = pieces.iter().map(Array::len).sum::<usize>() as u64;
            let is_float = pieces.iter().all(|piece| piece.dtype().is_float());
            words.extend([len as u32, (len >> 32) as u32, is_float.into()]);
            for piece in pieces {
                match is_float {
                    true => words.extend(piece.to_floats()?.into_iter().map(f32::to_bits)),
                    false => words.extend(piece.to_vec::<u32>()?),
                }
            }
        }
        Ok(words)
    }

    /// Takes in the other workers' values. `all` has the words of each worker, by rank.
    pub fn add_workers(&mut self, all: &[Vec<u32>], rank: usize) -> Result<()> {
        let mut all = Vec::from_iter(all.iter().map(Vec::as_slice));
        self.has_first_part = rank == 0;
        for crossing in &mut self.tensors {
            let mut own = std::mem::take(&mut crossing.pieces);
            for (worker, words) in all.iter_mut().enumerate() {
                let (&[low, high, is_float], rest) =
                    words.split_first_chunk().ok_or_else(CutMissed::error)?;
                let len = (u64::from(high) << 32 | u64::from(low)) as usize;
                let values;
                (values, *words) = rest.split_at_checked(len).ok_or_else(CutMissed::error)?;
                if crossing.is_shared && worker > 0 {
                    continue;
                }
                if worker == rank {
                    let start: usize = crossing.pieces.iter().map(Array::len).sum();
                    let moved = |part: &Range<usize>| start + part.start..start + part.end;
                    crossing.parts = crossing.parts.iter().map(moved).collect();
                    crossing.pieces.append(&mut own);
                } else if len > 0 && is_float == 1 {
                    let floats: &[f32] = bytemuck::cast_slice(values);
                    crossing.pieces.push(Array::from_slice(Device::cpu(), Activations, floats)?);
                } else if len > 0 {
                    crossing.pieces.push(Array::from_slice(Device::cpu(), Activations, values)?);
                }
            }
        }
        Ok(())
    }

    /// Whether another split of the same examples has given other values, beyond rounding.
    pub fn differs_from(&self, other: &Self) -> Result<bool> {
        for (one, other) in self.tensors.iter().zip(&other.tensors) {
            let Some(first) = one.pieces.first() else { continue };
            let joined = |own: &Crossing| {
                join(own.pieces.clone(), first.device(), first.dtype()).map(Tensor::constant)
            };
            if results_differ(&joined(one)?, &joined(other)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a backward pass has reached the cut.
    pub fn has_gradient(&self) -> bool {
        self.tensors.iter().any(|crossing| crossing.gradient.lock().is_some())
    }

    /// A scalar whose backward pass gives `tensors` their gradients from the whole batch. They are
    /// what [`Cut::run_before`] gave for the part with this index. `None` if they need none.
    pub fn loss_of_part(&self, index: usize, tensors: &[Tensor]) -> Result<Option<Tensor>> {
        let (mut inputs, mut cached) = (Vec::new(), Vec::new());
        for (crossing, tensor) in self.tensors.iter().zip(tensors) {
            let counts = !crossing.is_shared || self.has_first_part;
            let part = crossing.parts.get(index).filter(|_| counts);
            let Some((part, gradient)) = part.zip(crossing.gradient.lock().clone()) else {
                continue;
            };
            if part.len() != tensor.element_count() {
                return Err(CutMissed::error());
            }
            inputs.push(tensor);
            cached.push(gradient.window(part.start, tensor.shape()));
        }
        let op = Op::new("cached gradients", inputs)?;
        let Some(first) = cached.first().filter(|_| op.is_recorded()) else { return Ok(None) };
        let zero = first.new_empty(Scratch, DType::F32, &[])?.filled(0.0)?;
        let loss = op.finish(zero, move |_, gradients| {
            cached.into_iter().enumerate().try_for_each(|(at, own)| gradients.add(at, own))
        });
        loss.map(Some)
    }

    pub(super) fn take_leaves(&mut self) -> Vec<Leaf> {
        let leaf = |own: &mut Crossing| Leaf(std::mem::take(&mut own.pieces), own.gradient.clone());
        self.tensors.iter_mut().map(leaf).collect()
    }
}

impl Leaf {
    /// Gives its values to `skipped`, which has only a shape.
    pub fn in_place_of(self, skipped: Tensor) -> Result<Tensor> {
        let (Self(pieces, gradient), dtype) = (self, skipped.dtype());
        if pieces.iter().map(Array::len).sum::<usize>() != skipped.element_count()
            || pieces.iter().any(|piece| piece.dtype().is_float() != dtype.is_float())
        {
            return Err(CutMissed::error());
        }
        let values = join(pieces, skipped.device(), dtype)?.reshaped(skipped.shape());
        let edge = skipped.edge()?.map(|_| Edge::Tracked(gradient));
        Ok(skipped.with_contents(values, edge))
    }
}

fn join(pieces: Vec<Array>, device: Device, dtype: DType) -> Result<Array> {
    if !dtype.is_float() {
        let ids: Vec<Vec<u32>> = pieces.iter().map(Array::to_vec).collect::<Result<_>>()?;
        return Array::from_slice(device, Activations, &ids.concat());
    }
    let len = pieces.iter().map(Array::len).sum();
    let (mut whole, mut start) = (Array::new(device, Activations, dtype, &[len])?, 0);
    for piece in pieces.into_iter().filter(|piece| piece.len() > 0) {
        let (piece, end) = (piece.to_device(Scratch, device)?, start + piece.len());
        piece.backend().copy(StridedCopy {
            shape: &[piece.len()],
            source: Strided { data: piece.view(), strides: &[1] },
            out: whole.rows_mut(start..end),
            out_strides: &[1],
            accumulate: false,
        })?;
        start = end;
    }
    Ok(whole)
}
