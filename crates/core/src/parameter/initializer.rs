//! A parameter's initial values.

use super::store::{PIECE, Store};
use crate::context::random::Key;
use crate::memory::Storage;
use crate::memory::array::element_count;
use crate::{Device, MemoryKind, Result};

/// A parameter's initial values. They follow from the seed and the parameter's name alone, so they
/// are the same on every device, in whatever order parameters are first used.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Initializer {
    /// One value everywhere.
    Constant(f32),
    /// Uniform between two bounds.
    Uniform(f32, f32),
    /// Normal, with a mean and a standard deviation.
    Normal(f32, f32),
    /// Uniform within `±√(6 / (inputs + outputs))`, for a shape `[outputs, inputs, ..]`.
    GlorotUniform,
    /// Orthonormal rows or columns, whichever are fewer.
    Orthogonal,
    /// A function of the element's index and the number of elements.
    Pattern(fn(usize, usize) -> f32),
}

impl Initializer {
    /// Zero everywhere.
    pub const ZEROS: Self = Self::Constant(0.0);

    /// Writes the initial values of a parameter of this shape to a new `store`.
    pub(super) fn initialize(self, store: &mut Store, key: Key, shape: &[usize]) -> Result<()> {
        match (self, &mut *store) {
            // New host memory is zero. Left untouched, the rows of optimizer state that no batch
            // looks up never become resident.
            (Self::Constant(0.0), Store::Memory(array)) if array.device().is_cpu() => return Ok(()),
            (Self::Constant(value), Store::Memory(array)) => return array.fill(value),
            _ => {}
        }
        let (len, outputs) = (element_count(shape), shape.first().copied().unwrap_or(1).max(1));
        let copies = if matches!(self, Self::Orthogonal) { 2 } else { 0 };
        let scratch_bytes = len.saturating_mul(copies * size_of::<f32>());
        let _scratch = Storage::reserve(Device::cpu(), MemoryKind::Scratch, scratch_bytes)?;
        let mut matrix = None;
        store.write_pieces(|start, piece| {
            let piece_key = key.with((start / PIECE) as u64);
            let uniform =
                |low, high: f32| move |index| low + (high - low) * piece_key.uniform(index);
            match self {
                Self::Constant(value) => piece.fill(value),
                Self::Uniform(low, high) => fill(piece, uniform(low, high)),
                Self::Normal(mean, spread) => {
                    fill(piece, |at| mean + spread * piece_key.normal(at))
                }
                Self::GlorotUniform => {
                    let fans = len / outputs + outputs * shape.iter().skip(2).product::<usize>();
                    let bound = (6.0 / fans as f32).sqrt();
                    fill(piece, uniform(-bound, bound));
                }
                Self::Orthogonal => {
                    let all = matrix.get_or_insert_with(|| orthogonal(key, outputs, len / outputs));
                    piece.copy_from_slice(&all[start..start + piece.len()]);
                }
                Self::Pattern(pattern) => fill(piece, |at| pattern(start + at as usize, len)),
            }
            Ok(())
        })
    }
}

fn fill(piece: &mut [f32], value: impl Fn(u32) -> f32) {
    for (index, element) in piece.iter_mut().enumerate() {
        *element = value(index as u32);
    }
}

/// Modified Gram–Schmidt on normal vectors, which picks uniformly among orthogonal matrices.
fn orthogonal(key: Key, rows: usize, columns: usize) -> Vec<f32> {
    let (count, length) = (rows.min(columns), rows.max(columns));
    let mut vectors = vec![0.0; count * length];
    for index in 0..count {
        let (done, rest) = vectors.split_at_mut(index * length);
        let (vector, key) = (&mut rest[..length], key.with(index as u64));
        fill(vector, |element| key.normal(element));
        for earlier in done.chunks_exact(length) {
            let overlap = dot(vector, earlier);
            vector.iter_mut().zip(earlier).for_each(|(own, other)| *own -= overlap * other);
        }
        let norm = dot(vector, vector).sqrt();
        vector.iter_mut().for_each(|element| *element /= norm);
    }
    if rows <= columns {
        return vectors;
    }
    (0..rows * columns).map(|index| vectors[index % columns * rows + index / columns]).collect()
}

/// Sums in a fixed number of SIMD lanes, so that it vectorises and gives the same bits on every CPU.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_tail), (right, right_tail)) =
        (left.as_chunks::<16>(), right.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..16 {
            lanes[lane] += left[lane] * right[lane];
        }
    }
    lanes.into_iter().chain(left_tail.iter().zip(right_tail).map(|(a, b)| a * b)).sum()
}
