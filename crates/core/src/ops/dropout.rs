use tealight_kernels::{Dropout, DropoutMask};

use crate::{
    Device, Error,
    MemoryKind::{Activations, Scratch},
    Result, Rows, Span, Tensor,
    autograd::tape::Op,
    context::random::Key,
    context::scope::Scope,
    memory::array::Array,
};

/// All that is kept of a mask: eight bytes for each row.
pub(super) struct Mask {
    keys: Array,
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
        let Some(call) = Scope::draw()? else { return Ok(None) };
        let rows = rows()?;
        let mut keys = Vec::with_capacity(2 * rows.row_count());
        keys.extend(call.for_rows(rows).flat_map(Key::words));
        Ok(Some(Self { keys: Array::from_slice(device, Activations, &keys)?, probability }))
    }

    pub fn arguments(&self) -> DropoutMask<'_> {
        DropoutMask {
            keys: self.keys.view(),
            threshold: (f64::from(self.probability) * 2f64.powi(32)) as u32,
            scale: 1.0 / (1.0 - self.probability),
        }
    }

    pub fn apply(&self, input: Option<&Array>, out: &mut Array) -> Result<()> {
        let (backend, width, input) = (out.backend(), out.row_len(), input.map(Array::view));
        Ok(backend.dropout(Dropout {
            width,
            mask: self.arguments(),
            input,
            out: out.view_mut(),
        })?)
    }
}

impl Tensor {
    /// In a training [`Pass`](crate::Pass), zeroes each element with this probability and scales
    /// the others up to keep the mean.
    ///
    /// The mask follows from the seed, the batch number, the running layer, which call of it this
    /// is, and each element's example, position and feature. So it is the same on every device, in
    /// every split of the batch and when it is recomputed.
    pub fn dropout(&self, probability: f32) -> Result<Self> {
        self.expect_floats("dropout")?;
        let mask = Mask::draw(probability, self.device(), || self.expect_rows("dropout"))?;
        let Some(mask) = mask.filter(|_| self.element_count() > 0) else { return Ok(self.clone()) };
        let _span = Span::forward("dropout");
        let input = self.load()?;
        let mut output = input.sibling(Activations, input.dtype(), input.shape())?;
        mask.apply(Some(&input), &mut output)?;
        let output = Op::new("dropout", [self])?.finish(output, move |incoming, gradients| {
            let mut gradient = incoming.writable(Scratch)?;
            mask.apply(None, &mut gradient)?;
            gradients.add(0, gradient)
        })?;
        let rows = self.expect_rows("dropout")?;
        Ok(output.like(self).traced(|| self.provenance("dropout").drawn_for(rows)))
    }
}
