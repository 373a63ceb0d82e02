//! The command line that the examples share, for your own programs too.
//!
//! ```no_run
//! use tealight::{cli::{self, clap}, prelude::*};
//!
//! #[derive(clap::Parser)]
//! struct Arguments {
//!     #[command(flatten)]
//!     flags: cli::Flags,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cli::main(|Arguments { flags }| {
//!         let reader = Table::builder().skip_bad_rows(flags.skip_bad_rows());
//!         let table = reader.open(flags.files().unwrap_or("iris.csv".into()))?;
//!         let (train, validation, schema) = table.split(flags.validation_fraction())?;
//!         let model = SoftmaxHead::new(schema.input_width(), 3);
//!         flags.load(&model)?;
//!         let trainer = Trainer::new(&model, Adam::new(1e-2)).validation(&validation);
//!         flags.fit(&mut flags.configure(trainer), cli::Job::new(&train).epochs(20)).map(drop)
//!     })
//! }
//! ```

mod configure;
mod flags;
mod gpu_check;
mod gpus;
mod job;
mod new_folder;
mod origin;
mod outputs;
mod report;
mod resumed;
mod saved;
mod values;

use std::io;
use std::process::ExitCode;

pub use clap;
pub use flags::Flags;
pub use gpus::Gpus;
pub use job::Job;
use tealight_sys::{NoticeLevel, notice_at};

use crate::data::DataError;
use crate::train::{TrainError, Workers};
use crate::{Error, Result};

/// Parses the command line, runs `program`, and turns the outcome into an exit status.
///
/// A failure prints a message and gives status 1. A run that saved and stopped on a signal gives
/// 128 plus the signal's number, as shells expect. A closed output pipe gives status 0.
///
/// Under `mpirun` or `srun` it joins the other [`Workers`], and refuses flags on which they differ.
pub fn main<Arguments: clap::Parser>(program: impl FnOnce(Arguments) -> Result<()>) -> ExitCode {
    let workers = match Workers::join() {
        Ok(workers) => workers,
        Err(error) => return end(Err(error), &Workers::default()),
    };
    let parsed = Arguments::command()
        .try_get_matches()
        .and_then(|matches| Ok((Arguments::from_arg_matches(&matches)?, matches)));
    match parsed {
        Ok((arguments, matches)) => {
            let (mut common, mut level) = (Vec::new(), &matches);
            while let Some((name, inner)) = level.subcommand() {
                common.extend(common_flags(level));
                common.push((format!("the subcommand {name}"), "given".into()));
                level = inner;
            }
            common.extend(common_flags(level));
            outputs::record_arguments(&matches);
            let outcome = workers.expect_same(&common).and_then(|()| program(arguments));
            end(outcome, &workers)
        }
        Err(usage) => {
            if workers.leave(&usage.to_string()) {
                let _ = usage.print();
            }
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

fn end(outcome: Result<()>, workers: &Workers) -> ExitCode {
    let is_failure =
        |error: &Error| !is_closed_pipe(error) && error.downcast_ref::<job::EarlyExit>().is_none();
    let Some(error) = outcome.err().filter(is_failure) else { return ExitCode::SUCCESS };
    let (level, status) = match error.downcast_ref() {
        Some(TrainError::Interrupted { signal, .. }) => (NoticeLevel::Info, 128 + *signal as u8),
        _ => (NoticeLevel::Error, 1),
    };
    if workers.leave(&error.to_string()) {
        let place = (!workers.is_first()).then(|| format!("worker {}: ", workers.index()));
        notice_at(level, format_args!("{}{error}", place.unwrap_or_default()));
    }
    ExitCode::from(status)
}

/// The workers that [`main`] has joined. A program that does not use `main` gets any error from
/// joining when `--device` is parsed.
fn joined() -> Workers {
    Workers::join().unwrap_or_default()
}

/// The flags that workers must share. Hardware may differ, and data is compared by its contents.
fn common_flags(matches: &clap::ArgMatches) -> Vec<(String, String)> {
    const PATHS: &str =
        "data targets validation validation_targets model tokenizer out report profile";
    const HARDWARE: &str = "device threads memory gpu_memory micro_batch spill_folder";
    let is_free = |id: &str| PATHS.split(' ').chain(HARDWARE.split(' ')).any(|free| free == id);
    let flag = |id: &str| {
        let values = Vec::from_iter(matches.get_raw(id)?.map(|value| value.to_string_lossy()));
        Some((format!("--{}", id.replace('_', "-")), values.join(" ")))
    };
    // clap also lists each struct's flags under its name.
    let is_common = |id: &&str| !is_free(id) && !id.starts_with(char::is_uppercase);
    matches.ids().map(clap::Id::as_str).filter(is_common).filter_map(flag).collect()
}

fn is_closed_pipe(error: &Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(DataError::Io { cause, .. }) => Some(&**cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
