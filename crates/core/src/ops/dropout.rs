//! Dropout. Masks are computed from keys, and never stored.

use tealight_kernels::{Dropout, DropoutMask};

use super::begin_op;
use crate::MemoryKind::{Activations, Scratch};
use crate::context::random::Key;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{Device, Error, Result, Rows, Tensor};

/// What a mask is computed from: a random stream, and the rows' places, which masks share.
#[derive(Clone)]
pub(super) struct Mask {
    places: Array,
    stream: Key,
    probability: f32,
}

impl Mask {
    /// The running layer's next mask, or `None` if nothing is to be dropped.
    pub fn draw<'a>(
        probability: f32,
        device: Device,
        rows: impl FnOnce() -> Result<&'a Rows>,
    ) -> Result<Option<Self>> {
        if !(0.0..1.0).contains(&probability) {
            let expected = "at least 0 and below 1";
            return Err(Error::setting("the dropout probability", probability, expected));
        }
        if probability == 0.0 {
            return Ok(None);
        }
        let Some(stream) = Scope::draw()? else { return Ok(None) };
        Ok(Some(Self { places: Array::table(device, &rows()?.places())?, stream, probability }))
    }

    pub fn arguments(&self) -> DropoutMask<'_> {
        DropoutMask {
            places: self.places.view(),
            stream: self.stream.bits(),
            threshold: (f64::from(self.probability) * 2f64.powi(32)) as u32,
            scale: 1.0 / (1.0 - self.probability),
        }
    }

    /// Writes the masked `input` to `out`. Without an input, `out` is masked in place.
    pub fn apply(&self, input: Option<&Array>, out: &mut Array) -> Result<()> {
        let (backend, width, input) = (out.backend(), out.row_len(), input.map(Array::view));
        let (mask, out) = (self.arguments(), out.view_mut());
        Ok(backend.dropout(Dropout { width, mask, input, out })?)
    }
}

impl Tensor {
    /// In a training [`Pass`](crate::Pass), zeroes each element with this probability and scales
    /// the others up to keep the mean.
    ///
    /// The mask follows from the seed, the batch number, the running layer, the number of the
    /// call in that layer, and each element's example, position and feature. So the mask is the same
    /// on every device, in every split of the batch and in a recomputed pass.
    pub fn dropout(&self, probability: f32) -> Result<Self> {
        self.expect_floats("dropout")?;
        let mask = Mask::draw(probability, self.device(), || self.expect_rows("dropout"))?;
        let Some(mask) = mask else { return Ok(self.clone()) };
        if self.element_count() == 0 {
            return self.counted_as("dropout");
        }
        let (_span, op, [input]) = begin_op("dropout", [self])?;
        let input = input.load()?;
        let mut output = input.new_empty(Activations, input.dtype(), input.shape())?;
        mask.apply(Some(&input), &mut output)?;
        let output = op.finish(output, move |incoming, gradients| {
            let mut gradient = incoming.writable(Scratch)?;
            mask.apply(None, &mut gradient)?;
            gradients.add(0, gradient)
        })?;
        let rows = self.expect_rows("dropout")?;
        Ok(output
            .with_probabilities_of(self)
            .traced(|| self.provenance("dropout").with_random_numbers(rows)))
    }
}
