//! Progress as a bar on a terminal, as lines in a log, or as notices if those are redirected.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tealight_core::Device;
use tealight_sys::{Bytes, notice, notices_go_to_stderr, warn};

use crate::{History, Metrics};

const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// How long a run is, as far as that is known.
#[derive(Clone, Copy)]
pub(crate) struct RunLength {
    pub epochs: Option<usize>,
    pub steps: Option<usize>,
}

enum Output {
    Silent,
    Lines,
    Bar(ProgressBar),
}

pub(crate) struct Progress {
    output: Output,
    run_length: RunLength,
    devices: Vec<Device>,
    last_shown: Instant,
    /// The tokens that this epoch's steps have processed, and the time that they took.
    tokens: usize,
    busy: Duration,
    has_sequences: bool,
}

impl Progress {
    pub fn new(is_shown: bool, run_length: RunLength, devices: Vec<Device>) -> Self {
        let bar = run_length
            .steps
            .map_or_else(ProgressBar::no_length, |steps| ProgressBar::new(steps as u64));
        let can_draw = notices_go_to_stderr() && stderr().is_terminal() && !bar.is_hidden();
        let output = match (is_shown, can_draw) {
            (false, _) => Output::Silent,
            (true, false) => Output::Lines,
            (true, true) => {
                let style = ProgressStyle::with_template("{bar:12} {msg}");
                Output::Bar(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
            }
        };
        let (last_shown, busy) = (Instant::now(), Duration::ZERO);
        Self { output, run_length, devices, last_shown, tokens: 0, busy, has_sequences: false }
    }

    pub fn step(
        &mut self,
        [examples, tokens]: [usize; 2],
        took: Duration,
        so_far: &Metrics,
        history: &History,
    ) {
        self.tokens += tokens;
        self.busy += took;
        self.has_sequences |= tokens > examples;
        if !self.is_due(history.steps() == 1) {
            return;
        }
        let place = self.place(history.epochs().len() + 1, history.steps());
        let status = format!("{place}: {so_far}, {}{}", self.throughput(), self.time_left(history));
        if let Output::Bar(bar) = &self.output {
            bar.set_position(history.steps() as u64);
        }
        self.show(status);
    }

    pub fn validating(&mut self, done: usize, examples: Option<usize>) {
        if self.is_due(false) {
            let all = examples.map(|all| format!(" of {all}")).unwrap_or_default();
            self.show(format!("validating: {done}{all} examples"));
        }
    }

    fn is_due(&mut self, is_urgent: bool) -> bool {
        let interval = match self.output {
            Output::Silent => return false,
            Output::Lines => LINE_INTERVAL,
            Output::Bar(_) => BAR_INTERVAL,
        };
        let is_due = is_urgent || self.last_shown.elapsed() >= interval;
        if is_due {
            self.last_shown = Instant::now();
        }
        is_due
    }

    fn show(&self, status: String) {
        match &self.output {
            Output::Bar(bar) => bar.set_message(status),
            _ => self.line(&status),
        }
    }

    /// Reports the epoch that has just been added to `history`.
    pub fn epoch(&mut self, history: &History) {
        let Some(epoch) = history.epochs().last() else { return };
        let place = self.place(history.epochs().len(), history.steps());
        let validation = epoch.validation().map(|metrics| format!("; validation {metrics}"));
        let throughput =
            if self.busy.is_zero() { String::new() } else { format!("; {}", self.throughput()) };
        let (training, validation) = (epoch.training(), validation.unwrap_or_default());
        self.line(&format!("{place}: {training}{validation}{throughput}"));
        (self.tokens, self.busy, self.last_shown) = (0, Duration::ZERO, Instant::now());
    }

    pub fn line(&self, text: &str) {
        match self.output {
            Output::Silent => {}
            _ if !notices_go_to_stderr() => notice(text),
            // A closed pipe is no reason to stop training.
            _ => self.suspend(|| drop(writeln!(stderr(), "{text}"))),
        }
    }

    /// Sends a warning, even if progress is not shown.
    pub fn warn(&self, message: String) {
        self.suspend(|| warn(message));
    }

    /// Hides the bar while `work` prints.
    fn suspend(&self, work: impl FnOnce()) {
        match &self.output {
            Output::Bar(bar) => bar.suspend(work),
            _ => work(),
        }
    }

    fn place(&self, epoch: usize, step: usize) -> String {
        let of = |total: Option<usize>| total.map(|total| format!("/{total}")).unwrap_or_default();
        let RunLength { epochs, steps } = self.run_length;
        format!("epoch {epoch}{}, step {step}{}", of(epochs), of(steps))
    }

    fn throughput(&self) -> String {
        let unit = if self.has_sequences { "tokens" } else { "examples" };
        let peak = |device: &Device| format!(", {} on {device}", Bytes(device.memory().peak_bytes));
        let memory = String::from_iter(self.devices.iter().map(peak));
        format!("{:.0} {unit}/s{memory}", self.tokens as f64 / self.busy.as_secs_f64())
    }

    fn time_left(&self, history: &History) -> String {
        let Some((steps, each)) = self.run_length.steps.zip(history.seconds_per_step()) else {
            return String::new();
        };
        match (steps.saturating_sub(history.steps()) as f64 * each).ceil() as u64 {
            seconds @ ..120 => format!(", {seconds} s left"),
            seconds @ ..7200 => format!(", {} min left", seconds / 60),
            seconds => format!(", {:.1} h left", seconds as f64 / 3600.0),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Output::Bar(bar) = &self.output {
            bar.finish_and_clear();
        }
    }
}
