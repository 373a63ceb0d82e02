//! What a checkpoint holds. `docs/reference/formats.md` describes the file.
//!
//! There is no random state to save: every random number follows from the seed and the position.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tealight_core::internal::Replica;
use tealight_core::{ErrorKind, Parameter, Result};
use tealight_nn::{BaseIdentity, Entry, FileError, TensorFile};
use tealight_sys::warn;

use crate::callbacks::{BestEpoch, BestState};
use crate::distributed::{Sink, first_difference};
use crate::optimizer::{Counters, stored_moments};
use crate::planner::SavedPlan;
use crate::{Callback, Epoch, History, Metrics, Optimizer, TrainError};

pub(super) const VERSION_KEY: &str = "tealight_checkpoint";
const VERSION: &str = "1";
/// The version of a checkpoint that leaves out its base.
const VERSION_WITH_BASE: &str = "2";
pub(super) const STATE_KEY: &str = "state";
pub(super) const MODEL_PREFIX: &str = "model.";
const LOSSES: &str = "history.losses";

/// A run's position in its data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The next batch of the current epoch. It is past the last until the epoch is closed.
    pub batch: usize,
    /// The number of batches in all epochs so far. It selects the dropout masks.
    pub batches_seen: u64,
    pub epoch_metrics: Metrics,
    pub is_stopped: bool,
}

/// Settings as `(name, value)` texts, to compare with a checkpoint's or another worker's.
pub(crate) type NamedValues = Vec<(String, String)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    recipe: NamedValues,
    settings: NamedValues,
    position: Position,
    history: SavedHistory,
    optimizer: Counters,
    callbacks: Vec<String>,
    /// `None` in a run that does not keep its best epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<BestState>,
    /// One for each worker.
    pub plans: Vec<Option<SavedPlan>>,
}

/// The losses are stored as a tensor. Timings are left out, so that equal runs give equal files.
#[derive(Serialize, Deserialize)]
struct SavedHistory {
    epochs: Vec<Epoch>,
    examples: usize,
    skipped_updates: usize,
}

/// References to all of a run's state, for writing a checkpoint or restoring one.
pub(crate) struct Snapshot<'a, 'b> {
    pub recipe: &'a NamedValues,
    /// Settings that may change on resuming, with a warning. Those in `recipe` may not.
    pub settings: NamedValues,
    pub parameters: Vec<(String, Parameter)>,
    pub optimizer: &'a mut Optimizer,
    pub position: &'a mut Position,
    pub history: &'a mut History,
    pub callbacks: &'a mut [Box<dyn Callback + 'b>],
    pub best: &'a mut Option<BestEpoch>,
    pub plans: Vec<Option<SavedPlan>>,
}

/// Streams an optimizer moment into a sink. The indices are the parameter's and the moment's.
type ReadMoment<'a> = dyn Fn([usize; 2], &Parameter, &mut Sink<'_>) -> Result<()> + 'a;

/// Opens a checkpoint and verifies it. The checksum is checked before the version, so that damage
/// is not mistaken for a newer format. So the checksum's format must never change.
pub(super) fn open(path: &Path) -> Result<TensorFile> {
    let file = TensorFile::open(path)?;
    file.verify_checksum()?;
    file.expect_version(VERSION_KEY, VERSION_WITH_BASE)?;
    Ok(file)
}

pub(super) fn is_checkpoint(file: &TensorFile) -> bool {
    file.metadata(VERSION_KEY).is_some()
}

pub(super) fn ends_epoch(file: &TensorFile) -> bool {
    let state = serde_json::from_str::<State>(file.metadata(STATE_KEY).unwrap_or_default());
    state.is_ok_and(|state| state.position.batch == 0)
}

pub(super) fn attachment_key(name: &str) -> String {
    format!("attached.{name}")
}

impl Snapshot<'_, '_> {
    pub fn write(
        &self,
        path: &Path,
        attachments: &BTreeMap<String, String>,
        read_moment: &ReadMoment<'_>,
    ) -> Result<()> {
        let state = State {
            recipe: self.recipe.clone(),
            settings: self.settings.clone(),
            position: self.position.clone(),
            history: SavedHistory {
                epochs: self.history.epochs.clone(),
                examples: self.history.examples,
                skipped_updates: self.history.skipped_updates,
            },
            optimizer: self.optimizer.counters.clone(),
            callbacks: self.callbacks.iter().filter_map(|callback| callback.state()).collect(),
            best: self.best.as_ref().map(|best| best.state.clone()),
            plans: self.plans.clone(),
        };
        let state = serde_json::to_string(&state).map_err(|error| ErrorKind::Bug.error(error))?;
        let tensors = self.tensors(|_, own| !BaseIdentity::includes(own));
        let mut entries = Vec::from_iter(tensors.iter().map(|(name, tensor, place)| {
            let entry = place.map_or(Entry::Parameter(tensor), |place| {
                Entry::Pieces(tensor, Box::new(move |sink| read_moment(place, tensor, sink)))
            });
            (name.clone(), entry)
        }));
        entries.push((LOSSES.into(), Entry::Floats(&self.history.losses)));
        let base = BaseIdentity::of(&self.parameters)?.map(|base| base.to_metadata());
        let version = if base.is_some() { VERSION_WITH_BASE } else { VERSION };
        let mut metadata = BTreeMap::from([(VERSION_KEY, version), (STATE_KEY, &state)]);
        metadata.extend(base.as_deref().map(|base| (BaseIdentity::KEY, base)));
        metadata.extend(attachments.iter().map(|(key, text)| (key.as_str(), text.as_str())));
        TensorFile::write(path, &metadata, &entries, true)
    }

