//! The room that a run has, and holding it to that.

use tealight_core::{
    Device, MemoryLimit, Parameter, Result,
    internal::{ParameterExt, Replica, RunLimit, spill_folder, spill_room_bytes},
};
use tealight_nn::{Module, Summary};
use tealight_sys::Bytes;

use super::Trainer;
use crate::{TrainError, planner::Budget};

impl<M: Module> Trainer<'_, M> {
    pub(super) fn limit(&mut self, budget: &Budget) -> Result<()> {
        self.planning.limits.push(RunLimit::new(
            budget.device,
            budget.ledger_bytes(),
            budget.is_stated,
        )?);
        Ok(())
    }

    /// Keeps to the stated budgets even though nothing is arranged to fit them.
    pub(super) fn limit_without_plan(&mut self) -> Result<()> {
        self.planning.limits.clear();
        self.planning.budgets.stated_on(Device::cpu())?;
        self.planning.budgets.gpu_memory.as_deref().map(str::parse::<MemoryLimit>).transpose()?;
        for card in self.placed_devices().into_iter().filter(|device| !device.is_cpu()) {
            if let Some(bytes) = self.planning.budgets.stated_on(card)? {
                self.planning.limits.push(RunLimit::new(card, bytes, true)?);
            }
        }
        Ok(())
    }

    /// The same with the host's budget too, which takes a look at the process.
    pub(super) fn limit_host_without_plan(&mut self) -> Result<()> {
        let is_stated = self.planning.budgets.memory.is_some();
        let host =
            is_stated.then(|| self.measure_budgets(0)).transpose()?.and_then(|mut all| all.pop());
        self.limit_without_plan()?;
        host.map_or(Ok(()), |host| host.expect_not_passed().and_then(|()| self.limit(&host)))
    }

    pub(super) fn measure_budgets(&mut self, batch_bytes: usize) -> Result<Vec<Budget>> {
        // The user's own limits on the ledgers count, and those of an earlier plan do not.
        self.planning.limits.clear();
        self.optimizer.clear_gradients();
        let (devices, common_bytes) = (self.placed_devices(), self.common_bytes());
        let lasting = {
            let _first = Replica::enter(0);
            self.lasting()
        };
        let own_bytes = |device| {
            let of_worker = |index| {
                let _replica = Replica::enter(index);
                bytes_of(lasting.iter().filter(|own| own.occupied_device() == Some(device)))
            };
            (0..self.team.threads()).map(of_worker).sum()
        };
        self.planning.budgets.measure(&devices, own_bytes, batch_bytes, common_bytes)
    }

    /// What a process holds once, however many cards it has.
    fn common_bytes(&self) -> usize {
        let _first = Replica::enter(0);
        let all = self.optimizer.parameters.iter().zip(&self.optimizer.moments);
        let with_moments = |(own, moments): (&Parameter, &Vec<Parameter>)| {
            own.bytes() + if own.is_frozen() { 0 } else { bytes_of(moments.iter()) }
        };
        all.filter(|(own, _)| own.is_pinned()).map(with_moments).sum::<usize>()
            + bytes_of(self.copies().iter())
    }

    /// Refuses at once a model that memory and disk together cannot hold. Rehearsing it would be slow.
    pub(super) fn expect_room_anywhere(&self, budgets: &[Budget], is_training: bool) -> Result<()> {
        let moments = self.optimizer.parameters.iter().zip(&self.optimizer.moments);
        let trained = moments
            .filter(|(own, _)| is_training && !own.is_frozen())
            .flat_map(|(_, moments)| moments);
        let in_memory = budgets.iter().map(Budget::room).fold(0, usize::saturating_add);
        let beyond =
            bytes_of(self.optimizer.parameters.iter().chain(trained)).saturating_sub(in_memory);
        self.expect_room_on_disk(beyond)
    }

    pub(super) fn expect_room_on_disk(&self, needed_bytes: usize) -> Result<()> {
        let Some(free_bytes) = (needed_bytes > 0).then(spill_room_bytes).flatten() else {
            return Ok(());
        };
        let lasting = self.lasting();
        let spilled =
            lasting.iter().filter(|own| own.has_values() && own.occupied_device().is_none());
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
        Summary::new(self.passes.model, self.passes.device, self.passes.precision).devices()
    }
}

fn bytes_of<'a>(parameters: impl Iterator<Item = &'a Parameter>) -> usize {
    parameters.map(Parameter::bytes).fold(0, usize::saturating_add)
}
