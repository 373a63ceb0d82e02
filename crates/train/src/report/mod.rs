//! A run as one HTML page: what is gathered for it, and when it is written.

mod page;
mod probe;
pub(crate) mod progress;
mod stack;
pub(crate) mod tensorboard;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Read, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use page::Page;
use probe::Probe;
use stack::Stack;
use tealight_core::{Device, Error, Footprint, Profile, Result, Timeline};
use tealight_nn::{FileError, Summary, replace_file};

use crate::{History, Plan, expect_replaceable};

/// How often a running run's page is written again.
const INTERVAL: Duration = Duration::from_secs(30);
const MOST_RATES: usize = 192;
/// Few enough that a short last batch in each epoch does not cut the chart into stripes.
const MOST_PEAKS: usize = 96;

pub(crate) enum Status {
    Running,
    Finished,
    Interrupted,
    Failed(String),
}

/// What the trainer knows when a page is written.
pub(crate) struct Facts<'a> {
    pub status: Status,
    pub history: &'a History,
    pub summary: Summary,
    pub plan: Option<Plan>,
    pub settings: Vec<(&'static str, String)>,
}

/// Nothing here grows with the length of the run.
pub(crate) struct Report {
    path: PathBuf,
    /// The steps that this process has made.
    steps: usize,
    learning_rates: Timeline<f64>,
    /// Each device's peak in the whole run, and in each step.
    memory: BTreeMap<Device, (Footprint, Timeline<Stack>)>,
    probe: Probe,
    last_attempt: Option<Instant>,
    has_failed: bool,
}

impl Report {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            steps: 0,
            learning_rates: Timeline::new(MOST_RATES),
            memory: BTreeMap::new(),
            probe: Probe::default(),
            last_attempt: None,
            has_failed: false,
        }
    }

    /// Refuses a file that is no such page.
    pub fn check(&self) -> Result<()> {
        expect_replaceable(&self.path, page::is_page)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether the next step should be profiled.
    pub fn wants_profile(&self, steps_left: Option<usize>) -> bool {
        self.probe.is_wanted(self.steps, steps_left.unwrap_or(usize::MAX))
    }

    pub fn add_profile(&mut self, profile: &Profile, took: Duration, devices: &[Device]) {
        self.probe.add(profile, took, devices);
    }

    pub fn add_step(&mut self, step: usize, learning_rate: f64, memory: &[(Device, Footprint)]) {
        self.steps += 1;
        self.learning_rates.add(step as u64, 0, learning_rate);
        for (device, peak) in memory {
            let empty = || (Footprint::default(), Timeline::new(MOST_PEAKS));
            let (highest, timeline) = self.memory.entry(*device).or_insert_with(empty);
            highest.raise(peak);
            timeline.add(step as u64, peak.pooled_bytes + peak.needed_bytes, Stack::from(peak));
        }
    }

    /// The first page waits until it has ops to show.
    pub fn is_due(&self) -> bool {
        self.last_attempt.map_or(self.probe.steps > 0, |then| then.elapsed() >= INTERVAL)
    }

    /// Returns a failure only if the attempt before it went well, so that a full disk is told once.
    pub fn write(&mut self, facts: &Facts<'_>) -> Option<Error> {
        let page = Page { report: self, facts };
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

    /// A process that made no step has seen no memory or ops, and the one that made the steps has.
    fn has_better_page(&self, page: &Page<'_>) -> bool {
        let Ok(file) = File::open(&self.path) else { return false };
        let (opening, mut found) = (page.opening(), String::new());
        let is_same_result =
            file.take(opening.len() as u64).read_to_string(&mut found).is_ok() && found == opening;
        let Facts { status, history, .. } = page.facts;
        history.steps() > 0 && (is_same_result || !matches!(status, Status::Finished))
    }
}
