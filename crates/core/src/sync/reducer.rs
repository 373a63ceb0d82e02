//! One step's traffic between workers: gradients while the backward pass runs, then weights.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tealight_kernels::Collective;

use super::Endpoint;
use super::bucket_queue::{BucketQueue, TensorSource, Visit};
use super::shards::{bucket_len, shard_owners};
use crate::context::dry_run;
use crate::parameter::store::{Store, runs_of};
use crate::parameter::{ParameterExt, Tally};
use crate::{Parameter, Result, Tensor};

/// One worker's side of a step. Parameters go by their index.
///
/// A method that returns an error has lost the connection. A failure of this worker alone
/// is kept for [`take_failure`](Self::take_failure), and the worker keeps making calls, so that none hangs.
pub struct Reducer<'a> {
    endpoint: &'a Endpoint,
    parameters: &'a [Parameter],
    queue: BucketQueue<'a>,
    shard_owners: Vec<Option<usize>>,
    /// The dense gradients that are still to be sent. A model's last is the first to be complete.
    unsent: Vec<usize>,
    sent: Gradients,
    manifest: GradientManifest,
}

/// Which parameters a worker's share of the batch, or the whole batch, will change.
#[derive(Default, Serialize, Deserialize)]
pub struct GradientManifest {
    /// The parameters with a gradient, and the row ids of a gradient that covers only some rows.
    gradients: BTreeMap<usize, Option<Vec<u32>>>,
    /// The running statistics that have new values. The first worker's values are used.
    statistics: Vec<usize>,
    /// The running averages that have observations. All workers' are added up.
    observed: BTreeMap<usize, Tally>,
}

/// Gradients, taken out of their parameters while they are sent.
struct Gradients(Vec<Option<Store>>);

impl TensorSource for Gradients {
    fn visit(&mut self, item: usize, visit: Visit<'_>) -> Result<()> {
        self.0[item].as_mut().map_or(Ok(()), visit)
    }

    fn release(&mut self, item: usize) {
        self.0[item] = None;
    }
}

struct Weights<'a>(&'a [Parameter]);

impl TensorSource for Weights<'_> {
    fn visit(&mut self, item: usize, visit: Visit<'_>) -> Result<()> {
        self.0[item].state().storage.store_for_sync().map_or(Ok(()), visit)
    }
}

impl<'a> Reducer<'a> {
    /// Allocates the buckets. It does not communicate.
    pub fn new(endpoint: &'a Endpoint, parameters: &'a [Parameter]) -> Result<Self> {
        parameters.iter().for_each(Parameter::sync_with_first_replica);
        let is_dense =
            |&index: &usize| !parameters[index].is_frozen() && !parameters[index].is_table();
        let workers = endpoint.transport().count();
        Ok(Self {
            endpoint,
            parameters,
            queue: BucketQueue::new(endpoint, bucket_len(parameters))?,
            shard_owners: shard_owners(parameters, workers, endpoint.is_thread, false),
            unsent: (0..parameters.len()).filter(is_dense).collect(),
            sent: Gradients(parameters.iter().map(|_| None).collect()),
            manifest: GradientManifest::default(),
        })
    }

    /// This worker's first failure since the last call.
    pub fn take_failure(&mut self) -> Result<()> {
        self.queue.failure.take().map_or(Ok(()), Err)
    }

    /// Gives each parameter to one worker, which alone updates it.
    pub fn shard(&mut self) {
        let workers = self.endpoint.transport().count();
        self.shard_owners = shard_owners(self.parameters, workers, self.endpoint.is_thread, true);
    }

    fn updates(&self, index: usize) -> bool {
        self.shard_owners[index].is_none_or(|owner| owner == self.endpoint.transport().rank())
    }

    /// The rank whose gradient norm is used for this parameter.
    pub fn owner_rank(&self, index: usize) -> usize {
        self.shard_owners[index].unwrap_or(0)
    }

    /// The weights that have changed, or first appeared, outside the workers' common steps. Each
    /// worker reads those that are in a file for itself.
    pub fn stale(&self) -> Vec<usize> {
        let is_stale = |&index: &usize| {
            let parameter = &self.parameters[index];
            !self.exists_once(index)
                && !parameter.is_in_file()
                && !parameter.state().storage.is_synced()
        };
        (0..self.parameters.len()).filter(is_stale).filter(|_| !dry_run::is_running()).collect()
    }

