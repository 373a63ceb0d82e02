//! Optimizer state that only one worker holds, and how a checkpoint reads it.

use tealight_core::internal::{ParameterExt, Replica, Transport, shard_owners};
use tealight_core::{ErrorKind, Parameter, Result};

use super::{DataParallel, Workers};
use crate::Optimizer;

/// Receives a tensor's values in pieces.
pub(crate) type Sink<'a> = dyn FnMut(&[f32]) -> Result<()> + 'a;

/// Small, because each worker holds a few copies outside its plan.
const MESSAGE_FLOATS: usize = 1 << 16;
const TOPIC: &str = "collecting the optimizer's state";

/// The worker that holds each parameter's moments, or `None` if all do.
pub(crate) struct Shards {
    owners: Vec<Option<usize>>,
    processes: Workers,
}

impl DataParallel {
    pub fn shards(&self, parameters: &[Parameter], is_sharded: bool) -> Shards {
        let owners = shard_owners(parameters, self.count(), self.threads() > 1, is_sharded);
        Shards { owners, processes: self.processes.clone() }
    }
}

impl Shards {
    pub fn is_held_by(&self, parameter: usize, worker: usize) -> bool {
        self.owners[parameter].is_none_or(|owner| owner == worker)
    }

    /// In the first process, passes a moment to `sink`. `place` is the parameter's index and the moment's.
    pub fn read(&self, place: [usize; 2], moment: &Parameter, sink: &mut Sink<'_>) -> Result<()> {
        let owner = self.owners[place[0]].unwrap_or(0);
        match self.processes.transport().filter(|_| owner > 0) {
            Some(transport) => {
                self.processes.agree(TOPIC, Ok(Some(place)))?;
                send_from_owner(&*transport, owner, moment, sink)
            }
            None => {
                let _replica = Replica::enter(owner);
                moment.read_pieces(sink)
            }
        }
    }

    /// The other processes answer the first one's [`read`](Self::read)s until it calls this too.
    pub fn serve(&self, optimizer: &Optimizer) -> Result<()> {
        let Some(transport) = self.processes.transport() else { return Ok(()) };
        while let Some([parameter, moment]) =
            self.processes.first_of::<[usize; 2]>(TOPIC, Ok(None))?
        {
            // The first process learns of a failure too, and reports it.
            let owner = self.owners[parameter].unwrap_or(0);
            let moment = &optimizer.moments[parameter][moment];
            let _ = send_from_owner(&*transport, owner, moment, &mut |_| Ok(()));
        }
        Ok(())
    }
}

/// All processes call this. If `sink` fails, the rest is still received.
fn send_from_owner(
    transport: &dyn Transport,
    owner: usize,
    moment: &Parameter,
    sink: &mut Sink<'_>,
) -> Result<()> {
    if transport.rank() == owner {
        let send = |part: &[f32]| {
            transport.gather(part.iter().flat_map(|value| value.to_le_bytes()).collect()).map(drop)
        };
        let sent = moment.read_pieces(|piece| piece.chunks(MESSAGE_FLOATS).try_for_each(send));
        return transport.gather(Vec::new()).and(sent);
    }
    let (mut received, mut outcome) = (0, Ok(()));
    while let bytes @ [_, ..] = &transport.gather(Vec::new())?[owner][..] {
        let floats = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        received += floats.len();
        outcome = outcome.and_then(|()| sink(&floats));
    }
    match received == moment.element_count() {
        true => outcome,
        false => Err(ErrorKind::Workers
            .error(format!("worker {owner} cannot read its part of the optimizer's state"))),
    }
}
