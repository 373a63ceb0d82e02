//! The mutable part of a parameter, and which copy of it a thread sees.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::Parameter;
use super::gradient::Accumulator;
use super::identity::Identity;
use super::storage::WeightStorage;
use super::usage::Usage;
use crate::Device;
use crate::context::dry_run;
use crate::context::replica::PerReplica;
use crate::context::scope::Entered;

#[derive(Default)]
pub(crate) struct State {
    pub(super) identity: Identity,
    // Declared before `storage`, so that it is dropped first: dropping the weights releases the
    // device's idle memory, which should include the gradient's buffer.
    pub gradient: Accumulator,
    pub storage: WeightStorage,
    pub usage: Usage,
}

pub(crate) type StateGuard<'a> = MappedMutexGuard<'a, State>;

impl State {
    /// The same identity and placement, without values, gradient or usage.
    pub(super) fn blank(&self) -> Self {
        Self { identity: self.identity.clone(), storage: self.storage.blank(), ..Self::default() }
    }

    pub(super) fn device(&self) -> Device {
        self.storage.placement.device
    }
}

/// All the states of one parameter.
pub(super) struct States {
    pub replicas: PerReplica<Mutex<State>>,
    /// The number of the latest dry run, and the state that it sees in place of the real one.
    dry_run: Mutex<(u64, State)>,
    /// The same for a skipped start of a pass, which any worker may be in, inside a dry run too.
    skipping: PerReplica<Mutex<(u64, State)>>,
}

impl States {
    pub fn new() -> Self {
        let first = State { identity: Identity::unnamed(), ..State::default() };
        let (dry_run, skipping) = Default::default();
        Self { replicas: PerReplica::new(Mutex::new(first)), dry_run, skipping }
    }

    /// The first replica's real state, whichever replica or dry run the thread is in.
    pub fn first(&self) -> MutexGuard<'_, State> {
        self.replicas.first().lock()
    }
}

impl Parameter {
    /// Locks the state of this thread's replica or dry run. A new one starts blank.
    pub(crate) fn state(&self) -> StateGuard<'_> {
        let states = &self.0.states;
        let real = || states.replicas.current(|| Mutex::new(states.first().blank())).lock();
        match dry_run::number() {
            0 => MutexGuard::map(real(), |state| state),
            number if dry_run::is_skipping() => MutexGuard::map(
                states.skipping.current(Mutex::default).lock(),
                |(latest, state)| {
                    if std::mem::replace(latest, number) != number {
                        let outer = dry_run::unskipped(|| self.state());
                        *state = State { storage: outer.storage.stand_in(), ..outer.blank() };
                    }
                    state
                },
            ),
            number => MutexGuard::map(states.dry_run.lock(), |(latest, state)| {
                if std::mem::replace(latest, number) != number {
                    *state = real().blank();
                }
                state
            }),
        }
    }

    /// Locks the state, and charges allocations to the parameter's layer.
    pub(super) fn enter(&self) -> (Option<Entered>, StateGuard<'_>) {
        let state = self.state();
        (state.identity.enter(), state)
    }
}
