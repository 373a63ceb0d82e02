//! A run's scalars, for TensorBoard.

mod file;
mod records;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use file::EventFile;
pub(crate) use file::is_event_file;
use tealight_core::internal::Footprint;
use tealight_core::{Device, MemoryKind, Result};

use crate::{History, Metrics};

const STEP_LOSS: &str = "step/loss";
const STEP_LEARNING_RATE: &str = "step/learning_rate";
const TRAINING: &str = "training/";
const VALIDATION: &str = "validation/";
/// How often memory is logged and the buffer is flushed.
const INTERVAL: Duration = Duration::from_secs(1);
const MIB: f64 = (1 << 20) as f64;

/// A run's TensorBoard log. It writes nothing until [`open`](Self::open) is called.
pub(crate) struct EventLog {
    folder: PathBuf,
    file: Option<EventFile>,
    /// Each device's peak since memory was last logged, and the time of that entry.
    peaks: BTreeMap<Device, Footprint>,
    last_memory: Option<Instant>,
    /// The latest step with a validation outside an epoch's end.
    validated_step: Option<usize>,
}

impl EventLog {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, peaks: BTreeMap::new(), last_memory: None, validated_step: None }
    }

    /// Replaces the folder's events with those of this history.
    pub fn open(&mut self, history: &History) -> Result<()> {
        if self.file.as_ref().is_none_or(|file| file.logged.steps > history.steps()) {
            self.file = None;
            self.file = Some(EventFile::open(&self.folder, history)?);
        }
        self.catch_up(history)
    }

    /// Logs the latest step of `history`.
    pub fn step(
        &mut self,
        history: &History,
        learning_rate: f64,
        memory: &[(Device, Footprint)],
    ) -> Result<()> {
        let (Some(file), Some(&loss)) = (&mut self.file, history.losses.last()) else {
            return Ok(());
        };
        file.add(history.steps(), [(STEP_LOSS, loss.into()), (STEP_LEARNING_RATE, learning_rate)])?;
        file.logged.steps = history.steps();
        for (device, footprint) in memory {
            self.peaks.entry(*device).or_default().raise(footprint);
        }
        if self.last_memory.is_none_or(|then| then.elapsed() >= INTERVAL) {
            self.log_memory(history.steps())?;
            self.flush()?;
        }
        Ok(())
    }

    /// Logs the losses and epochs of `history` that the file lacks, as after a crash.
    pub fn catch_up(&mut self, history: &History) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        for (index, &loss) in history.losses.iter().enumerate().skip(file.logged.steps) {
            file.add(index + 1, [(STEP_LOSS, loss.into())])?;
        }
        for epoch in history.epochs.iter().skip(file.logged.epochs) {
            let validation = epoch.validation().into_iter().flat_map(|own| tagged(VALIDATION, own));
            file.add(epoch.steps, tagged(TRAINING, &epoch.training).chain(validation))?;
        }
        (file.logged.steps, file.logged.epochs) = (history.steps(), history.epochs.len());
        Ok(())
    }

    /// Logs the final validation and memory. The run may still continue afterwards.
    pub fn end(&mut self, history: &History, validation: Option<&Metrics>) -> Result<()> {
        let step = history.steps();
        let is_logged = history.epochs.last().is_some_and(|epoch| epoch.steps == step)
            || self.validated_step == Some(step);
        if let (Some(file), Some(metrics), false) = (&mut self.file, validation, is_logged) {
            file.add(step, tagged(VALIDATION, metrics))?;
            self.validated_step = Some(step);
        }
        self.log_memory(step)?;
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), EventFile::flush)
    }

    fn log_memory(&mut self, step: usize) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        self.last_memory = Some(Instant::now());
        for (device, peak) in std::mem::take(&mut self.peaks) {
            let kinds = MemoryKind::ALL.iter().map(ToString::to_string).zip(peak.bytes_by_kind);
            let scalar = |(name, bytes): (String, usize)| {
                (format!("memory_mib_{device}/{}", name.replace(' ', "_")), bytes as f64 / MIB)
            };
            file.add(step, kinds.chain([("peak".into(), peak.pooled_bytes)]).map(scalar))?;
        }
        Ok(())
    }
}

fn tagged(prefix: &str, metrics: &Metrics) -> impl Iterator<Item = (String, f64)> {
    metrics.iter().map(move |(name, mean)| (format!("{prefix}{name}"), mean))
}
