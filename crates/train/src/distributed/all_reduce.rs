//! [`GradientSync`] among several workers.
//!
//! Each stage ends with all workers exchanging their outcome. So one worker's failure is an error
//! in all of them, and comes before the commit point.

use serde::{Deserialize, Serialize};
use tealight_core::internal::{Changes, Endpoint, PendingAverages, Reducer, Transport, commit};
use tealight_core::{Error, ErrorKind, Parameter, Result, Tensor};

use super::agree;
use super::gradient_sync::{BatchInfo, GradientSync, Measure, Measurements, total};
use crate::Step;
use crate::metrics::StoredFloat;

pub(super) struct AllReduce<'s> {
    transport: &'s dyn Transport,
    reducer: Reducer<'s>,
    parameters: &'s [Parameter],
    /// Whether all workers were ready to update. `None` until they have voted.
    all_are_ready: Option<bool>,
}

/// A worker's message before its first pass. Parameters go by their index.
#[derive(Serialize, Deserialize)]
struct StartMessage {
    share: BatchInfo,
    stale: Vec<usize>,
    frozen: Vec<usize>,
    file_checksums: Vec<Option<u64>>,
}

impl<'s> AllReduce<'s> {
    /// Counts the whole batch, and gives all workers the same weights to start from.
    pub fn begin(
        endpoint: &'s Endpoint,
        topic: &str,
        parameters: &'s [Parameter],
        share: Result<BatchInfo>,
    ) -> Result<(Self, BatchInfo)> {
        let (transport, mut reducer) = (endpoint.transport(), None);
        let message = share.and_then(|share| {
            let reducer = reducer.insert(Reducer::new(endpoint, parameters)?);
            let (stale, file_checksums) = (reducer.stale(), reducer.file_checksums()?);
            let frozen = (0..parameters.len()).filter(|&at| parameters[at].is_frozen()).collect();
            Ok(StartMessage { share, stale, frozen, file_checksums })
        });
        let all = agree(transport, topic, message)?;
        let mut reducer = reducer.ok_or(Error::WorkerLeft)?;
        if all.iter().any(|other| other.frozen != all[0].frozen) {
            return Err(ErrorKind::Setting
                .error("the workers have frozen different parameters. Freeze the same in all"));
        }

        let mut stale = Vec::from_iter(all.iter().flat_map(|other| other.stale.iter().copied()));
        let differs = |&at: &usize| {
            all.iter().any(|other| other.file_checksums.get(at) != all[0].file_checksums.get(at))
        };
        stale.extend((0..parameters.len()).filter(differs));
        stale.sort_unstable();
        stale.dedup();
        if !stale.is_empty() {
            agree(transport, "making room for weights", reducer.prepare_broadcast(&stale))?;
            reducer.broadcast_from_first(&stale)?;
            agree(transport, "copying weights", reducer.take_failure())?;
        }
        let batch =
            all.iter().fold(BatchInfo::default(), |sum, StartMessage { share, .. }| BatchInfo {
                examples: sum.examples + share.examples,
                tokens: sum.tokens + share.tokens,
                targets: sum.targets + share.targets,
                is_sharded: sum.is_sharded || share.is_sharded,
            });
        if batch.is_sharded {
            reducer.shard();
        }
        reducer.begin_pass();
        Ok((Self { transport, reducer, parameters, all_are_ready: None }, batch))
    }

    fn vote<T>(&mut self, own: Result<T>) -> Result<T> {
        let mut value = None;
        let votes = agree(self.transport, "updating", own.map(|own| value = Some(own)));
        self.all_are_ready = Some(votes.is_ok());
        votes.and(value.ok_or(Error::WorkerLeft))
    }
}

impl GradientSync for AllReduce<'_> {
    /// Gradients are sent during the last pass.
    fn backward(&mut self, loss: &Tensor, seed: f32, is_last: bool) -> Result<()> {
        match is_last {
            true => self.reducer.backward(loss, seed),
            false => loss.backward_scaled(seed).map(|()| self.reducer.begin_pass()),
        }
    }

    fn sum_gradients(&mut self, passes: Result<()>) -> Result<Vec<usize>> {
        let manifest = self.reducer.send_rest(passes.is_ok())?;
        let own = passes.and(self.reducer.take_failure()).map(|()| manifest);
        self.reducer.finish_gradients(agree(self.transport, "summing gradients", own)?)
    }

    fn sum_measurements(&mut self, measure: Measure<'_>) -> Result<Measurements> {
        let own = self.reducer.take_failure().and_then(|()| measure());
        let own = own.map(|(metrics, squares)| {
            (metrics, Vec::from_iter(squares.into_iter().map(StoredFloat)))
        });
        let (metrics, squares): (Vec<_>, Vec<_>) =
            agree(self.transport, "measuring gradients", own)?.into_iter().unzip();
        let of_owner = |index: usize| squares[self.reducer.owner_rank(index)][index].0;
        Ok((total(&metrics), (0..squares[0].len()).map(of_owner).collect()))
    }

    fn commit(&mut self, changes: &Changes<'_>) -> Result<PendingAverages> {
        let prepared = self.reducer.prepare_updates();
        let committed =
            prepared.and_then(|()| commit(changes, self.parameters, || self.vote(Ok(()))));
        // A worker that failed before the vote still has to take part in it.
        if self.all_are_ready.is_some() { committed } else { self.vote(committed) }
    }

    fn share_weights(&mut self, step: Result<Step>) -> Result<Step> {
        if self.all_are_ready != Some(true) {
            return step;
        }
        // The others wait for this worker's calls even if its disk has just failed.
        self.reducer.broadcast_updates()?;
        match step.and_then(|step| self.reducer.take_failure().map(|()| step)) {
            // Wrapped, because `Error::OutOfMemory` would retry a step that is already committed.
            Err(error @ Error::OutOfMemory(_)) => {
                Err(ErrorKind::OutOfMemory.error(format!("the update broke off: {error}")))
            }
            other => other,
        }
    }
}
