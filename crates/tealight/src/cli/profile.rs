//! The `--profile` flag.

use std::{
    fs::File,
    io::{Write, stderr},
};

use tealight_sys::warn;

use super::{Flags, outputs::Output};
use crate::{FileError, Profiler, Result};

impl Flags {
    /// Runs `work`, and with `--profile` prints its tables and writes its trace, also if it fails.
    ///
    /// An error means that `work` has not run. A failure to write the trace is only a warning, so
    /// that the run still saves its results.
    pub(super) fn profiled<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let Some(path) = self.profile.as_ref().filter(|_| super::joined().is_first()) else {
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
        if let Err(error) = Output::Profile.expect_replaceable(path).and_then(write) {
            warn(error);
        }
        Ok(outcome)
    }
}
