//! A trainer's workers: the cards of this process, or one device in each of several processes.
//!
//! The trainer's own passes and plan are those of its first worker. Each further card has a seat,
//! which changes places with them while that card is planned for.

mod shards;
mod step;
mod together;

use tealight_core::{
    Device, Error, ErrorKind, Parameter, Result, instruction_set,
    internal::{ParameterExt, ProcessGroup, Replica},
};
use tealight_data::Batching;
use tealight_nn::Module;

use super::{Trainer, passes::Passes, planning::Planning};
use crate::{Workers, distributed::most_severe};

pub(super) struct DataParallel<'a, M> {
    pub processes: Workers,
    /// As the user has named them.
    pub named: Vec<Device>,
    /// Once a worker has dropped optimizer state that another keeps, there is no way back.
    pub is_sharded: bool,
    /// Whether all of this process's workers have dropped it. Sharded steps never bring it back.
    holds_only_own_moments: bool,
    pub crew: Option<ProcessGroup>,
    /// The numbers of processes and of devices that the optimizer's state is spread over.
    trained_on: Option<(usize, usize)>,
    seats: Vec<WorkerState<'a, M>>,
    _replicas: Option<Replicas>,
}

struct WorkerState<'a, M> {
    passes: Passes<'a, M>,
    planning: Planning,
}

/// Gives the other cards' memory back when the trainer is done with them.
struct Replicas(Vec<Parameter>);

impl Drop for Replicas {
    fn drop(&mut self) {
        self.0.iter().for_each(Parameter::drop_replicas);
    }
}

impl<M> DataParallel<'_, M> {
    pub fn new() -> Self {
        Self {
            processes: Workers::default(),
            named: vec![Device::cpu()],
            is_sharded: false,
            holds_only_own_moments: false,
            crew: None,
            trained_on: None,
            seats: Vec::new(),
            _replicas: None,
        }
    }

    /// The device of each worker in this process.
    pub fn devices(&self) -> &[Device] {
        match self.processes.count() {
            1 => &self.named,
            _ => self
                .named
                .chunks(1)
                .cycle()
                .nth(self.processes.index_on_machine())
                .unwrap_or_default(),
        }
    }

    /// The workers in this process.
    pub fn threads(&self) -> usize {
        self.devices().len().max(1)
    }

    /// The workers in all processes.
    pub fn count(&self) -> usize {
        self.processes.count() * self.threads()
    }

    /// The number of the worker that this thread acts for.
    pub fn rank(&self) -> usize {
        self.processes.index() + Replica::current()
    }

    /// This process's part of each batch.
    pub fn reading(&self, batching: Batching) -> Batching {
        batching.share(self.processes.index(), self.processes.count())
    }

    pub fn other_plannings(&mut self) -> impl Iterator<Item = &mut Planning> {
        self.seats.iter_mut().map(|seat| &mut seat.planning)
    }

    fn check(&self) -> Result<()> {
        let refusal = |expected: String| {
            let names = Vec::from_iter(self.named.iter().map(Device::to_string));
            Err(Error::setting("the list of devices", format!("[{}]", names.join(", ")), expected))
        };
        let cards = Vec::from_iter(self.named.iter().filter(|device| !device.is_cpu()));
        let here = self.processes.count_on_machine();
        if self.named.is_empty() || ![0, self.named.len()].contains(&cards.len()) {
            return refusal("either cards or the CPU".into());
        }
        if let Some(card) =
            (1..cards.len()).find_map(|at| cards[..at].contains(&cards[at]).then_some(cards[at]))
        {
            return refusal(format!("one that names {card} only once"));
        }
        if self.processes.count() > 1 && self.named.len() > here {
            return refusal(format!(
                "no longer than the {here} started on this machine, because each process takes one device"
            ));
        }
        Ok(())
    }
}

impl<'a, M> Trainer<'a, M> {
    /// After a change of devices or of processes.
    pub(super) fn regroup(mut self) -> Self {
        self.passes.device = self.team.devices().first().copied().unwrap_or(Device::cpu());
        (self.team.crew, self.team.holds_only_own_moments) = (None, false);
        self.team.seats.clear();
        if self.team.count() > 1 || self.team.trained_on.is_some_and(|before| before != (1, 1)) {
            (self.planning.probes, self.planning.remembered) = (None, None);
            self.planning.in_effect = None;
        }
        self
    }

    /// Does `work` as one of this process's workers, on this thread.
    pub(super) fn as_worker<T>(&mut self, index: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let change_places = |trainer: &mut Self| {
            if let Some(seat) = index.checked_sub(1).map(|seat| &mut trainer.team.seats[seat]) {
                std::mem::swap(&mut trainer.passes, &mut seat.passes);
                std::mem::swap(&mut trainer.planning, &mut seat.planning);
            }
        };
        let _replica = Replica::enter(index);
        change_places(self);
        let result = work(self);
        change_places(self);
        result
    }

