//! What a checkpoint holds. `docs/checkpoints.md` describes the file.
//!
//! There is no random state to save: every random number follows from the seed and the position.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use tealight_core::{Error, Parameter, Result, notice};
use tealight_nn::{Entry, FileError, TensorFile};

use crate::{
    Callback, History, Metrics, Optimizer, TrainError, metrics::Number, optimizer::Counters,
    trainer::Remembered,
};

const VERSION_KEY: &str = "tealight_checkpoint";
const VERSION: &str = "1";
const STATE_KEY: &str = "state";
pub(super) const MODEL_PREFIX: &str = "model.";
const LOSSES: &str = "history.losses";

/// Where a run stands in its data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The next batch of the open epoch. After the last one, the epoch has yet to be closed.
    pub batch: usize,
    /// The batches of all epochs so far, which number the dropout masks.
    pub batches_seen: u64,
    pub epoch_metrics: Metrics,
    pub is_stopped: bool,
}

/// Named facts that must stay as they are for a run to be the same run.
pub(crate) type Recipe = Vec<(String, String)>;

#[derive(Serialize, Deserialize)]
struct State {
    recipe: Recipe,
    learning_rate: Number,
    position: Position,
    history: History,
    optimizer: Counters,
    callbacks: Vec<String>,
    plan: Option<Remembered>,
}

/// A whole run, to be written or to be overwritten.
pub(crate) struct Snapshot<'a, 'b> {
    pub recipe: &'a Recipe,
    pub parameters: Vec<(String, Parameter)>,
    pub optimizer: &'a mut Optimizer,
    pub position: &'a mut Position,
    pub history: &'a mut History,
    pub callbacks: &'a mut [Box<dyn Callback + 'b>],
    pub plan: &'a mut Option<Remembered>,
}

/// Opens a checkpoint whose every byte is as it was written.
pub(super) fn open(path: &Path) -> Result<TensorFile> {
    let file = TensorFile::open(path)?;
    file.verify_checksum()?;
    file.expect_version(VERSION_KEY, VERSION)?;
    Ok(file)
}

pub(super) fn attachment_key(name: &str) -> String {
    format!("attached.{name}")
}

impl Snapshot<'_, '_> {
    pub fn write(&self, path: &Path, attachments: &BTreeMap<String, String>) -> Result<()> {
        let state = State {
            recipe: self.recipe.clone(),
            learning_rate: Number(self.optimizer.base_learning_rate()),
            position: self.position.clone(),
            history: self.history.clone(),
            optimizer: self.optimizer.counters.clone(),
            callbacks: self.callbacks.iter().map(|callback| callback.state()).collect(),
            plan: self.plan.clone(),
        };
        let state = serde_json::to_string(&state).map_err(Error::other)?;
        let tensors = self.tensors();
        let mut entries = Vec::from_iter(
            tensors.iter().map(|(name, tensor)| (name.clone(), Entry::Parameter(tensor))),
        );
        entries.push((LOSSES.into(), Entry::Floats(&self.history.losses)));
        let mut metadata = BTreeMap::from([(VERSION_KEY, VERSION), (STATE_KEY, &state)]);
        metadata.extend(attachments.iter().map(|(key, text)| (key.as_str(), text.as_str())));
        TensorFile::write(path, &metadata, &entries, true)
    }

    pub fn restore(&mut self, path: &Path, file: TensorFile) -> Result<()> {
        let state: State = serde_json::from_str(file.metadata(STATE_KEY).unwrap_or_default())
            .map_err(|error| FileError::damaged(path, error))?;
        expect_same(path, &state.recipe, self.recipe)?;
        file.expect_exactly(MODEL_PREFIX, &self.parameters)?;
        if state.optimizer.updates_by_parameter.len() != self.parameters.len() {
            return Err(FileError::damaged(path, "its optimizer and its model do not agree"));
        }
        let (then, now) = (state.learning_rate.0, self.optimizer.base_learning_rate());
        if then != now {
            notice(format_args!("the learning rate was {then}, and is {now} from here on"));
        }

        for (callback, state) in self.callbacks.iter_mut().zip(&state.callbacks) {
            callback.restore(state)?;
        }
        self.optimizer.counters = state.optimizer;
        (*self.position, *self.plan) = (state.position, state.plan);
        *self.history = History { losses: file.read_floats(LOSSES)?, ..state.history };
        self.tensors().iter().try_for_each(|(name, tensor)| file.read_into(name, tensor))
    }

    fn tensors(&self) -> Vec<(String, Parameter)> {
        let mut tensors = Vec::new();
        for (index, (name, parameter)) in self.parameters.iter().enumerate() {
            tensors.push((format!("{MODEL_PREFIX}{name}"), parameter.clone()));
            let has_moments = self.optimizer.counters.updates_by_parameter[index] > 0;
            for (number, moment) in
                self.optimizer.moments[index].iter().enumerate().filter(|_| has_moments)
            {
                moment.follow(parameter);
                tensors.push((format!("optimizer.{name}.{number}"), moment.clone()));
            }
        }
        for (index, callback) in self.callbacks.iter().enumerate() {
            let named = |(number, tensor)| (format!("callback.{index}.{number}"), tensor);
            tensors.extend(callback.tensors().into_iter().enumerate().map(named));
        }
        tensors
    }
}

fn expect_same(checkpoint: &Path, then: &Recipe, now: &Recipe) -> Result<()> {
    let value = |recipe: &Recipe, what: &str| {
        recipe
            .iter()
            .find(|(name, _)| name == what)
            .map_or("absent".into(), |(_, value)| value.clone())
    };
    for (what, _) in then.iter().chain(now) {
        let (then, now) = (value(then, what), value(now, what));
        if then != now {
            return Err(TrainError::Changed {
                checkpoint: checkpoint.into(),
                what: what.clone(),
                then,
                now,
            }
            .into());
        }
    }
    Ok(())
}
