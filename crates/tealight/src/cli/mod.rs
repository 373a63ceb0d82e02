//! The command line that the examples share, for your own programs too.
//!
//! ```no_run
//! use tealight::{cli, prelude::*};
//!
//! #[derive(clap::Parser)]
//! struct Arguments {
//!     #[command(flatten)]
//!     flags: cli::Flags,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cli::main(|Arguments { flags }| {
//!         let table = Table::open(flags.files().unwrap_or("iris.csv".into()))?;
//!         let (train, validation, schema) = table.split(flags.validation_fraction())?;
//!         let model = SoftmaxHead::new(schema.input_width(), 3);
//!         let mut trainer = flags.configure(Trainer::new(&model, Adam::new(1e-2)).validation(&validation));
//!         flags.fit(&mut trainer, cli::Job::new(&train).epochs(20)).map(drop)
//!     })
//! }
//! ```

mod flags;
mod job;
mod profile;
mod report;
mod saved;
mod subwords;

use std::{io, process::ExitCode};

pub use flags::Flags;
pub use job::Job;
pub use subwords::{SubwordCorpus, SubwordFlags};
use tealight_core::notice;

use crate::{Error, Result, data::DataError, train::TrainError};

/// Parses the command line, runs `program`, and turns the outcome into an exit status.
///
/// A failure is a message and status 1. A run that saved and stopped on a signal gives 128 plus the
/// signal's number, as shells expect. A reader that closes the output early is no failure.
pub fn main<Arguments: clap::Parser>(program: impl FnOnce(Arguments) -> Result<()>) -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => program(arguments),
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    let Some(error) = outcome
        .err()
        .filter(|error| !is_closed_pipe(error) && error.downcast_ref::<job::PlanShown>().is_none())
    else {
        return ExitCode::SUCCESS;
    };
    if let Some(TrainError::Interrupted { signal, .. }) = error.downcast_ref() {
        notice(&error);
        return ExitCode::from(128 + *signal as u8);
    }
    notice(format_args!("error: {error}"));
    ExitCode::FAILURE
}

fn is_closed_pipe(error: &Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(DataError::Io { cause, .. }) => Some(&**cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
