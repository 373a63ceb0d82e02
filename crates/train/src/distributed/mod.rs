//! Data-parallel training: several workers train one model, each on its share of every batch.

mod agreement;
mod all_reduce;
mod data_parallel;
mod gather;
mod gradient_sync;
mod launch;
#[cfg(feature = "mpi")]
mod mpi;
mod shards;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use agreement::agree;
pub(crate) use agreement::{asks_for_retry, is_from_another_worker, most_severe};
pub(crate) use data_parallel::DataParallel;
pub(crate) use gather::gather_words;
pub(crate) use gradient_sync::{BatchInfo, begin_step, sum_metrics};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use shards::Sink;
use tealight_core::Result;
use tealight_core::internal::Transport;

use crate::TrainError;

/// The processes that `mpirun` or `srun` has started, as one of them sees them. Give it to
/// [`Trainer::workers`](crate::Trainer::workers). All must run the same program on the same data.
///
/// ```
/// # use tealight_train::Workers;
/// let workers = Workers::join()?;
/// if workers.is_first() {
///     println!("training on {} workers", workers.count());
/// }
/// # Ok::<(), tealight_core::Error>(())
/// ```
///
/// Keep it until the program ends, because MPI starts only once. If a worker dies, or is silent for
/// 30 seconds, the others print why and exit with status 1.
#[derive(Clone, Default)]
pub struct Workers(Option<Arc<dyn Processes>>);

/// A transport between processes, which also knows which of them share a machine.
trait Processes: Transport {
    /// This worker's number among those on its machine, and their count.
    fn on_this_machine(&self) -> (usize, usize);

    /// See [`Workers::leave`].
    fn leave(&self, message: &str) -> bool;
}

impl Workers {
    /// Connects to the other processes, or returns the existing connection. A program that no launcher
    /// has started is alone, as with [`default`](Self::default). Several need the feature `mpi`.
    ///
    /// Processes that share cores divide [`threads`](tealight_core::threads) among them.
    pub fn join() -> Result<Self> {
        static JOINED: Mutex<Option<Weak<dyn Processes>>> = Mutex::new(None);
        let mut joined = JOINED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(processes) = joined.as_ref().and_then(Weak::upgrade) {
            return Ok(Self(Some(processes)));
        }
        let processes = launch::started_count().map(connect).transpose()?;
        *joined = processes.as_ref().map(Arc::downgrade);
        Ok(Self(processes))
    }

    /// This process's number, from 0.
    pub fn index(&self) -> usize {
        self.0.as_ref().map_or(0, |transport| transport.rank())
    }

    /// The number of processes.
    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |transport| transport.count())
    }

    /// Whether this is the one that should print and write files.
    pub fn is_first(&self) -> bool {
        self.index() == 0
    }

    /// This process's number among those on its machine.
    pub fn index_on_machine(&self) -> usize {
        self.0.as_ref().map_or(0, |transport| transport.on_this_machine().0)
    }

    /// The number of processes on this machine.
    pub fn count_on_machine(&self) -> usize {
        self.0.as_ref().map_or(1, |transport| transport.on_this_machine().1)
    }

    /// Refuses, in all workers, a fact on which they differ. Each is a name and a value, and all
    /// workers must call this.
    #[doc(hidden)]
    pub fn expect_same(&self, facts: &[(String, String)]) -> Result<()> {
        let all = self.agree("comparing settings", Ok(facts.to_vec()))?;
        let difference =
            |(worker, own): (usize, &Vec<_>)| Some((worker, first_difference(&all[0], own)?));
        match all.iter().enumerate().find_map(difference) {
            Some((worker, [what, first, other])) => {
                Err(TrainError::WorkersDiffer { what, first, worker, other }.into())
            }
            None => Ok(()),
        }
    }

    /// Tells the others that this process takes no further part, and waits for their next call.
    /// Returns whether it should print its `message`, which it should not if another worker prints it.
    #[doc(hidden)]
    pub fn leave(&self, message: &str) -> bool {
        self.0.as_ref().is_none_or(|transport| transport.leave(message))
    }

    fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.0.clone().map(|transport| transport as _)
    }

    /// Every process's value, or an error in all if one has failed.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(
        &self,
        topic: &str,
        own: Result<T>,
    ) -> Result<Vec<T>> {
        match &self.0 {
            Some(transport) => agree(&**transport, topic, own),
            None => own.map(|own| vec![own]),
        }
    }

    /// The value of the first process that has one.
    pub(crate) fn first_of<T: Serialize + DeserializeOwned>(
        &self,
        topic: &str,
        own: Result<Option<T>>,
    ) -> Result<Option<T>> {
        Ok(self.agree(topic, own)?.into_iter().flatten().next())
    }

    pub(crate) fn any(&self, topic: &str, own: bool) -> Result<bool> {
        Ok(self.agree(topic, Ok(own))?.contains(&true))
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Workers({} of {})", self.index(), self.count())
    }
}

/// The name of the first fact that two lists differ on, and its value in each.
pub(crate) fn first_difference(
    one: &[(String, String)],
    other: &[(String, String)],
) -> Option<[String; 3]> {
    let value = |facts: &[(String, String)], what: &str| {
        let found = facts.iter().find(|(name, _)| name == what);
        found.map_or("absent".into(), |(_, value)| value.clone())
    };
    let values = |(what, _): &(String, _)| [what.clone(), value(one, what), value(other, what)];
    one.iter().chain(other).map(values).find(|[_, one, other]| one != other)
}

#[cfg(feature = "mpi")]
fn connect(started: usize) -> Result<Arc<dyn Processes>> {
    Ok(Arc::new(mpi::MpiTransport::connect(started)?))
}

#[cfg(not(feature = "mpi"))]
fn connect(started: usize) -> Result<Arc<dyn Processes>> {
    Err(tealight_core::ErrorKind::Workers.error(format!(
        "{started} copies of this program were started together, but it was built without MPI. Build \
         it with `--features mpi`, or set {}=1 to have each train by itself",
        launch::ALONE
    )))
}
