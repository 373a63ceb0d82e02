//! Time and memory by layer and op.
//!
//! Core reports each op and each change of memory to an `Observer`, which the recorder implements.

mod recorder;
mod results;
mod table;
mod timeline;
mod trace;

use recorder::Recorder;
pub use results::{MemorySample, OpCost, Profile};
pub(super) use table::layer_name;
pub(super) use timeline::Timeline;

use tealight_core::internal::Observation;
use tealight_core::{ErrorKind, Result};

/// Records the time and memory of every op on every thread, until it is finished or dropped.
///
/// It takes a fixed 5 MiB or so, however long it runs. On a GPU it waits for the card around each
/// op, so that an op is charged for its own work; that makes the whole run slower.
///
/// ```
/// # use tealight_core::{Initializer, Parameter, Phase};
/// # use tealight_train::Profiler;
/// let weight = Parameter::new([4], Initializer::Constant(3.0));
/// let profiler = Profiler::start()?;
/// weight.tensor().tanh()?.sum_all()?.backward()?;
/// let profile = profiler.finish();
/// assert!(profile.ops().iter().any(|cost| (cost.op, cost.phase) == ("tanh", Phase::Backward)));
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[must_use = "profiling ends when this is dropped"]
pub struct Profiler(Observation<Recorder>);

impl Profiler {
    /// Fails if another profiler is running in this process.
    pub fn start() -> Result<Self> {
        let problem =
            "a profiler is running already, and sees all threads. Finish or drop it first";
        let observation = Observation::of_process(Recorder::new(1 << 16, 2048));
        Ok(Self(
            observation.ok_or_else(|| ErrorKind::Setting.error(problem))?.with_current_memory(),
        ))
    }

    /// Stops profiling, and returns the profile.
    pub fn finish(self) -> Profile {
        self.0.finish().into_profile()
    }
}

impl std::fmt::Debug for Profiler {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Profiler")
    }
}

/// Profiles the ops of `work`, and all memory meanwhile. It keeps no trace and so takes little
/// memory, and a [`Profiler`] may run beside it.
pub(crate) fn profile_briefly<T>(work: impl FnOnce() -> T) -> (T, Profile) {
    let observation = Observation::of_context(Recorder::new(0, 512)).with_current_memory();
    (observation.run(work), observation.finish().into_profile())
}
