//! Unit vectors, and the angles between them. The results are float32.

use super::arithmetic::expect_broadcast;
use super::around;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Divides by the Euclidean length along a dimension, or by 1e-12 if that is larger.
    pub fn normalize(&self, dimension: usize) -> Result<Self> {
        self.unit_vectors("normalize", dimension, 1e-12)
    }

    /// The cosine of the angle between two broadcast tensors along a dimension, which is removed.
    /// A length below 1e-8 counts as 1e-8.
    pub fn cosine_similarity(&self, other: &Self, dimension: usize) -> Result<Self> {
        const NAME: &str = "cosine_similarity";
        let (shape, _) = expect_broadcast(NAME, &[self, other])?;
        let [_, size, _] = around(NAME, &shape, dimension)?;
        // Only `dimension` is stretched, because only it changes a length.
        let unit = |own: &Self| {
            let mut sizes = [&vec![1; shape.len() - own.shape().len()], own.shape()].concat();
            sizes[dimension] = size;
            let own = if own.shape() == sizes { own.clone() } else { own.broadcast_to(sizes)? };
            own.unit_vectors(NAME, dimension, 1e-8)
        };
        unit(self)?.mul(&unit(other)?)?.sum(dimension)
    }

    fn unit_vectors(&self, name: &'static str, dimension: usize, least: f32) -> Result<Self> {
        around(name, self.shape(), dimension)?;
        self.expect_floats(name)?;
        let input = self.to_dtype(DType::F32)?;
        // Clamping before the root keeps the gradient of a zero vector finite.
        let squares = input.square()?.sum(dimension)?.clamp_min(least * least)?;
        input.div(&squares.sqrt()?.unsqueeze(dimension)?)
    }
}