    pub(super) fn as_each_worker<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..=self.team.seats.len()).map(|index| self.as_worker(index, &mut work)).collect()
    }

    /// Has every worker plan, in all processes. Of several refusals it gives the one that asks for
    /// most, so that the budget which it suggests does for all.
    pub(super) fn plan_each_worker(
        &mut self,
        mut plan: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let failures =
            (0..=self.team.seats.len()).filter_map(|index| self.as_worker(index, &mut plan).err());
        let own = most_severe(failures).map_or(Ok(()), Err);
        self.team.processes.agree("planning", own).map(drop)
    }

    pub(super) fn plannings(&self) -> impl Iterator<Item = &Planning> {
        [&self.planning].into_iter().chain(self.team.seats.iter().map(|seat| &seat.planning))
    }
}

impl<M: Module> Trainer<'_, M> {
    /// Gives each further card a seat, with the options as they are now.
    pub(super) fn seat_workers(&mut self) -> Result<()> {
        self.team.check()?;
        self.passes.workers = self.team.count();
        let others = self.team.devices()[1..].to_vec();
        let budgets = &mut self.planning.budgets;
        (budgets.threads, budgets.processes) =
            (1 + others.len(), self.team.processes.count_on_machine());
        if others.is_empty() {
            self.team._replicas = None;
            return Ok(());
        }
        let parameters = &self.optimizer.parameters;
        if let Some(pinned) =
            parameters.iter().find(|own| own.is_pinned() && !own.device().is_cpu())
        {
            return Err(ErrorKind::Setting.error(format!(
                "`{}` is pinned to {}, but each of several cards runs the whole model. Pin it to the CPU, \
                 where it exists once, or not at all",
                pinned.name(),
                pinned.device()
            )));
        }
        self.team._replicas.get_or_insert_with(|| Replicas(parameters.clone()));
        for (index, device) in others.into_iter().enumerate() {
            let passes = Passes { device, ..self.passes.clone() };
            let mut planning = Planning::default();
            if index < self.team.seats.len() {
                planning = self.team.seats.remove(index).planning;
            }
            planning.follow(&self.planning);
            self.team.seats.insert(index, WorkerState { passes, planning });
            let _replica = Replica::enter(index + 1);
            for (parameter, moments) in parameters.iter().zip(&self.optimizer.moments) {
                parameter.sync_with_first_replica();
                // Making a replica locks the first, which in an update would wait for this worker's vote.
                moments.iter().for_each(|moment| moment.colocate_with(parameter));
            }
        }
        Ok(())
    }

    /// All processes must call this. It comes before any plan, because NCCL takes memory of its own.
    pub(super) fn connect(&mut self) -> Result<()> {
        if self.team.count() == 1 || self.team.crew.is_some() {
            return Ok(());
        }
        let (processes, device) = (&self.team.processes, self.passes.device);
        // Workers whose arithmetic rounds differently would drift apart if each updated its own copy.
        let kinds =
            processes.agree("connecting", Ok((device.is_cpu(), instruction_set().to_owned())))?;
        self.team.is_sharded |= kinds.iter().any(|kind| *kind != kinds[0]);
        self.team.crew = Some(match processes.link() {
            Some(link) => ProcessGroup::of_processes(link, device)?,
            None => ProcessGroup::of_threads(self.team.devices())?,
        });
        Ok(())
    }

    /// Refuses to train on with workers that lack the optimizer's state so far.
    pub(super) fn expect_same_team(&mut self) -> Result<()> {
        let now = (self.team.processes.count(), self.team.threads());
        let lacks_state = |before: &(usize, usize)| {
            now.0 > before.0
                || now.1 > before.1
                || (self.team.is_sharded && now != *before && *before != (1, 1))
        };
        if self.optimizer.updates() > 0 && self.team.trained_on.as_ref().is_some_and(lacks_state) {
            return Err(ErrorKind::Setting.error(
                "this trainer has made updates on other workers, which keep its optimizer's state. To go \
                 on with these, make a new trainer and resume from a checkpoint",
            ));
        }
        self.team.trained_on = Some(now);
        Ok(())
    }

    /// Leaves the other processes, and keeps the plan.
    #[doc(hidden)]
    pub fn go_on_alone(&mut self) {
        if self.team.processes.count() > 1 {
            (self.team.named, self.passes.workers) = (vec![self.passes.device], 1);
            (self.team.processes, self.team.crew) = (Workers::default(), None);
        }
    }
}
