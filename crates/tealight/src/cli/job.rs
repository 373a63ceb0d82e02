use std::fmt;
use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::path::Path;

use tealight_sys::warn;
use tealight_train::ExtraFiles;

use super::outputs::{LOG_FILE, PAGE_FILE, expect_own_output};
use super::{Flags, joined, report};
use crate::ErrorKind::{Setting, Stopped};
use crate::data::Dataset;
use crate::train::{History, Trainer};
use crate::{FileError, Module, Profiler, Result, Summary};

type Save<'a> = Box<dyn FnMut(&Path) -> Result<()> + 'a>;

/// An error that ends the program early with exit status 0.
#[derive(Debug, thiserror::Error)]
#[error("stopped after --plan, or because the rest is the first worker's")]
pub(super) struct EarlyExit;

/// What [`Flags::fit`] needs to know from the program.
#[must_use]
pub struct Job<'a> {
    data: &'a Dataset,
    epochs: usize,
    pub(super) examples: Option<usize>,
    pub(super) vocabulary: Option<usize>,
    pub(super) shows_perplexity: bool,
    leaves_stdout: bool,
    is_brief: bool,
    data_summary: Option<String>,
    validation_rows: Option<usize>,
    save: Option<Save<'a>>,
}

impl<'a> Job<'a> {
    /// Training on `data`.
    pub fn new(data: &'a Dataset) -> Self {
        Self {
            data,
            epochs: 1,
            examples: data.len(),
            vocabulary: None,
            shows_perplexity: false,
            leaves_stdout: false,
            is_brief: false,
            data_summary: None,
            validation_rows: None,
            save: None,
        }
    }

    /// The run's length when no flag gives it. Default: 1, which `--synthetic` always takes.
    pub fn epochs(self, epochs: usize) -> Self {
        Self { epochs, ..self }
    }

    /// For the report, the number of examples before any were held out. Default: those of the data.
    pub fn examples(self, examples: impl Into<Option<usize>>) -> Self {
        Self { examples: examples.into(), ..self }
    }

    /// For the report, the size of the vocabulary.
    pub fn vocabulary_size(self, vocabulary: impl Into<Option<usize>>) -> Self {
        Self { vocabulary: vocabulary.into(), ..self }
    }

    /// A few lines on what was read, which are shown before training.
    pub fn data_summary(self, summary: impl fmt::Display) -> Self {
        Self { data_summary: Some(summary.to_string()), ..self }
    }

    /// How many rows are held out or scored, which is shown before training.
    pub fn validation_rows(self, rows: impl Into<Option<usize>>) -> Self {
        Self { validation_rows: rows.into(), ..self }
    }

    /// Also reports the validation's perplexity.
    pub fn perplexity(self) -> Self {
        Self { shows_perplexity: true, ..self }
    }

    /// Whether the summary and the result go to standard error, because standard output is for the
    /// program's answers. Default: `false`.
    pub fn leave_stdout(self, leaves_stdout: bool) -> Self {
        Self { leaves_stdout, ..self }
    }

    /// Keeps standard output for the result. What was read goes to standard error, and so do the
    /// model's totals, in place of the table of its layers.
    pub fn brief(self) -> Self {
        Self { is_brief: true, ..self }
    }

    /// Saves what the model needs beside its weights, such as a tokenizer.
    ///
    /// `save` is given a new folder that holds the weights. The folder's files then replace the
    /// model in `--out` atomically. If `--out` holds the user's own files, `save` is also called
    /// before training, to refuse a run that would replace one. So it must not change the model.
    pub fn save(self, save: impl FnMut(&Path) -> Result<()> + 'a) -> Self {
        Self { save: Some(Box::new(save)), ..self }
    }

    fn print(&self, result: impl fmt::Display) {
        print(result, self.leaves_stdout);
    }

    fn print_remark(&self, text: impl fmt::Display) {
        print(text, self.leaves_stdout || self.is_brief);
    }

    fn print_model(&self, summary: &Summary) {
        let table = summary.to_string();
        self.print_remark(table.lines().last().filter(|_| self.is_brief).unwrap_or(&table));
    }
}

/// Prints in the first process. Errors are ignored, so that a closed pipe does not end the run.
fn print(text: impl fmt::Display, to_stderr: bool) {
    let _ = match (joined().is_first(), to_stderr) {
        (false, _) => Ok(()),
        (true, true) => writeln!(stderr(), "{text}"),
        (true, false) => writeln!(stdout(), "{text}"),
    };
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Job").field("epochs", &self.epochs).finish_non_exhaustive()
    }
}

