//! One step's traffic between workers: gradients while the backward pass runs, then weights.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};
use tealight_kernels::Collective;

use super::{
    Worker,
    bucket_queue::{BucketQueue, TensorSource},
    shards::{bucket_len, shard_owners},
};
use crate::{
    Parameter, Result, Tensor,
    context::dry_run,
    parameter::{
        ParameterExt,
        store::{Store, runs_of},
    },
};

/// One worker's side of a step. Parameters go by their index.
///
/// A method that returns an error has lost the other workers. What goes wrong for this worker alone
/// waits in [`failure`](Self::failure), and it keeps making calls, so that nobody hangs.
pub struct GradientSync<'a> {
    worker: &'a Worker,
    parameters: &'a [Parameter],
    convoy: BucketQueue<'a>,
    shard_owners: Vec<Option<usize>>,
    /// The dense gradients that are still to be sent. The last of a model is the first to be whole.
    unsent: Vec<usize>,
    sent: Gradients,
    holdings: GradientManifest,
}

/// What a worker's share of the batch, or the whole batch, has left on the parameters.
#[derive(Default, Serialize, Deserialize)]
pub struct GradientManifest {
    /// Those with a gradient, and for one of a few rows their ids.
    gradients: BTreeMap<usize, Option<Vec<u32>>>,
    /// The running statistics that have new values. The first worker's count.
    statistics: Vec<usize>,
}

/// Gradients, taken out of their parameters while they travel.
struct Gradients(Vec<Option<Store>>);

impl TensorSource for Gradients {
    fn visit(
        &mut self,
        item: usize,
        visit: &mut dyn FnMut(&mut Store) -> Result<()>,
    ) -> Result<()> {
        self.0[item].as_mut().map_or(Ok(()), visit)
    }

    fn release(&mut self, item: usize) {
        self.0[item] = None;
    }
}

struct Weights<'a>(&'a [Parameter]);

impl TensorSource for Weights<'_> {
    fn visit(
        &mut self,
        item: usize,
        visit: &mut dyn FnMut(&mut Store) -> Result<()>,
    ) -> Result<()> {
        self.0[item].state().storage.store_for_sync().map_or(Ok(()), visit)
    }
}

impl<'a> GradientSync<'a> {
    /// Takes the memory that the traffic needs. The other workers take no part in this.
    pub fn open(worker: &'a Worker, parameters: &'a [Parameter], is_sharded: bool) -> Result<Self> {
        parameters.iter().for_each(Parameter::sync_with_first_replica);
        let is_dense =
            |&index: &usize| !parameters[index].is_frozen() && !parameters[index].is_table();
        Ok(Self {
            worker,
            parameters,
            convoy: BucketQueue::new(worker, bucket_len(parameters))?,
            shard_owners: shard_owners(
                parameters,
                worker.link().count(),
                worker.is_thread,
                is_sharded,
            ),
            unsent: (0..parameters.len()).filter(is_dense).collect(),
            sent: Gradients(parameters.iter().map(|_| None).collect()),
            holdings: GradientManifest::default(),
        })
    }

    /// What has gone wrong for this worker since the last call.
    pub fn failure(&mut self) -> Result<()> {
        self.convoy.failure.take().map_or(Ok(()), Err)
    }

    /// Gives each parameter to one worker, if it was not opened that way.
    pub fn shard(&mut self) {
        self.shard_owners =
            shard_owners(self.parameters, self.worker.link().count(), self.worker.is_thread, true);
    }

    /// Whether this worker updates a parameter.
    pub fn updates(&self, index: usize) -> bool {
        self.shard_owners[index].is_none_or(|keeper| keeper == self.worker.link().rank())
    }

    /// The one worker whose word counts on a parameter's gradient.
    pub fn owner_rank(&self, index: usize) -> usize {
        self.shard_owners[index].unwrap_or(0)
    }

    /// The weights that have changed, or first appeared, outside the workers' common steps.
    pub fn stale(&self) -> Vec<usize> {
        let is_stale = |&index: &usize| {
            !self.exists_once(index) && !self.parameters[index].state().storage.is_synced()
        };
        (0..self.parameters.len()).filter(is_stale).filter(|_| !dry_run::is_running()).collect()
    }

    /// Makes sure that [`renew`](Self::renew) has somewhere to write.
    pub fn prepare_renewal(&self, stale: &[usize]) -> Result<()> {
        stale.iter().try_for_each(|&index| self.parameters[index].make_writable())
    }

    /// Gives every worker the first one's weights.
    pub fn renew(&mut self, stale: &[usize]) -> Result<()> {
        let whole =
            |&index: &usize| (index, 0, Vec::from([0..self.parameters[index].element_count(); 1]));
        self.spread(stale.iter().map(whole).collect())
    }

    /// To be called before each forward pass.
    pub fn begin_pass(&self) {
        self.parameters.iter().for_each(|parameter| parameter.state().usage.begin_pass());
    }

    /// The last pass's [`Tensor::backward_scaled`], which sends each gradient as soon as it is whole.
    pub fn backward(&mut self, loss: &Tensor, scale: f32) -> Result<()> {
        loss.backward_watched(scale, &mut |next_op| {
            let parameters = self.parameters;
            let is_whole =
                |index: &mut usize| parameters[*index].state().usage.is_gradient_complete(next_op);
            while let Some(index) = self.unsent.pop_if(is_whole) {
                self.send(index, None)?;
            }
            self.failure()
        })
    }

