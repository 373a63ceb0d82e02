//! Optimizer state that only one worker keeps, and how a checkpoint gets at it.

use tealight_core::{
    ErrorKind, Parameter, Result,
    internal::{ParameterExt, Replica, Transport, shard_owners},
};
use tealight_nn::Module;

use super::DataParallel;
use crate::{Optimizer, Workers, checkpoint::Sink, trainer::Trainer};

/// Small, because each worker holds a few copies outside its plan.
const MESSAGE_FLOATS: usize = 1 << 16;
const TOPIC: &str = "collecting the optimizer's state";

/// Who keeps each parameter's moments.
pub(in crate::trainer) struct Shards {
    shard_owners: Vec<Option<usize>>,
    processes: Workers,
}

impl<M> DataParallel<'_, M> {
    pub fn shards(&self, parameters: &[Parameter], is_sharded: bool) -> Shards {
        let shard_owners = shard_owners(parameters, self.count(), self.threads() > 1, is_sharded);
        Shards { shard_owners, processes: self.processes.clone() }
    }
}

impl Shards {
    pub fn is_kept_by(&self, parameter: usize, worker: usize) -> bool {
        self.shard_owners[parameter].is_none_or(|keeper| keeper == worker)
    }

    /// In the first process, shows a moment to `sink`. `place` is its parameter's index and its own.
    pub fn read(&self, place: [usize; 2], moment: &Parameter, sink: &mut Sink<'_>) -> Result<()> {
        let keeper = self.shard_owners[place[0]].unwrap_or(0);
        match self.processes.link().filter(|_| keeper > 0) {
            Some(link) => {
                self.processes.agree(TOPIC, Ok(Some(place)))?;
                pass_on(&*link, keeper, moment, sink)
            }
            None => {
                let _replica = Replica::enter(keeper);
                moment.read_pieces(sink)
            }
        }
    }

    /// In the first process, ends the others' [`serve`](Self::serve). In those, answers until then.
    pub fn serve(&self, optimizer: &Optimizer) -> Result<()> {
        let Some(link) = self.processes.link() else { return Ok(()) };
        while let Some([parameter, moment]) =
            self.processes.first_of::<[usize; 2]>(TOPIC, Ok(None))?
        {
            // The first process hears of a failure too, and reports it.
            let keeper = self.shard_owners[parameter].unwrap_or(0);
            let _ = pass_on(&*link, keeper, &optimizer.moments[parameter][moment], &mut |_| Ok(()));
        }
        Ok(())
    }
}

/// All processes call this. If `sink` fails, the rest is still received.
fn pass_on(
    link: &dyn Transport,
    keeper: usize,
    moment: &Parameter,
    sink: &mut Sink<'_>,
) -> Result<()> {
    if link.rank() == keeper {
        let send = |part: &[f32]| {
            link.gather(part.iter().flat_map(|value| value.to_le_bytes()).collect()).map(drop)
        };
        let sent = moment.read_pieces(|piece| piece.chunks(MESSAGE_FLOATS).try_for_each(send));
        return link.gather(Vec::new()).and(sent);
    }
    let (mut received, mut outcome) = (0, Ok(()));
    while let bytes @ [_, ..] = &link.gather(Vec::new())?[keeper][..] {
        let floats = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        received += floats.len();
        outcome = outcome.and_then(|()| sink(&floats));
    }
    match received == moment.element_count() {
        true => outcome,
        false => Err(ErrorKind::Workers
            .error(format!("worker {keeper} cannot read its part of the optimizer's state"))),
    }
}

impl<M: Module> Trainer<'_, M> {
    /// Frees the moments that other workers keep.
    pub(in crate::trainer) fn forget_others_moments(&self) {
        let shards = self.team.shards(&self.optimizer.parameters, self.team.is_sharded);
        for (index, moments) in self.optimizer.moments.iter().enumerate() {
            if !shards.is_kept_by(index, self.team.rank()) {
                moments.iter().for_each(Parameter::forget_values);
            }
        }
    }
}