impl Flags {
    /// Prints the summary, trains for as long as the flags say, saves, prints the validation's
    /// metrics and writes the report. With `--plan` it prints the plan and returns an error, which
    /// ends the program and which [`main`](super::main) takes for success.
    ///
    /// Of several processes, only the first continues after training, with a single-process
    /// trainer. The others return the same kind of error as `--plan`, so that nothing is printed or
    /// written twice.
    pub fn fit<M: Module>(
        &self,
        trainer: &mut Trainer<'_, M>,
        mut job: Job<'_>,
    ) -> Result<History> {
        if self.validation_targets.is_some() && self.validation_path().is_none() {
            return Err(Setting.error(
                "--validation-targets goes with a --validation file, and not with a fraction",
            ));
        }
        if self.synthetic && self.validation_path().is_some() {
            return Err(Setting.error("--synthetic does not validate: leave --validation out"));
        }
        self.expect_all_read()?;
        let is_first = joined().is_first();
        let inputs = self.input_files();
        if is_first {
            self.expect_same_model()?;
            self.check_outputs(&inputs)?;
        }
        self.spill_folder.iter().try_for_each(crate::set_spill_folder)?;
        if let Some(summary) = &job.data_summary {
            job.print_remark(format_args!("{}\n", summary.trim_end()));
        }
        if let Some(rows) = job.validation_rows {
            job.print_remark(match self.validation_path() {
                Some(path) => format!("rows scored: {rows}, from {}", path.display()),
                None if self.takes_steps() => format!("rows held out for validation: {rows}"),
                None => format!(
                    "rows scored: only the {rows} that are held out of --data. --validation FILE scores a whole file"
                ),
            });
        }
        if self.plan {
            let plan = trainer.plan(job.data)?;
            job.print_model(&trainer.summary());
            job.print_remark("");
            job.print(plan);
            return Err(Stopped.error(EarlyExit));
        }
        job.print_model(&trainer.summary());
        let epochs = self.epochs.unwrap_or(if self.synthetic { 1 } else { job.epochs });
        let mut save = job.save.take().unwrap_or_else(|| Box::new(|_| Ok(())));
        let extra_files =
            ExtraFiles { save: &mut save, inputs: &inputs, logs: &[LOG_FILE, PAGE_FILE] };
        let outcome =
            self.profiled(|| trainer.fit_with(job.data, (self.steps, epochs), extra_files))?;
        if !is_first {
            return outcome.and(Err(Stopped.error(EarlyExit)));
        }
        trainer.go_on_alone();
        let (history, devices) = (trainer.history(), trainer.used_devices());
        if outcome.as_ref().is_err_and(|error| error.kind() != Stopped) {
            return outcome;
        }
        if let Some(metrics) = history.validation() {
            let perplexity =
                job.shows_perplexity.then(|| format!(", perplexity {:.1}", metrics.perplexity()));
            job.print(format_args!("validation: {metrics}{}", perplexity.unwrap_or_default()));
        }
        for card in devices.iter().filter(|device| !device.is_cpu()) {
            let context = card
                .context_bytes()
                .map(|bytes| format!(", beside the driver's {}", crate::Bytes(bytes)));
            let peak = crate::Bytes(card.memory().peak_bytes);
            job.print(format_args!("peak memory on {card}: {peak}{}", context.unwrap_or_default()));
        }
        self.report.as_deref().map_or(Ok(()), |path| {
            report::write(path, &job, history, &devices, trainer.current_plan().as_ref())
        })?;
        outcome
    }

    /// Runs `work`, and with `--profile` prints its tables and writes its trace, also if it fails.
    ///
    /// An error means that `work` has not run. A failure to write the trace is only a warning, so
    /// that the run still saves its results.
    fn profiled<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let Some(path) = self.profile.as_ref().filter(|_| joined().is_first()) else {
            return Ok(work());
        };
        let profiler = Profiler::start()?;
        let outcome = work();
        let profile = profiler.finish();
        let _ = writeln!(stderr(), "\n{profile}");
        let write = |()| {
            let written = File::create(path).and_then(|file| profile.write_trace(file));
            written.map_err(FileError::io("write", path))
        };
        if let Err(error) = expect_own_output("--profile", path).and_then(write) {
            warn(error);
        }
        Ok(outcome)
    }
}
