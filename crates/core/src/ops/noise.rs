//! Random numbers that do not depend on how a batch is split.

use std::ops::Range;

use tealight_kernels::Element;

use crate::autograd::tensor::checked_rank;
use crate::context::random::Key;
use crate::context::scope::Scope;
use crate::memory::array::{Array, element_count};
use crate::{Device, Error, Pass, Result, Rows, Tensor};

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
        noise("normal_noise", rows, row_shape.as_ref(), device_of_pass(), Key::normal)
    }

    /// [`normal_noise`](Self::normal_noise) with this tensor's rows and shape, on its device.
    pub fn normal_noise_like(&self) -> Result<Self> {
        let rows = self.expect_rows("normal_noise_like")?;
        noise("normal_noise", rows, &self.shape()[1..], self.device(), Key::normal)
    }

    /// Like [`normal_noise`](Self::normal_noise), but uniform, and strictly between 0 and 1.
    pub fn uniform_noise(rows: &Rows, row_shape: impl AsRef<[usize]>) -> Result<Self> {
        noise("uniform_noise", rows, row_shape.as_ref(), device_of_pass(), Key::uniform)
    }

    /// [`uniform_noise`](Self::uniform_noise) with this tensor's rows and shape, on its device.
    pub fn uniform_noise_like(&self) -> Result<Self> {
        let rows = self.expect_rows("uniform_noise_like")?;
        noise("uniform_noise", rows, &self.shape()[1..], self.device(), Key::uniform)
    }

    /// Like [`normal_noise`](Self::normal_noise), but ids that are uniform over `range`, on the CPU.
    ///
    /// ```
    /// # use tealight_core::{Pass, Rows, Tensor};
    /// let times = Pass::training(7, 0).run(|| Tensor::random_ids(&Rows::examples(3), [], 0..1000))?;
    /// assert_eq!(times.shape(), [3]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn random_ids(
        rows: &Rows,
        row_shape: impl AsRef<[usize]>,
        range: Range<usize>,
    ) -> Result<Self> {
        if range.is_empty() || range.end > u32::MAX as usize {
            let problem = format!("takes a range with ids below 2³², but was given {range:?}");
            return Err(Error::shape("random_ids", problem));
        }
        let draw = |row: Key, at| range.start as u32 + row.below(at, range.len() as u32);
        noise("random_ids", rows, row_shape.as_ref(), Device::cpu(), draw)
    }
}

fn device_of_pass() -> Device {
    Pass::current_device().unwrap_or(Device::cpu())
}

/// `draw` takes a row's key and a place in that row.
fn noise<T: Element>(
    name: &'static str,
    rows: &Rows,
    row_shape: &[usize],
    device: Device,
    draw: impl Fn(Key, u32) -> T,
) -> Result<Tensor> {
    let (call, shape) = (Scope::draw_in_any_pass()?, [&[rows.row_count()], row_shape].concat());
    let (width, mut keys, mut row) = (element_count(row_shape), rows.random_keys(call), call);
    let values = Array::on_host(checked_rank(name, &shape)?, |index| {
        if index % width == 0 {
            row = keys.next().expect("one for each row");
        }
        Ok(draw(row, (index % width) as u32))
    })?;
    let noise = Tensor::constant(values).made_on_host(|| None).to_device(device)?;
    let noise = noise.with_rows(rows.clone())?;
    Ok(noise.clone().traced(|| noise.provenance(name).with_random_numbers(rows)))
}
