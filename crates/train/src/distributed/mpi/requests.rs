//! The thread that talks to MPI.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::{self, Universe};
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use mpi::{Count, Threading};
use tealight_core::internal::{Bucket, Collective};

use super::heartbeat::Heartbeat;

/// How often the idle thread looks after the heartbeat.
const IDLE: Duration = Duration::from_millis(100);
/// A call is polled without sleeping for so long, as most end sooner.
const SPIN: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

pub(super) enum ThreadRequest {
    Gather(Vec<u8>, Sender<Vec<Vec<u8>>>),
    Collective(Collective, Bucket, Sender<Bucket>),
    Abort,
}

pub(super) struct MpiThread {
    heartbeat: Heartbeat,
    world: SimpleCommunicator,
    /// Dropping it ends MPI.
    _universe: Universe,
}

impl MpiThread {
    /// `None` if MPI has been started before.
    pub fn start() -> Option<Self> {
        let (universe, _) = environment::initialize_with_threading(Threading::Funneled)?;
        Some(Self {
            heartbeat: Heartbeat::new(universe.world()),
            world: universe.world(),
            _universe: universe,
        })
    }

    /// This worker's number, the count of all, and its machine's name.
    pub fn identity(&self) -> (usize, usize, String) {
        (
            self.world.rank() as usize,
            self.world.size() as usize,
            environment::processor_name().unwrap_or_default(),
        )
    }

    /// Runs requests in their order until the sender is dropped.
    pub fn serve(mut self, inbox: &Receiver<ThreadRequest>) {
        let mut sums = Vec::new();
        loop {
            match inbox.recv_timeout(IDLE) {
                Ok(ThreadRequest::Gather(message, reply)) => {
                    drop(reply.send(self.gather(&message)))
                }
                Ok(ThreadRequest::Collective(collective, mut bucket, reply)) => {
                    self.run_collective(collective, bucket.floats(), &mut sums);
                    drop(reply.send(bucket));
                }
                Ok(ThreadRequest::Abort) => self.world.abort(1),
                Err(RecvTimeoutError::Timeout) => self.heartbeat.tick(),
                Err(RecvTimeoutError::Disconnected) => return self.heartbeat.stop(),
            }
        }
    }

    fn gather(&mut self, message: &[u8]) -> Vec<Vec<u8>> {
        let Self { heartbeat, world, .. } = self;
        let (len, mut lens) = (message.len() as Count, vec![0 as Count; world.size() as usize]);
        request::scope(|scope| {
            finish(world.immediate_all_gather_into(scope, &len, &mut lens[..]), heartbeat)
        });
        let starts =
            Vec::from_iter((0..lens.len()).map(|worker| lens[..worker].iter().sum::<Count>()));
        let mut all = vec![0u8; lens.iter().sum::<Count>() as usize];
        let mut parts = PartitionMut::new(&mut all[..], &lens[..], &starts[..]);
        request::scope(|scope| {
            finish(world.immediate_all_gather_varcount_into(scope, message, &mut parts), heartbeat)
        });
        starts
            .iter()
            .zip(&lens)
            .map(|(&start, &len)| all[start as usize..][..len as usize].to_vec())
            .collect()
    }

    fn run_collective(&mut self, collective: Collective, floats: &mut [f32], sums: &mut Vec<f32>) {
        let Self { heartbeat, world, .. } = self;
        let (rank, sum) = (world.rank() as usize, SystemOperation::sum());
        let at = |root: usize| world.process_at_rank(root as i32);
        if let Collective::Broadcast(root) = collective {
            return request::scope(|scope| {
                finish(at(root).immediate_broadcast_into(scope, floats), heartbeat)
            });
        }
        sums.resize(sums.len().max(floats.len()), 0.0);
        let sums = &mut sums[..floats.len()];
        request::scope(|scope| match collective {
            Collective::Reduce(root) if root == rank => {
                finish(
                    at(root).immediate_reduce_into_root(scope, &*floats, &mut *sums, sum),
                    heartbeat,
                );
            }
            Collective::Reduce(root) => {
                finish(at(root).immediate_reduce_into(scope, &*floats, sum), heartbeat)
            }
            _ => {
                finish(world.immediate_all_reduce_into(scope, &*floats, &mut *sums, sum), heartbeat)
            }
        });
        if collective.writes_to(rank) {
            floats.copy_from_slice(sums);
        }
    }
}

/// Waits for a request. MPI's own wait would spin on a core, and would never notice a dead worker.
fn finish<'a, D: ?Sized, S: Scope<'a>>(mut request: Request<'a, D, S>, heartbeat: &mut Heartbeat) {
    let start = Instant::now();
    while let Err(unfinished) = request.test() {
        request = unfinished;
        heartbeat.tick();
        match start.elapsed() {
            waited if waited < SPIN => thread::yield_now(),
            waited => thread::sleep((waited / 16).min(LONGEST_SLEEP)),
        }
    }
    heartbeat.tick();
}
