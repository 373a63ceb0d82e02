use std::path::PathBuf;

use tealight_core::Result;

use super::monitor::BestScore;
use super::{Callback, Monitor, Run};
use crate::expect_replaceable;
use crate::ownership::is_saved_model;

/// Saves the model's weights after each epoch that is the best so far.
#[derive(Debug)]
#[must_use]
pub struct KeepBest {
    path: PathBuf,
    monitor: Monitor,
    record: BestScore,
}

impl KeepBest {
    /// Writes to `path`, such as `runs/book/best.safetensors`. An existing file is refused unless
    /// it holds weights that tealight saved.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), monitor: Monitor::default(), record: BestScore::default() }
    }

    /// Default: the lowest loss.
    pub fn monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }
}

impl Callback for KeepBest {
    fn at_start(&mut self, _: &mut Run<'_>) -> Result<()> {
        expect_replaceable(&self.path, |_| Ok(is_saved_model(&self.path)))
    }

    fn after_epoch(&mut self, run: &mut Run<'_>) -> Result<()> {
        match self.record.observe(&self.monitor, run.history())? {
            true => run.save_model(&self.path),
            false => Ok(()),
        }
    }

    fn state(&self) -> Option<String> {
        Some(self.record.state())
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.record.restore(state)
    }
}
