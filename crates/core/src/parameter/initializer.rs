use crate::context::random::Key;

/// A parameter's first values. They follow from the seed and the parameter's name alone, so they
/// are the same on every device and in whatever order parameters are first used.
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

/// Elements are made, loaded and saved this many at a time, so no second copy of a weight exists.
pub(crate) const PIECE: usize = 1 << 20;

impl Initializer {
    /// Zero everywhere.
    pub const ZEROS: Self = Self::Constant(0.0);

    /// What [`pieces`](Self::pieces) holds beside the values.
    pub(crate) fn scratch_bytes(self, shape: &[usize]) -> usize {
        let copies = if matches!(self, Self::Orthogonal) { 2 } else { 0 };
        shape.iter().fold(copies * size_of::<f32>(), |bytes, &size| bytes.saturating_mul(size))
    }

    /// A function that fills each [`PIECE`] in turn.
    pub(crate) fn pieces(self, key: Key, shape: &[usize]) -> impl FnMut(&mut [f32]) {
        let len: usize = shape.iter().product();
        let outputs = shape.first().copied().unwrap_or(1).max(1);
        let matrix =
            matches!(self, Self::Orthogonal).then(|| orthogonal(key, outputs, len / outputs));
        let fans = len / outputs + outputs * shape.iter().skip(2).product::<usize>();
        let glorot = (6.0 / fans as f32).sqrt();
        let mut start = 0;
        move |piece| {
            let key = key.with((start / PIECE) as u64);
            let uniform =
                |low: f32, high: f32| move |index| low + (high - low) * key.uniform(index);
            match self {
                Self::Constant(value) => piece.fill(value),
                Self::Uniform(low, high) => fill(piece, uniform(low, high)),
                Self::GlorotUniform => fill(piece, uniform(-glorot, glorot)),
                Self::Normal(mean, spread) => {
                    fill(piece, |index| mean + spread * key.normal(index))
                }
                Self::Pattern(pattern) => fill(piece, |index| pattern(start + index as usize, len)),
                Self::Orthogonal => {
                    let matrix = matrix.as_deref().unwrap_or_default();
                    piece.copy_from_slice(&matrix[start..start + piece.len()]);
                }
            }
            start += piece.len();
        }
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

/// In a fixed number of lanes, so that it vectorises and yet is the same on every CPU.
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
