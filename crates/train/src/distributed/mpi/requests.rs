//! The thread that talks to MPI.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use mpi::{
    Count, Threading,
    collective::SystemOperation,
    datatype::PartitionMut,
    environment::{self, Universe},
    request::{self, Request, Scope},
    topology::SimpleCommunicator,
    traits::*,
};
use tealight_core::internal::{Bucket, Collective};

use super::heartbeat::Heartbeat;

/// How often an idle courier attends to the pulse.
const IDLE: Duration = Duration::from_millis(100);
/// For so long, a call is likely to end at any moment.
const EAGER: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(2);

pub(super) enum Request {
    Gather(Vec<u8>, Sender<Vec<Vec<u8>>>),
    Carry(Collective, Bucket, Sender<Bucket>),
    Abort,
}

pub(super) struct MpiThread {
    pulse: Heartbeat,
    world: SimpleCommunicator,
    /// Dropping it ends MPI.
    _universe: Universe,
}

impl MpiThread {
    /// `None` if MPI has been started before.
    pub fn start() -> Option<Self> {
        let (universe, _) = environment::initialize_with_threading(Threading::Funneled)?;
        Some(Self {
            pulse: Heartbeat::new(universe.world()),
            world: universe.world(),
            _universe: universe,
        })
    }

    /// This worker's number, the count of all, and its machine's name.
    pub fn place(&self) -> (usize, usize, String) {
        (
            self.world.rank() as usize,
            self.world.size() as usize,
            environment::processor_name().unwrap_or_default(),
        )
    }

    /// Runs errands in their order until the sender is dropped.
    pub fn serve(mut self, inbox: &Receiver<Request>) {
        let mut sums = Vec::new();
        loop {
            match inbox.recv_timeout(IDLE) {
                Ok(Request::Gather(message, reply)) => drop(reply.send(self.gather(&message))),
                Ok(Request::Carry(collective, mut bucket, reply)) => {
                    self.carry(collective, bucket.floats(), &mut sums);
                    drop(reply.send(bucket));
                }
                Ok(Request::Abort) => self.world.abort(1),
                Err(RecvTimeoutError::Timeout) => self.pulse.keep(),
                Err(RecvTimeoutError::Disconnected) => return self.pulse.stop(),
            }
        }
    }

    fn gather(&mut self, message: &[u8]) -> Vec<Vec<u8>> {
        let Self { pulse, world, .. } = self;
        let (len, mut lens) = (message.len() as Count, vec![0 as Count; world.size() as usize]);
        request::scope(|scope| {
            finish(world.immediate_all_gather_into(scope, &len, &mut lens[..]), pulse)
        });
        let starts =
            Vec::from_iter((0..lens.len()).map(|worker| lens[..worker].iter().sum::<Count>()));
        let mut all = vec![0u8; lens.iter().sum::<Count>() as usize];
        let mut parts = PartitionMut::new(&mut all[..], &lens[..], &starts[..]);
        request::scope(|scope| {
            finish(world.immediate_all_gather_varcount_into(scope, message, &mut parts), pulse)
        });
        starts
            .iter()
            .zip(&lens)
            .map(|(&start, &len)| all[start as usize..][..len as usize].to_vec())
            .collect()
    }

    fn carry(&mut self, collective: Collective, floats: &mut [f32], sums: &mut Vec<f32>) {
        let Self { pulse, world, .. } = self;
        let (rank, sum) = (world.rank() as usize, SystemOperation::sum());
        let at = |root: usize| world.process_at_rank(root as i32);
        if let Collective::Broadcast(root) = collective {
            return request::scope(|scope| {
                finish(at(root).immediate_broadcast_into(scope, floats), pulse)
            });
        }
        sums.resize(sums.len().max(floats.len()), 0.0);
        let sums = &mut sums[..floats.len()];
        request::scope(|scope| match collective {
            Collective::Reduce(root) if root == rank => {
                finish(
                    at(root).immediate_reduce_into_root(scope, &*floats, &mut *sums, sum),
                    pulse,
                );
            }
            Collective::Reduce(root) => {
                finish(at(root).immediate_reduce_into(scope, &*floats, sum), pulse)
            }
            _ => finish(world.immediate_all_reduce_into(scope, &*floats, &mut *sums, sum), pulse),
        });
        if collective.writes_to(rank) {
            floats.copy_from_slice(sums);
        }
    }
}

/// MPI's own waits spin, which would take a core from the arithmetic, and never give up.
fn finish<'a, D: ?Sized, S: Scope<'a>>(mut request: Request<'a, D, S>, pulse: &mut Heartbeat) {
    let start = Instant::now();
    while let Err(unfinished) = request.test() {
        request = unfinished;
        pulse.keep();
        match start.elapsed() {
            waited if waited < EAGER => thread::yield_now(),
            waited => thread::sleep((waited / 16).min(LONGEST_NAP)),
        }
    }
    pulse.keep();
}