    /// Sends the other dense gradients: with `false`, as after a failure, whatever is in the buckets.
    /// Returns what [`finish_gradients`](Self::finish_gradients) must know of each worker.
    pub fn send_rest(&mut self, is_sound: bool) -> Result<GradientManifest> {
        if !is_sound {
            self.parameters.iter().for_each(Parameter::clear_gradient);
            self.sent.0.fill_with(|| None);
        }
        while let Some(index) = self.unsent.pop() {
            match is_sound {
                true => self.send(index, None)?,
                false => self.load(index, self.parameters[index].element_count())?,
            }
        }
        self.convoy.finish(&mut self.sent)?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            self.holdings.statistics.extend(parameter.has_proposal().then_some(index));
            if parameter.has_gradient() && !parameter.is_table() {
                let problem = format!(
                    "`{}` got a gradient from a pass that had not used it",
                    parameter.name()
                );
                self.convoy.note::<()>(Err(crate::ErrorKind::Model.error(problem)));
            } else if parameter.has_gradient() {
                self.holdings.gradients.insert(index, parameter.gradient_rows());
            }
        }
        Ok(std::mem::take(&mut self.holdings))
    }

    /// Sums the tables' gradients over the rows that any worker touched, and gives each sum to the
    /// workers that update its parameter. Returns the parameters that have one.
    pub fn finish_gradients(&mut self, all: Vec<GradientManifest>) -> Result<Vec<usize>> {
        let mut joint = self.join(all);
        for (&index, ids) in
            joint.gradients.iter().filter(|(index, _)| self.parameters[**index].is_table())
        {
            self.send(index, ids.as_deref())?;
        }
        self.convoy.finish(&mut self.sent)?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            let sum = self.sent.0[index].take().filter(|_| self.updates(index));
            if let Some((sum, ids)) = sum.zip(joint.gradients.get(&index)) {
                parameter.put_gradient(sum, ids.clone());
            }
            parameter.state().storage.proposed.take_if(|_| self.worker.link().rank() > 0);
        }
        joint.statistics.retain(|&index| !self.exists_once(index));
        self.holdings = joint;
        Ok(self.holdings.gradients.keys().copied().collect())
    }

    /// Before the commit point, makes sure that [`spread_updates`](Self::spread_updates) cannot run
    /// out of memory.
    pub fn prepare_updates(&self) -> Result<()> {
        self.updated().iter().try_for_each(|(index, ..)| self.parameters[*index].make_writable())
    }

    /// After it, gives all workers what only one has updated.
    pub fn spread_updates(&mut self) -> Result<()> {
        self.spread(self.updated())?;
        self.holdings
            .gradients
            .keys()
            .for_each(|&index| self.parameters[index].state().storage.mark_synced(false));
        Ok(())
    }

    fn exists_once(&self, index: usize) -> bool {
        self.worker.is_thread && self.parameters[index].is_pinned()
    }

    fn send(&mut self, index: usize, ids: Option<&[u32]>) -> Result<()> {
        let parameter = &self.parameters[index];
        if parameter.has_gradient() {
            self.holdings.gradients.insert(index, None);
        }
        self.sent.0[index] = self.convoy.note(parameter.take_gradient(ids));
        self.load(
            index,
            ids.map_or(parameter.element_count(), |ids| ids.len() * parameter.row_len()),
        )
    }

    fn load(&mut self, index: usize, len: usize) -> Result<()> {
        let collective = self.shard_owners[index].map_or(Collective::AllReduce, Collective::Reduce);
        self.convoy.add(&mut self.sent, collective, index, 0..len)
    }

    fn join(&self, mut all: Vec<GradientManifest>) -> GradientManifest {
        let mut joint = GradientManifest {
            statistics: std::mem::take(&mut all[0].statistics),
            ..GradientManifest::default()
        };
        for (index, ids) in all.into_iter().flat_map(|own| own.gradients) {
            let known = joint.gradients.entry(index).or_insert(Some(Vec::new()));
            *known = known.take().zip(ids).map(|(known, ids)| [known, ids].concat());
        }
        for (&index, ids) in &mut joint.gradients {
            let Some(ids) = ids else { continue };
            if dry_run::is_running() {
                // At worst, no two workers touch the same row.
                *ids = (0..ids.len().min(self.parameters[index].shape()[0]) as u32).collect();
            }
            ids.sort_unstable();
            ids.dedup();
        }
        joint
    }

    /// Each parameter that one worker changes for all, with that worker and the elements.
    fn updated(&self) -> Vec<(usize, usize, Vec<Range<usize>>)> {
        let runs = |index: usize, ids: Option<&Vec<u32>>| {
            let parameter = &self.parameters[index];
            match ids.filter(|_| parameter.is_row_wise()) {
                Some(ids) => runs_of(ids, parameter.row_len()),
                None => Vec::from([0..parameter.element_count(); 1]),
            }
        };
        let learnt = self.holdings.gradients.iter().filter(|(index, _)| !self.exists_once(**index));
        let learnt = learnt.filter_map(|(&index, ids)| {
            Some((index, self.shard_owners[index]?, runs(index, ids.as_ref())))
        });
        learnt
            .chain(self.holdings.statistics.iter().map(|&index| (index, 0, runs(index, None))))
            .collect()
    }

    fn spread(&mut self, changes: Vec<(usize, usize, Vec<Range<usize>>)>) -> Result<()> {
        let mut weights = Weights(self.parameters);
        for (index, source, runs) in &changes {
            for run in runs {
                self.convoy.add(
                    &mut weights,
                    Collective::Broadcast(*source),
                    *index,
                    run.clone(),
                )?;
            }
        }
        self.convoy.finish(&mut weights)?;
        for (index, source, _) in changes {
            self.parameters[index].state().storage.mark_synced(source != self.worker.link().rank());
        }
        Ok(())
    }
}