    /// Restores the run, and returns the saved plans. Each of the `replicas` reads the moments that
    /// it owns lazily, at their first use.
    pub fn restore(
        &mut self,
        path: &Path,
        file: TensorFile,
        replicas: usize,
    ) -> Result<Vec<Option<SavedPlan>>> {
        let state: State = serde_json::from_str(file.metadata(STATE_KEY).unwrap_or_default())
            .map_err(|error| FileError::damaged(path, error))?;
        if let Some([what, then, now]) = first_difference(&state.recipe, self.recipe) {
            return Err(TrainError::Changed { checkpoint: path.into(), what, then, now }.into());
        }
        let held = file.expect_base(MODEL_PREFIX, &self.parameters)?;
        file.expect_exactly(MODEL_PREFIX, &held)?;
        if state.optimizer.updates_by_parameter.len() != self.parameters.len()
            || !state.optimizer.is_sized_as(&self.optimizer.counters)
        {
            return Err(FileError::damaged(path, "its optimizer and its model do not agree"));
        }
        let changed = state.settings.iter().zip(&self.settings).filter(|(then, now)| then != now);
        for ((what, then), (_, now)) in changed {
            warn(format_args!("{what} was {then}, and is {now} from here on"));
        }

        let with_state = self.callbacks.iter_mut().filter(|callback| callback.state().is_some());
        for (callback, state) in with_state.zip(&state.callbacks) {
            callback.restore(state)?;
        }
        match (self.best.as_mut(), state.best) {
            (Some(best), Some(state)) => best.state = state,
            // The run began without `keep_best`, so the weights of its earlier epochs are gone.
            _ => *self.best = None,
        }
        self.optimizer.counters = state.optimizer;
        *self.position = state.position;
        let SavedHistory { epochs, examples, skipped_updates } = state.history;
        let losses = file.read_floats(LOSSES)?;
        *self.history = History { losses, epochs, examples, skipped_updates, ..History::default() };
        for (name, tensor, place) in self.tensors(|name, _| held.iter().any(|(own, _)| own == name))
        {
            for replica in 0..if place.is_some() { replicas } else { 1 } {
                let _replica = Replica::enter(replica);
                file.restore_into(&name, &tensor)?;
            }
        }
        Ok(state.plans)
    }

    /// The tensors of the parameters that the file holds, and all copies, with their stored names.
    /// Optimizer moments also have their indices.
    fn tensors(
        &self,
        is_held: impl Fn(&str, &Parameter) -> bool,
    ) -> Vec<(String, Parameter, Option<[usize; 2]>)> {
        let mut tensors = Vec::new();
        for (index, (name, parameter)) in self.parameters.iter().enumerate() {
            if !is_held(name, parameter) {
                continue;
            }
            let (trained, average) = self.optimizer.trained_and_average(index);
            let trained = if average.is_some() { trained } else { parameter };
            tensors.push((format!("{MODEL_PREFIX}{name}"), trained.clone(), None));
            tensors.extend(average.map(|average| (format!("ema.{name}"), average.clone(), None)));
            let updates = self.optimizer.counters.updates_by_parameter[index];
            let moments = stored_moments(parameter, &self.optimizer.moments[index], updates);
            for (number, moment) in moments.iter().enumerate() {
                let name = format!("optimizer.{name}.{number}");
                tensors.push((name, moment.clone(), Some([index, number])));
            }
        }
        let of_callbacks = self.callbacks.iter().map(|callback| callback.tensors());
        for (index, own) in of_callbacks.filter(|own| !own.is_empty()).enumerate() {
            let named = |(number, tensor)| (format!("callback.{index}.{number}"), tensor, None);
            tensors.extend(own.into_iter().enumerate().map(named));
        }
        for (number, tensor) in self.best.iter().flat_map(BestEpoch::stored).enumerate() {
            tensors.push((format!("best.{number}"), tensor.clone(), None));
        }
        tensors
    }
}