    /// For each weight, a checksum if it is in a file. Where those differ, the weight is stale too.
    pub fn file_checksums(&self) -> Result<Vec<Option<u64>>> {
        let checksum = |parameter: &Parameter| {
            // Threads read one file.
            let is_compared = !self.endpoint.is_thread && !dry_run::is_running();
            let tensor = parameter.file_tensor().filter(|_| is_compared);
            tensor.map(|tensor| Ok(tensor.checksum()? ^ u64::from(parameter.is_nf4()))).transpose()
        };
        self.parameters.iter().map(checksum).collect()
    }

    /// Makes sure that [`broadcast_from_first`](Self::broadcast_from_first) cannot run out of memory.
    pub fn prepare_broadcast(&self, stale: &[usize]) -> Result<()> {
        stale.iter().try_for_each(|&index| self.parameters[index].make_writable())
    }

    /// Gives every worker the first one's weights.
    pub fn broadcast_from_first(&mut self, stale: &[usize]) -> Result<()> {
        let whole =
            |&index: &usize| (index, 0, Vec::from([0..self.parameters[index].element_count(); 1]));
        self.broadcast(stale.iter().map(whole).collect())
    }

    /// To be called before each forward pass.
    pub fn begin_pass(&self) {
        self.parameters.iter().for_each(|parameter| parameter.state().usage.begin_pass());
    }

    /// The last backward pass, which sends each gradient as soon as it is complete.
    pub fn backward(&mut self, loss: &Tensor, scale: f32) -> Result<()> {
        loss.backward_with_hook(scale, &mut |next_op| {
            let parameters = self.parameters;
            let is_complete =
                |index: &mut usize| parameters[*index].state().usage.is_gradient_complete(next_op);
            while let Some(index) = self.unsent.pop_if(is_complete) {
                self.send(index, None)?;
            }
            self.take_failure()
        })
    }

