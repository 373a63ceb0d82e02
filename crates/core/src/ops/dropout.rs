use tealight_kernels::Dropout;

use crate::{
    Error,
    MemoryKind::{Activations, Scratch},
    Result, Rows, Tensor,
    array::Array,
    random::Key,
    scope::Scope,
    tape::Op,
};

/// All that is kept of a mask: eight bytes for each row.
struct Mask {
    keys: Array,
    probability: f32,
}

impl Mask {
    fn new(input: &Array, rows: &Rows, call: Key, probability: f32) -> Result<Self> {
        let mut keys = Vec::with_capacity(2 * rows.row_count());
        for (example, length) in rows.lengths().enumerate() {
            let example = call.with((rows.first_example() + example) as u64);
            keys.extend((0..length).flat_map(|position| example.with(position as u64).words()));
        }
        Ok(Self { keys: Array::from_slice(input.device(), Activations, &keys)?, probability })
    }

    fn apply(&self, input: Option<&Array>, out: &mut Array) -> Result<()> {
        Ok(out.backend().dropout(Dropout {
            width: out.row_len(),
            keys: self.keys.view(),
            threshold: (f64::from(self.probability) * 2f64.powi(32)) as u32,
            scale: 1.0 / (1.0 - self.probability),
            input: input.map(Array::view),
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
        if !(0.0..1.0).contains(&probability) {
            return Err(Error::setting(
                "the dropout probability",
                probability,
                "at least 0 and below 1",
            ));
        }
        self.expect_floats("dropout")?;
        if probability == 0.0 {
            return Ok(self.clone());
        }
        let Some(call) = Scope::draw()? else { return Ok(self.clone()) };
        let rows = self.expect_rows("dropout")?;
        if self.element_count() == 0 {
            return Ok(self.clone());
        }
        let input = self.load()?;
        let mask = Mask::new(&input, rows, call, probability)?;
        let mut output = input.sibling(Activations, input.dtype(), input.shape())?;
        mask.apply(Some(&input), &mut output)?;
        let output = Op::new("dropout", [self])?.finish(output, move |incoming, gradients| {
            let mut gradient = incoming.writable(Scratch)?;
            mask.apply(None, &mut gradient)?;
            gradients.add(0, gradient)
        })?;
        Ok(output.keeping(Some(rows.clone())))
    }
}
