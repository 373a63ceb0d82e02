//! Pictures as bytes, which become floats only in a tensor.

use std::iter::zip;
use std::ops::Range;

use crate::{DataError, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pixels {
    /// `[pictures, channels, height, width]`.
    pub bytes: Vec<u8>,
    /// Each channel's mean and deviation.
    pub scales: Vec<[f32; 2]>,
    /// The values in one channel of one picture.
    plane_len: usize,
}

impl Pixels {
    pub fn new(
        bytes: Vec<u8>,
        shape: [usize; 3],
        means: &[f32],
        deviations: &[f32],
    ) -> Result<Self> {
        let [channels, height, width] = shape;
        let (count, plane_len) = (bytes.len(), height.saturating_mul(width));
        if count == 0 || count != channels.saturating_mul(plane_len) {
            return Err(DataError::shape(format!(
                "{count} bytes are no picture of shape {shape:?}"
            )));
        }
        let scales = Vec::from_iter(zip(means, deviations).map(|(&mean, &own)| [mean, own]));
        let is_usable = |[mean, deviation]: &[f32; 2]| mean.is_finite() && deviation.is_normal();
        if [means.len(), deviations.len()] != [channels; 2] || !scales.iter().all(is_usable) {
            return Err(DataError::shape(format!(
                "each of {channels} channels needs a mean and a deviation other than 0, and they \
                 are {means:?} and {deviations:?}"
            )));
        }
        Ok(Self { bytes, scales, plane_len })
    }

    /// `range` holds whole pictures.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { bytes: self.bytes[range].to_vec(), scales: self.scales.clone(), ..*self }
    }

    pub fn write(&self, floats: &mut [f32]) {
        let planes = zip(floats.chunks_mut(self.plane_len), self.bytes.chunks(self.plane_len));
        for ((floats, bytes), [mean, deviation]) in planes.zip(self.scales.iter().cycle()) {
            let (factor, offset) = (1.0 / (255.0 * deviation), -mean / deviation);
            for (float, &byte) in zip(floats, bytes) {
                *float = f32::from(byte) * factor + offset;
            }
        }
    }

    pub fn to_floats(&self) -> Vec<f32> {
        let mut floats = vec![0.0; self.bytes.len()];
        self.write(&mut floats);
        floats
    }

    /// The scales, and then four bytes in each word.
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = bytemuck::cast_slice(&self.scales).to_vec();
        words.extend(bytemuck::pod_collect_to_vec::<u8, u32>(&self.bytes));
        words
    }

    pub fn from_words(words: &[u32], pictures: usize, shape: &[usize]) -> Option<Self> {
        let &[channels, height, width] = shape else { return None };
        let (scales, bytes) = words.split_at_checked(2 * channels)?;
        let bytes =
            bytemuck::cast_slice(bytes).get(..pictures * channels * height * width)?.to_vec();
        Some(Self {
            bytes,
            scales: bytemuck::cast_slice(scales).to_vec(),
            plane_len: height * width,
        })
    }
}
