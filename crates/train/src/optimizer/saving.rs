//! An optimizer's state in a file of its own. `docs/reference/formats.md` describes it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tealight_core::{ErrorKind, Parameter, Result};
use tealight_nn::{Entry, FileError, TensorFile};

use super::average::new_averages;
use super::{Counters, Optimizer, stored_moments};

const VERSION_KEY: &str = "tealight_optimizer";
const VERSION: &str = "1";
const STATE_KEY: &str = "state";

#[derive(Serialize, Deserialize)]
struct State {
    algorithm: String,
    has_8_bit_state: bool,
    shapes: Vec<Vec<usize>>,
    counters: Counters,
    /// What the state means, for the parameters whose algorithm is custom or a group's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    groups: BTreeMap<usize, String>,
}

impl Optimizer {
    /// Writes the moments, update counts, loss scale and EMA, so that a hand-written loop can go on
    /// exactly. Save the model beside it. An existing file is replaced in one step.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let state =
            serde_json::to_string(&self.state()).map_err(|error| ErrorKind::Bug.error(error))?;
        let mut moments = self.used_moments(&self.moments, &self.counters);
        for index in 0..self.parameters.len() {
            let average = self.trained_and_average(index).1;
            moments.extend(average.map(|average| (average_name(index), average.clone())));
        }
        let entries = moments.iter().map(|(name, own)| (name.clone(), Entry::Parameter(own)));
        let metadata = BTreeMap::from([(VERSION_KEY, VERSION), (STATE_KEY, &state)]);
        TensorFile::write(path.as_ref(), &metadata, &Vec::from_iter(entries), true)
    }

    /// Loads a file that [`save`](Self::save) wrote for the same algorithm and the same parameters,
    /// in the same order. If the file does not match, nothing changes. The learning rate and the
    /// other options are not loaded.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.check_groups()?;
        let path = path.as_ref();
        let file = TensorFile::open(path)?;
        let mismatch = |problem: String| FileError::mismatch(path, problem);
        if file.metadata(VERSION_KEY).is_none() {
            return Err(mismatch("it was not written by `Optimizer::save`".into()));
        }
        file.expect_version(VERSION_KEY, VERSION)?;
        file.verify_checksum()?;
        let saved: State = serde_json::from_str(file.metadata(STATE_KEY).unwrap_or_default())
            .map_err(|error| FileError::damaged(path, error))?;
        if let Some(problem) = saved.difference_from(&self.state()) {
            return Err(mismatch(problem));
        }

        // Start from new moments, so that those missing from the file are reset.
        let moments = Vec::from_iter((0..self.parameters.len()).map(|at| self.new_moments(at)));
        let mut used = self.used_moments(&moments, &saved.counters);
        let averages = new_averages(&self.parameters);
        for (index, _) in saved.counters.is_averaged.iter().enumerate().filter(|(_, is)| **is) {
            used.push((average_name(index), averages[index].clone()));
        }
        used.iter().try_for_each(|(name, moment)| file.read_into(name, moment))?;
        (self.moments, self.counters) = (moments, saved.counters);
        if let Some(average) = &mut self.average {
            average.tensors = averages;
        }
        Ok(())
    }

    fn state(&self) -> State {
        let described = |index| Some((index, self.describe_state(index)?));
        State {
            algorithm: self.name() + if self.average.is_some() { " with an EMA" } else { "" },
            groups: (0..self.parameters.len()).filter_map(described).collect(),
            has_8_bit_state: self.has_8_bit_state,
            shapes: self.parameters.iter().map(|own| own.shape().to_vec()).collect(),
            counters: self.counters.clone(),
        }
    }

    /// The moments of the updated parameters, named `PARAMETER.MOMENT` by their indices.
    fn used_moments(
        &self,
        moments: &[Vec<Parameter>],
        counters: &Counters,
    ) -> Vec<(String, Parameter)> {
        let mut used = Vec::new();
        for (index, parameter) in self.parameters.iter().enumerate() {
            let updates = counters.updates_by_parameter[index];
            let stored = stored_moments(parameter, &moments[index], updates);
            for (number, moment) in stored.iter().enumerate() {
                used.push((format!("{index}.{number}"), moment.clone()));
            }
        }
        used
    }
}

fn average_name(index: usize) -> String {
    format!("ema.{index}")
}

impl State {
    fn difference_from(&self, here: &Self) -> Option<String> {
        let kind = |state: &Self| {
            let (bits, count) = (if state.has_8_bit_state { 8 } else { 32 }, state.shapes.len());
            format!("{} in {bits} bits for {count} parameters", state.algorithm)
        };
        if kind(self) != kind(here) || !self.counters.is_sized_as(&here.counters) {
            return Some(format!("it holds {}, and this is {}", kind(self), kind(here)));
        }
        let mut indices = 0..here.shapes.len();
        if let Some(index) = indices.find(|index| self.groups.get(index) != here.groups.get(index))
        {
            let [there, here] = [self, here]
                .map(|own| own.groups.get(&index).map_or("the default algorithm", String::as_str));
            return Some(format!("parameter {index} has {there} there and {here} here"));
        }
        let mut shapes = self.shapes.iter().zip(&here.shapes).enumerate();
        let (index, (there, here)) = shapes.find(|(_, (there, here))| there != here)?;
        Some(format!("parameter {index} is {there:?} there and {here:?} here"))
    }
}
