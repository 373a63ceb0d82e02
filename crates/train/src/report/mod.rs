//! Reporting on a run: progress, TensorBoard events, and the HTML report that this file collects.

mod memory_bands;
mod page;
pub(crate) mod profile;
mod profiled_steps;
pub(crate) mod progress;
pub(crate) mod tensorboard;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use memory_bands::MemoryBands;
use page::Page;
use profile::Timeline;
use profiled_steps::ProfiledSteps;
use tealight_core::internal::Footprint;
use tealight_core::{Device, Error, Result};
use tealight_data::Thumbnail;
use tealight_nn::{FileError, Summary, replace_file};

use crate::{History, Plan, expect_replaceable};

/// How often the page is rewritten during a run.
const INTERVAL: Duration = Duration::from_secs(30);
const MAX_RATES: usize = 192;
/// Few enough that a short last batch in each epoch does not cut the chart into stripes.
const MAX_PEAKS: usize = 96;

pub(crate) enum Status {
    Running,
    Finished,
    Interrupted,
    Failed(String),
}

/// The trainer's state at the time that a page is written.
pub(crate) struct RunState<'a> {
    pub status: Status,
    pub history: &'a History,
    pub summary: Summary,
    pub plan: Option<Plan>,
    pub settings: Vec<(&'static str, String)>,
    pub class_names: &'a [String],
    /// Empty until the run has finished, and unless it validates on pictures.
    pub worst_pictures: Vec<WrongPicture>,
}

/// A validation picture that got a wrong answer.
pub(crate) struct WrongPicture {
    pub thumbnail: Thumbnail,
    /// Each is a class and its probability.
    pub label: (u32, f32),
    pub answer: (u32, f32),
}

/// The data for the HTML report. Its size does not grow with the length of the run.
pub(crate) struct Report {
    pub path: PathBuf,
    /// The steps that this process has made.
    steps: usize,
    learning_rates: Timeline<f64>,
    /// Each device's peak in the whole run, and in each step.
    memory: BTreeMap<Device, (Footprint, Timeline<MemoryBands>)>,
    pub profiled: ProfiledSteps,
    last_attempt: Option<Instant>,
    has_failed: bool,
}

impl Report {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            steps: 0,
            learning_rates: Timeline::new(MAX_RATES),
            memory: BTreeMap::new(),
            profiled: ProfiledSteps::default(),
            last_attempt: None,
            has_failed: false,
        }
    }

    /// Refuses an existing file that is not such a report.
    pub fn check(&self) -> Result<()> {
        expect_replaceable(&self.path, page::is_page)
    }

    /// Whether the next step should be profiled.
    pub fn wants_profile(&self, steps_left: Option<usize>) -> bool {
        self.profiled.is_wanted(self.steps, steps_left.unwrap_or(usize::MAX))
    }

    pub fn add_step(&mut self, step: usize, learning_rate: f64, memory: &[(Device, Footprint)]) {
        self.steps += 1;
        self.learning_rates.add(step as u64, 0, learning_rate);
        for (device, peak) in memory {
            let empty = || (Footprint::default(), Timeline::new(MAX_PEAKS));
            let (highest, timeline) = self.memory.entry(*device).or_insert_with(empty);
            highest.raise(peak);
            timeline.add(step as u64, peak.pooled_bytes + peak.needed_bytes, peak.into());
        }
    }

    /// The first page is written once a step has been profiled.
    pub fn is_due(&self) -> bool {
        self.last_attempt.map_or(self.profiled.steps > 0, |then| then.elapsed() >= INTERVAL)
    }

    /// Returns only the first of consecutive errors, so that a full disk is reported once.
    pub fn write(&mut self, run: &RunState<'_>) -> Option<Error> {
        let page = Page { report: self, run };
        if self.steps == 0 && self.has_better_page(&page) {
            return None;
        }
        let write = |file: &mut File| {
            let mut out = BufWriter::new(file);
            write!(out, "{page}")
                .and_then(|()| out.flush())
                .map_err(FileError::io("write", &self.path))
        };
        let written = self.check().and_then(|()| replace_file(&self.path, write));
        self.last_attempt = Some(Instant::now());
        let had_failed = std::mem::replace(&mut self.has_failed, written.is_err());
        written.err().filter(|_| !had_failed)
    }

    /// Whether the existing page should stay. A process that made no step has no memory or op
    /// figures, so its page would be poorer.
    fn has_better_page(&self, page: &Page<'_>) -> bool {
        let Ok(file) = File::open(&self.path) else { return false };
        let (opening, mut found) = (page.opening(), String::new());
        let is_same_result =
            file.take(opening.len() as u64).read_to_string(&mut found).is_ok() && found == opening;
        let RunState { status, history, .. } = page.run;
        history.steps() > 0 && (is_same_result || !matches!(status, Status::Finished))
    }
}