    /// Sends the remaining dense gradients. After a failure it sends stale buckets, to keep in step.
    /// Returns what [`finish_gradients`](Self::finish_gradients) must know of each worker.
    pub fn send_rest(&mut self, has_succeeded: bool) -> Result<GradientManifest> {
        if !has_succeeded {
            self.parameters.iter().for_each(Parameter::clear_gradient);
            self.sent.0.fill_with(|| None);
        }
        while let Some(index) = self.unsent.pop() {
            match has_succeeded {
                true => self.send(index, None)?,
                false => self.enqueue(index, self.parameters[index].element_count())?,
            }
        }
        self.queue.finish(&mut self.sent)?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            self.manifest.statistics.extend(parameter.has_proposal().then_some(index));
            self.manifest.observed.extend(parameter.tally().map(|tally| (index, tally)));
            if parameter.has_gradient() && !parameter.is_table() {
                let name = parameter.name();
                let problem = format!("`{name}` got a gradient from a pass that had not used it");
                self.queue.record::<()>(Err(crate::ErrorKind::Model.error(problem)));
            } else if parameter.has_gradient() {
                self.manifest.gradients.insert(index, parameter.gradient_rows());
            }
        }
        Ok(std::mem::take(&mut self.manifest))
    }

    /// Sums the tables' gradients over the rows that any worker touched, and gives each sum to the
    /// workers that update its parameter. Returns the parameters that have one.
    pub fn finish_gradients(&mut self, all: Vec<GradientManifest>) -> Result<Vec<usize>> {
        let mut merged = self.merge(all);
        for (&index, ids) in
            merged.gradients.iter().filter(|(index, _)| self.parameters[**index].is_table())
        {
            self.send(index, ids.as_deref())?;
        }
        for &index in merged.observed.keys().filter(|&&index| !self.parameters[index].is_count()) {
            let parameter = &self.parameters[index];
            self.sent.0[index] = self.queue.record(parameter.take_observed_sum());
            let elements = 0..parameter.element_count();
            self.queue.add(&mut self.sent, Collective::Reduce(0), index, elements)?;
        }
        self.queue.finish(&mut self.sent)?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            if let Some(&tally) = merged.observed.get(&index) {
                parameter.put_observations(self.sent.0[index].take(), tally);
            }
            let sum = self.sent.0[index].take().filter(|_| self.updates(index));
            if let Some((sum, ids)) = sum.zip(merged.gradients.get(&index)) {
                parameter.put_gradient(sum, ids.clone());
            }
            if self.endpoint.transport().rank() > 0 {
                parameter.discard_proposal();
            }
        }
        merged.statistics.retain(|&index| !self.exists_once(index));
        self.manifest = merged;
        Ok(self.manifest.gradients.keys().copied().collect())
    }

    /// Before the commit point, makes sure that [`broadcast_updates`](Self::broadcast_updates) cannot run
    /// out of memory.
    pub fn prepare_updates(&self) -> Result<()> {
        self.updated().iter().try_for_each(|(index, ..)| self.parameters[*index].make_writable())
    }

    /// After the commit point, gives all workers what only one has updated.
    pub fn broadcast_updates(&mut self) -> Result<()> {
        self.broadcast(self.updated())?;
        for &index in self.manifest.gradients.keys() {
            self.parameters[index].state().storage.mark_synced(false);
        }
        Ok(())
    }

    fn exists_once(&self, index: usize) -> bool {
        self.endpoint.is_thread && self.parameters[index].is_pinned()
    }

    fn send(&mut self, index: usize, ids: Option<&[u32]>) -> Result<()> {
        let parameter = &self.parameters[index];
        if parameter.has_gradient() {
            self.manifest.gradients.insert(index, None);
        }
        self.sent.0[index] = self.queue.record(parameter.take_gradient(ids));
        let len = ids.map_or(parameter.element_count(), |ids| ids.len() * parameter.row_len());
        self.enqueue(index, len)
    }

    fn enqueue(&mut self, index: usize, len: usize) -> Result<()> {
        let collective = self.shard_owners[index].map_or(Collective::AllReduce, Collective::Reduce);
        self.queue.add(&mut self.sent, collective, index, 0..len)
    }

    fn merge(&self, mut all: Vec<GradientManifest>) -> GradientManifest {
        let mut merged = GradientManifest {
            statistics: std::mem::take(&mut all[0].statistics),
            ..GradientManifest::default()
        };
        for (&index, tally) in all.iter().flat_map(|own| &own.observed) {
            let before = merged.observed.get(&index).map_or(0, |known| known.examples);
            merged.observed.insert(index, Tally { examples: before + tally.examples, ..*tally });
        }
        merged.statistics.extend(merged.observed.keys());
        merged.statistics.sort_unstable();
        merged.statistics.dedup();
        for (index, ids) in all.into_iter().flat_map(|own| own.gradients) {
            let known = merged.gradients.entry(index).or_insert(Some(Vec::new()));
            *known = known.take().zip(ids).map(|(known, ids)| [known, ids].concat());
        }
        for (&index, ids) in &mut merged.gradients {
            let Some(ids) = ids else { continue };
            if dry_run::is_running() {
                // At worst, no two workers touch the same row.
                *ids = (0..ids.len().min(self.parameters[index].shape()[0]) as u32).collect();
            }
            ids.sort_unstable();
            ids.dedup();
        }
        merged
    }

    /// Each parameter that one worker changes for all, with that worker's rank and the changed ranges.
    fn updated(&self) -> Vec<(usize, usize, Vec<Range<usize>>)> {
        let runs = |index: usize, ids: Option<&Vec<u32>>| {
            let parameter = &self.parameters[index];
            match ids.filter(|_| parameter.is_row_wise()) {
                Some(ids) => runs_of(ids, parameter.row_len()),
                None => Vec::from([0..parameter.element_count(); 1]),
            }
        };
        let trained =
            self.manifest.gradients.iter().filter(|(index, _)| !self.exists_once(**index));
        let trained = trained.filter_map(|(&index, ids)| {
            Some((index, self.shard_owners[index]?, runs(index, ids.as_ref())))
        });
        trained
            .chain(self.manifest.statistics.iter().map(|&index| (index, 0, runs(index, None))))
            .collect()
    }

    fn broadcast(&mut self, changes: Vec<(usize, usize, Vec<Range<usize>>)>) -> Result<()> {
        let mut weights = Weights(self.parameters);
        for (index, source, runs) in &changes {
            let collective = Collective::Broadcast(*source);
            for run in runs {
                self.queue.add(&mut weights, collective, *index, run.clone())?;
            }
        }
        self.queue.finish(&mut weights)?;
        for (index, source, _) in changes {
            let was_received = source != self.endpoint.transport().rank();
            self.parameters[index].state().storage.mark_synced(was_received);
        }
        Ok(())
    }
}
