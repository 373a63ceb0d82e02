//! Measuring the memory that a run may use, and setting the devices' limits to it.

use tealight_core::internal::{ParameterExt, Replica, RunLimit, spill_folder, spill_room_bytes};
use tealight_core::{Device, MemoryLimit, Parameter, Result};
use tealight_nn::{Module, Summary};
use tealight_sys::{Bytes, platform};

use super::Planner;
use super::budget::Budget;
use crate::TrainError;

impl<M: Module> Planner<'_, '_, M> {
    pub(super) fn limit(&mut self, budget: &Budget) -> Result<()> {
        let limit = RunLimit::new(budget.device, budget.ledger_bytes(), budget.is_stated)?;
        self.state.limits.push(limit);
        Ok(())
    }

    /// Checks both stated budgets, and enforces the cards' although no plan fits the run to them.
    pub(super) fn limit_cards_without_plan(&mut self) -> Result<()> {
        self.state.limits.clear();
        self.state.budgets.stated_on(Device::cpu())?;
        self.state.budgets.gpu_memory.as_deref().map(str::parse::<MemoryLimit>).transpose()?;
        for card in self.placed_devices().into_iter().filter(|device| !device.is_cpu()) {
            if let Some(bytes) = self.state.budgets.stated_on(card)? {
                self.state.limits.push(RunLimit::new(card, bytes, true)?);
            }
        }
        Ok(())
    }

    /// Enforces the host's budget too, for which it measures the process.
    pub(super) fn limit_all_without_plan(&mut self) -> Result<()> {
        let is_stated = self.state.budgets.memory.is_some();
        let host =
            is_stated.then(|| self.measure_budgets(0)).transpose()?.and_then(|mut all| all.pop());
        self.limit_cards_without_plan()?;
        host.map_or(Ok(()), |host| host.expect_not_exceeded().and_then(|()| self.limit(&host)))
    }

    pub(super) fn measure_budgets(&mut self, batch_bytes: usize) -> Result<Vec<Budget>> {
        // The user's own limits on the ledgers count, and those of an earlier plan do not.
        self.state.limits.clear();
        self.optimizer.clear_gradients();
        if self.state.budgets.memory.is_some() {
            platform().share_heaps();
        }
        let (devices, common_bytes) = (self.placed_devices(), self.common_bytes());
        let persistent = self.persistent_tensors(0);
        let own_bytes = |device| {
            let of_all_workers = |own: &Parameter| {
                let of_worker = |index| {
                    let _replica = Replica::enter(index);
                    if own.occupied_device() == Some(device) { own.bytes() } else { 0 }
                };
                let copies = (0..self.parallel.threads()).map(of_worker);
                // Workers share a copy of what is in a file.
                if own.is_in_file() { copies.max().unwrap_or(0) } else { copies.sum() }
            };
            persistent.iter().map(of_all_workers).sum()
        };
        let (tensors, is_first) = (self.optimizer.parameters.len(), self.index == 0);
        self.state.budgets.measure(
            &devices,
            own_bytes,
            tensors,
            batch_bytes,
            common_bytes,
            is_first,
        )
    }

    /// What a process holds once, however many cards it has.
    fn common_bytes(&self) -> usize {
        let _first = Replica::enter(0);
        let all = self.optimizer.parameters.iter().zip(&self.optimizer.moments);
        let with_moments = |(own, moments): (&Parameter, &Vec<Parameter>)| {
            own.bytes() + if own.is_frozen() { 0 } else { bytes_of(moments.iter()) }
        };
        all.filter(|(own, _)| own.is_pinned()).map(with_moments).sum::<usize>()
            + bytes_of(self.weight_copies(0).iter())
    }

    /// Refuses at once a model that memory and disk together cannot hold. Its dry run would be slow.
    pub(super) fn expect_room_anywhere(&self, budgets: &[Budget], is_training: bool) -> Result<()> {
        let moments = self.optimizer.parameters.iter().zip(&self.optimizer.moments);
        let trained = moments
            .filter(|(own, _)| is_training && !own.is_frozen())
            .flat_map(|(_, moments)| moments);
        let in_memory = budgets.iter().map(Budget::room).fold(0, usize::saturating_add);
        let weights = self.optimizer.parameters.iter().filter(|own| !own.is_in_file());
        let beyond = bytes_of(weights.chain(trained)).saturating_sub(in_memory);
        self.expect_room_on_disk(beyond)
    }

    pub(super) fn expect_room_on_disk(&self, needed_bytes: usize) -> Result<()> {
        let Some(free_bytes) = (needed_bytes > 0).then(spill_room_bytes).flatten() else {
            return Ok(());
        };
        let persistent = self.persistent_tensors(self.index);
        let spilled =
            persistent.iter().filter(|own| own.has_values() && own.occupied_device().is_none());
        if needed_bytes <= free_bytes.saturating_add(bytes_of(spilled)) {
            return Ok(());
        }
        let explanation = format!(
            "what does not fit in memory takes at least {} on disk, and {} has {} free. Make the model \
             smaller, or name a --spill-folder with more room",
            Bytes(needed_bytes),
            spill_folder()?.display(),
            Bytes(free_bytes)
        );
        Err(TrainError::DoesNotFit { memory_bytes: None, gpu_memory_bytes: None, explanation }
            .into())
    }

    fn placed_devices(&self) -> Vec<Device> {
        Summary::new(self.passes.model(), self.passes.device, self.passes.precision).devices()
    }
}

fn bytes_of<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> usize {
    parameters.map(Parameter::bytes).fold(0, usize::saturating_add)
}
