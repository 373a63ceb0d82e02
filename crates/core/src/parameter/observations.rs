//! Running averages that move once a step, towards the mean of all that the step has observed: in
//! any number of calls, micro-batches and workers.

use serde::{Deserialize, Serialize};
use tealight_kernels::{BlendRows, Function};

use super::Parameter;
use super::store::Store;
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::Result;
use crate::memory::array::Array;

/// What a statistic has seen since its last move.
pub(crate) struct Observations {
    /// Of the values, each times its examples. `None` for a count of batches.
    sum: Option<Array>,
    pub tally: Tally,
}

/// What workers tell each other of their [`Observations`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub examples: usize,
    pub momentum: f32,
}

impl Parameter {
    /// Observes each row of `values` times `scale`, as the statistic of so many `examples`.
    pub(crate) fn observe(
        &self,
        values: &Array,
        scale: f64,
        examples: usize,
        momentum: f32,
    ) -> Result<()> {
        self.begin_proposal()?;
        let values = values.to_device(Scratch, self.device())?;
        let earlier = self.state().storage.observed.take();
        let (mut sum, keep, before) = match earlier {
            Some(Observations { sum: Some(sum), tally }) => (sum, 1.0, tally.examples),
            _ => (values.new_empty(Scratch, F32, self.shape())?, 0.0, 0),
        };
        let (rows, gain) = (values.view(), (scale * examples as f64) as f32);
        values.backend().blend_rows(BlendRows { rows, gain, keep, out: sum.view_mut() })?;
        let tally = Tally { examples: before + examples * values.shape()[0], momentum };
        self.state().storage.observed = Some(Observations { sum: Some(sum), tally });
        Ok(())
    }

    /// Makes a count of batches rise by one at the next step.
    pub(crate) fn observe_batch(&self) -> Result<()> {
        self.begin_proposal()?;
        self.state().storage.observed = Some(Observations { sum: None, tally: Tally::default() });
        Ok(())
    }

    pub(crate) fn tally(&self) -> Option<Tally> {
        self.state().storage.observed.as_ref().map(|observed| observed.tally)
    }

    /// Takes out the sum, to be added to the other workers'. Without observations it is zero.
    pub(crate) fn take_observed_sum(&self) -> Result<Store> {
        let sum = self.state().storage.observed.take().and_then(|observed| observed.sum);
        let zeros = || Array::new(self.device(), Scratch, F32, self.shape())?.filled(0.0);
        sum.map_or_else(zeros, Ok).map(Store::Memory)
    }

    /// Puts back the sum and the tally of all workers.
    pub(crate) fn put_observations(&self, sum: Option<Store>, tally: Tally) {
        let sum = if let Some(Store::Memory(sum)) = sum { Some(sum) } else { None };
        self.state().storage.observed = Some(Observations { sum, tally });
    }

    /// Works out the next values, and allocates all that writing them needs.
    pub(super) fn prepare_move(&self) -> Result<()> {
        let observed = self.state().storage.observed.take();
        if let Some(Observations { sum, tally: Tally { examples, momentum } }) = observed {
            let old = self.load()?;
            let next = match sum {
                None => old.map(Function::Affine { scale: 1.0, shift: 1.0 })?,
                Some(mut sum) => {
                    let (gain, keep) = (1.0 - momentum, momentum / examples as f32);
                    let (rows, out) = (old.view(), sum.view_mut());
                    old.backend().blend_rows(BlendRows { rows, gain, keep, out })?;
                    sum
                }
            };
            self.state().storage.proposed = Some(next);
        }
        self.make_writable()
    }
}
