//! Moving averages of the weights. They use the kernel of plain descent, with the average in the
//! place of the weights and the weights in the place of the gradient.

use std::collections::BTreeMap;
use std::iter::once;

use tealight_kernels::{Rule, Updates};

use super::ParameterUpdate;
use super::staged::{StagedUpdate, StagingBuffers};
use crate::parameter::ParameterExt;
use crate::{Device, Parameter, Phase, Result, Span};

/// `average = decay·average + (1 − decay)·weights`, with the weights after the step.
#[derive(Clone)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct AverageUpdate {
    pub weights: Parameter,
    pub average: Parameter,
    pub decay: f32,
    /// Whether the average first takes the weights from before the step.
    pub is_new: bool,
}

/// The last part of a commit, whose memory is allocated. It waits until this worker has all the new
/// weights, some of which other workers may have computed.
#[must_use = "the averages change only in `finish`"]
pub struct PendingAverages {
    updates: Vec<AverageUpdate>,
    staging: BTreeMap<Device, StagingBuffers>,
}

impl PendingAverages {
    pub(super) fn prepare(updates: &[AverageUpdate]) -> Result<Self> {
        let mut longest = BTreeMap::new();
        for update @ AverageUpdate { weights, average, .. } in updates {
            weights.materialize()?;
            average.colocate_with(weights);
            average.make_writable()?;
            if let (device, false) = update.route() {
                let len = longest.entry(device).or_default();
                *len = StagingBuffers::len_for(weights).max(*len);
            }
        }
        let buffers = |(device, len)| Ok((device, StagingBuffers::without_moments(device, len)?));
        let staging = longest.into_iter().map(buffers).collect::<Result<_>>()?;
        let mut pending = Self { updates: updates.to_vec(), staging };
        pending.warm_up()?;
        // A new average is not in use yet, so this is harmless if the step is discarded.
        let new = updates.iter().filter(|update| update.is_new && update.decay > 0.0);
        let copies = Vec::from_iter(new.map(|new| AverageUpdate { decay: 0.0, ..new.clone() }));
        run(&copies, &mut pending.staging).map(|()| pending)
    }

    /// Moves the averages. It allocates nothing.
    pub fn finish(mut self) -> Result<()> {
        run(&self.updates, &mut self.staging)
    }

    /// Has a card pin the memory for its longest transfer.
    fn warm_up(&mut self) -> Result<()> {
        let is_from_card = |update: &&AverageUpdate| {
            !update.route().1 && update.weights.occupied_device().is_some_and(|on| !on.is_cpu())
        };
        let from_cards = self.updates.iter().filter(is_from_card);
        let Some(update) = from_cards.max_by_key(|own| own.weights.element_count()) else {
            return Ok(());
        };
        let buffers = self.staging.get_mut(&update.route().0).expect("allocated");
        update.weights.with_store(&mut update.weights.state(), |store| buffers.warm_up(store))
    }
}

impl AverageUpdate {
    /// The device that computes, and whether both tensors are in its memory.
    fn route(&self) -> (Device, bool) {
        let device = self.average.occupied_device();
        (
            device.unwrap_or(Device::cpu()),
            device.is_some() && device == self.weights.occupied_device(),
        )
    }

    fn as_descent(&self) -> ParameterUpdate<'_> {
        let (parameter, decay) = (&self.average, self.decay);
        let step_size = decay - 1.0;
        ParameterUpdate { parameter, moments: &[], rule: Rule::Plain, step_size, decay, count: 0 }
    }
}

fn run(updates: &[AverageUpdate], staging: &mut BTreeMap<Device, StagingBuffers>) -> Result<()> {
    let _span = (!updates.is_empty()).then(|| Span::of(Phase::Update, "average"));
    let lock = |own| {
        (AverageUpdate::route(own), own.as_descent(), own.average.state(), own.weights.state())
    };
    let (mut locked, mut batches) =
        (Vec::from_iter(updates.iter().map(lock)), BTreeMap::<_, Vec<_>>::new());
    for ((device, is_in_place), update, average, weights) in &mut locked {
        let average = average.storage.store_mut().expect("prepared averages exist");
        let weights = weights.storage.store().expect("prepared weights exist");
        match weights.on(*device).filter(|_| *is_in_place) {
            Some(weights) => {
                let values = once(average.view_mut()).flatten();
                batches.entry(*device).or_default().push(update.arguments(
                    values,
                    weights.view(),
                    1.0,
                ));
            }
            None => staging.get_mut(device).expect("allocated").run(StagedUpdate {
                update,
                weights: average,
                moments: Vec::new(),
                gradient: weights,
                gradient_scale: 1.0,
                rows: None,
            })?,
        }
    }
    batches.into_iter().try_for_each(|(device, all)| Ok(device.backend()?.update(Updates(all))?))
}

/// Exchanges the values of each parameter and its average. If memory runs out, none has changed.
pub fn swap_averages(pairs: &[(&Parameter, &Parameter)]) -> Result<()> {
    for (weights, average) in pairs {
        average.colocate_with(weights);
        weights.make_writable().and_then(|()| average.make_writable())?;
    }
    pairs.iter().try_for_each(|(weights, average)| weights.swap_with(average))
}
