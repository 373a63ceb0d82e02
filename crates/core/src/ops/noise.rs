//! Random numbers that do not depend on how a batch is split.

use crate::context::scope::Scope;
use crate::memory::array::element_count;
use crate::{Device, Pass, Result, Rows, Tensor};

impl Tensor {
    /// Standard normal numbers, `row_shape` of them for each of `rows`, on the pass's device.
    ///
    /// They are seeded as a [dropout](Self::dropout) mask is, so they are the same in every split of
    /// the batch and after resuming. An inference pass has no seed or batch number, so there they
    /// depend only on the layer, the call and the [example](Rows::starting_at).
    ///
    /// ```
    /// # use tealight_core::{Pass, Rows, Tensor};
    /// let codes = Pass::training(7, 0).run(|| Tensor::normal_noise(&Rows::examples(3), [8]))?;
    /// assert_eq!(codes.shape(), [3, 8]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn normal_noise(rows: &Rows, row_shape: impl AsRef<[usize]>) -> Result<Self> {
        noise(rows, row_shape.as_ref(), Pass::current_device().unwrap_or(Device::cpu()))
    }

    /// [`normal_noise`](Self::normal_noise) with this tensor's rows and shape, on its device.
    pub fn normal_noise_like(&self) -> Result<Self> {
        noise(self.expect_rows("normal_noise_like")?, &self.shape()[1..], self.device())
    }
}

fn noise(rows: &Rows, row_shape: &[usize], device: Device) -> Result<Tensor> {
    let (call, shape) = (Scope::draw_in_any_pass()?, [&[rows.row_count()], row_shape].concat());
    // The ledger refuses a size that is too large, before the host makes the numbers.
    drop(Tensor::full(0.0, &shape, device)?);
    let width = element_count(row_shape) as u32;
    let values = rows.random_keys(call).flat_map(|row| (0..width).map(move |at| row.normal(at)));
    let noise = Tensor::new(Vec::from_iter(values), shape)?.to_device(device)?;
    let noise = noise.with_rows(rows.clone())?;
    Ok(noise.clone().traced(|| noise.provenance("normal_noise").with_random_numbers(rows)))
}
