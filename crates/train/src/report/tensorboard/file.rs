//! A run's event file, which replaces that of an earlier run.
//!
//! A killed run has logged steps past its last checkpoint. TensorBoard's readers differ in how they
//! drop those, so a resumed run copies the valid records to a new file.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use tealight_core::Result;
use tealight_nn::{FileError, replace_file};

use super::{STEP_LOSS, TRAINING, VALIDATION, records};
use crate::{History, expect_replaceable};

const PREFIX: &str = "events.out.tfevents.";
/// Other writers put the host's name here, so their files are recognised and left alone.
const SUFFIX: &str = ".tealight";

/// How much of a run's history is in its file.
#[derive(Clone, Copy, Default)]
pub(super) struct Logged {
    pub steps: usize,
    pub epochs: usize,
}

pub(super) struct EventFile {
    path: PathBuf,
    out: BufWriter<File>,
    pub logged: Logged,
}

impl EventFile {
    /// Starts a new file with the records of `history` from the earlier file in `folder`.
    pub fn open(folder: &Path, history: &History) -> Result<Self> {
        let mut earlier = named_files(folder);
        // TensorBoard reads files in the order of their names.
        let soonest = earlier.last().map_or(0, |(seconds, _)| seconds.saturating_add(1));
        let seconds = soonest.max(records::seconds_since_1970() as u64);
        let path = folder.join(format!("{PREFIX}{seconds:010}{SUFFIX}"));
        earlier.retain(|(_, path)| expect_replaceable(path, holds_events).is_ok());

        let mut logged = Logged::default();
        replace_file(&path, |file| {
            let source = earlier.last().map(|(_, path)| path.as_path());
            logged = begin(file, source, history).map_err(FileError::io("write", &path))?;
            Ok(())
        })?;
        // TensorBoard's Python reader stalls if its file vanishes, so the newest is only emptied.
        for (age, (_, old)) in earlier.iter().rev().filter(|(then, _)| *then < seconds).enumerate()
        {
            let cleared = if age == 0 { fs::write(old, []) } else { fs::remove_file(old) };
            cleared.map_err(FileError::io("clear", old))?;
        }
        let file =
            File::options().append(true).open(&path).map_err(FileError::io("open", &path))?;
        Ok(Self { path, out: BufWriter::new(file), logged })
    }

    pub fn add(
        &mut self,
        step: usize,
        values: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) -> Result<()> {
        let record = records::scalars(step, values);
        self.out.write_all(&record).map_err(FileError::io("write", &self.path))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(FileError::io("write", &self.path))
    }
}

fn begin(file: &mut File, earlier: Option<&Path>, history: &History) -> io::Result<Logged> {
    let (mut out, mut logged) = (BufWriter::new(file), Logged::default());
    out.write_all(&records::opening())?;
    let earlier = earlier.filter(|_| history.steps() > 0).map(File::open).transpose()?;
    if let Some(mut earlier) = earlier.map(BufReader::new) {
        let mut record = Vec::new();
        while records::read(&mut earlier, &mut record).is_some() {
            if records::label(&record).is_some_and(|label| logged.count_if_valid(label, history)) {
                out.write_all(&record)?;
            }
        }
    }
    out.flush().map(|()| logged)
}

impl Logged {
    /// Whether a record is part of `history`, in which case it is counted.
    fn count_if_valid(&mut self, (step, first_tag): (usize, &str), history: &History) -> bool {
        if first_tag.starts_with(TRAINING) {
            let is_known = history.epochs.get(self.epochs).is_some_and(|next| next.steps == step);
            self.epochs += usize::from(is_known);
            return is_known;
        }
        // Drop a final validation at the current step: the run logs it again if it ends here again.
        let is_known = step < history.steps()
            || (step == history.steps() && !first_tag.starts_with(VALIDATION));
        if is_known && first_tag == STEP_LOSS {
            self.steps = step;
        }
        is_known
    }
}

fn holds_events(file: File) -> io::Result<bool> {
    Ok(records::read(&mut BufReader::new(file), &mut Vec::new()).is_some())
}

pub(crate) fn is_event_file(name: &str) -> bool {
    seconds_in(name).is_some()
}

fn seconds_in(name: &str) -> Option<u64> {
    name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()
}

/// The event files in `folder` with the times in their names, the oldest first.
fn named_files(folder: &Path) -> Vec<(u64, PathBuf)> {
    let timed =
        |entry: fs::DirEntry| Some((seconds_in(entry.file_name().to_str()?)?, entry.path()));
    let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(timed));
    files.sort();
    files
}
