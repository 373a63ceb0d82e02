//! What `--profile` means.

use std::{
    fs::File,
    io::{Write, stderr},
};

use tealight_core::notice;

use super::{Flags, report};
use crate::{FileError, Profiler, Result};

impl Flags {
    /// Runs `work`, and with `--profile` prints its tables and writes its trace, also if it fails.
    ///
    /// The outer error comes before any work. A trace that cannot be written afterwards is only a
    /// warning, so that the run still saves what it has.
    pub(super) fn profiled<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let Some(path) = self.profile.as_ref().filter(|_| super::joined().is_first()) else {
            return Ok(work());
        };
        report::prepare("--profile", path, self)?;
        let profiler = Profiler::start()?;
        let outcome = work();
        let profile = profiler.finish();
        let _ = writeln!(stderr(), "\n{profile}");
        if let Err(cause) = File::create(path).and_then(|file| profile.write_trace(file)) {
            notice(format_args!("warning: {}", FileError::io("write", path)(cause)));
        }
        Ok(outcome)
    }
}
