//! From memory budgets to a plan: micro-batches, recomputation and offload.
//!
//! The planner knows a model only through dry runs of its steps, which count bytes and arithmetic
//! exactly without using either. Each worker has a plan of its own.

mod applying;
mod budget;
mod choices;
mod choosing;
mod dry_run;
mod inference;
mod limits;
mod offload_order;
mod plan;
mod probes;
mod recovery;
mod refusal;
mod search;
mod search_space;
mod speed;
mod split_checks;

use budget::Budgets;
use choices::Choices;
pub(crate) use choices::SavedPlan;
pub use plan::Plan;
use probes::Probes;
pub(crate) use recovery::{RetryState, can_replan_after};
use split_checks::SplitChecks;
use tealight_core::internal::{PoolLimit, Replica, RunLimit};
use tealight_core::{Error, Parameter};
use tealight_data::Dataset;
use tealight_nn::Arrangement;
use tealight_sys::warn;

use crate::callbacks::BestEpoch;
use crate::distributed::DataParallel;
use crate::step::{BatchOptions, Passes};
use crate::{Callback, Optimizer};

/// One worker's planner: its state, and the parts of the run that it plans for. The thread must be
/// in that worker's [`Replica`].
pub(crate) struct Planner<'t, 'a, M> {
    pub state: &'t mut PlannerState,
    /// The worker's number in this process.
    pub index: usize,
    pub passes: &'t mut Passes<'a, M>,
    pub optimizer: &'t mut Optimizer,
    pub parallel: &'t mut DataParallel,
    pub batches: BatchOptions,
    pub validation: Option<&'t Dataset>,
    /// These two may hold copies of the weights.
    pub callbacks: &'t [Box<dyn Callback + 'a>],
    pub best: Option<&'t BestEpoch>,
    /// Counts the times that memory ran out.
    pub recoveries: &'t mut usize,
    pub is_verbose: bool,
}

/// What a worker's planner keeps from step to step.
#[derive(Default)]
pub(crate) struct PlannerState {
    pub is_off: bool,
    pub budgets: Budgets,
    /// The latest plan for training, which a checkpoint stores.
    pub saved: Option<SavedPlan>,
    /// The error of the dry run, if the model had to run without a plan.
    pub failure: Option<Error>,
    /// Whether the optimizer state that other workers own has been freed.
    pub holds_only_own_shard: bool,
    /// Only a process's first worker makes these checks.
    pub split_checks: SplitChecks,
    probes: Option<Probes>,
    /// `None` until a plan is made, and again once it no longer holds.
    active: Option<ActivePlan>,
    limits: Vec<RunLimit>,
}

struct ActivePlan {
    /// The options that it was made for.
    settings: String,
    choices: Choices,
    /// `None` if the dry run failed.
    plan: Option<Plan>,
    _pool_limits: Vec<PoolLimit>,
}

impl PlannerState {
    pub fn plan(&self) -> Option<&Plan> {
        self.active.as_ref()?.plan.as_ref()
    }

    pub fn arrangement(&self) -> Option<&Arrangement> {
        self.active.as_ref().map(|active| &active.choices.arrangement)
    }

    /// Whether the planner is on, but has seen no data to size a plan for.
    pub fn lacks_probes(&self) -> bool {
        self.probes.is_none() && !self.is_off
    }

    pub fn set_probes(&mut self, probes: Option<Probes>) {
        (self.probes, self.active) = (probes, None);
    }

    pub fn forget_plan(&mut self) {
        self.active = None;
    }

    /// Takes the options from the process's first worker.
    pub fn copy_options(&mut self, first: &Self) {
        let (own, given) = (&mut self.budgets, &first.budgets);
        (own.memory, own.gpu_memory) = (given.memory.clone(), given.gpu_memory.clone());
        (own.threads, own.processes, self.is_off) = (given.threads, given.processes, first.is_off);
        if first.probes.is_none() || self.probes.is_none() {
            self.set_probes(first.probes.clone());
        }
    }

    /// Call this after real work has succeeded, which shows that only the dry run was at fault.
    pub fn report_missing_plan(&mut self) {
        if let Some(failure) = self.failure.take() {
            warn(format_args!(
                "there is no memory plan, because a dry run of a step failed: {failure}"
            ));
        }
    }
}

impl<M> Planner<'_, '_, M> {
    /// The callbacks' copies of the weights. They belong to the process's first worker.
    fn weight_copies(&self, worker: usize) -> Vec<Parameter> {
        if worker > 0 {
            return Vec::new();
        }
        let best = self.best.iter().flat_map(|best| best.copies()).cloned();
        self.callbacks.iter().flat_map(|callback| callback.tensors()).chain(best).collect()
    }

    /// All tensors of a worker that outlive a step.
    fn persistent_tensors(&self, worker: usize) -> Vec<Parameter> {
        let Optimizer { parameters, moments, .. } = &*self.optimizer;
        let _replica = Replica::enter(worker);
        let averages =
            (0..parameters.len()).filter_map(|index| self.optimizer.average_of(index)).cloned();
        [parameters.clone(), moments.concat(), averages.collect(), self.weight_copies(worker)]
            .concat()
    }
}
