//! Checks that a run's outputs replace neither its inputs nor files that tealight did not write.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tealight_train::{checkpoint_files, expect_replaceable, output_is_input};

use super::Flags;
use crate::{Error, ErrorKind, FileError, Result};

pub(super) const LOG_FILE: &str = "log.csv";
pub(super) const PAGE_FILE: &str = "report.html";
/// The files that the examples and the command save beside their weights.
const MODEL_FILES: [&str; 10] = [
    "characters.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "schema.json",
    "tealight_job.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
];

/// The values of all flags but the outputs. Any may name a file that the program reads.
static ARGUMENTS: OnceLock<Vec<PathBuf>> = OnceLock::new();

pub(super) fn record_arguments(matches: &clap::ArgMatches) {
    // clap also lists each struct's flags under its name.
    let may_be_input = |id: &&str| {
        !["out", "report", "profile"].contains(id) && !id.starts_with(char::is_uppercase)
    };
    let levels = successors(Some(matches), |level| Some(level.subcommand()?.1));
    let values = levels.flat_map(|level| {
        let ids = level.ids().map(clap::Id::as_str).filter(may_be_input);
        ids.filter_map(|id| level.get_raw(id)).flatten()
    });
    ARGUMENTS.get_or_init(|| values.map(PathBuf::from).collect());
}

/// Refuses an existing file that neither `--report` nor `--profile` wrote. The error names `flag`.
pub(super) fn expect_own_output(flag: &str, path: &Path) -> Result<()> {
    expect_replaceable(path, |file| Ok(is_trace(&file)? || is_report(File::open(path)?)))
        .map_err(|error| ErrorKind::File.error(format!("{flag}: {error}")))
}

fn is_trace(file: &File) -> io::Result<bool> {
    let mut start = String::new();
    file.take(256).read_to_string(&mut start)?;
    Ok(start.starts_with(r#"{"otherData":{"#) && start.contains(r#"{"name":"tealight"}"#))
}

fn is_report(file: File) -> bool {
    use serde::de::IgnoredAny;
    type Keys = std::collections::BTreeMap<String, IgnoredAny>;
    let has_keys = |keys: Keys| {
        ["format", "losses", "peak_bytes", "recoveries"].iter().all(|key| keys.contains_key(*key))
    };
    serde_json::from_reader(BufReader::new(file)).is_ok_and(has_keys)
}

impl Flags {
    /// The canonical paths of all files that the command line or the program names as inputs.
    pub(super) fn input_files(&self) -> Vec<PathBuf> {
        let shared = self.data.iter().chain(&self.targets).chain(&self.validation_targets);
        let own = self.usage.lock().inputs.clone();
        let named =
            shared.chain(&self.model).chain(&own).chain(ARGUMENTS.get().into_iter().flatten());
        let named = named.map(PathBuf::as_path).chain(self.validation_path());
        named.filter(|path| path.is_file()).filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// Checks before training that each output can be written and destroys nothing. The trainer
    /// does the same for the model.
    pub(super) fn check_outputs(&self, inputs: &[PathBuf]) -> Result<()> {
        let is_input = |path: &Path| path.canonicalize().is_ok_and(|path| inputs.contains(&path));
        if let Some(folder) = &self.out {
            let logs = [LOG_FILE, PAGE_FILE].map(|name| folder.join(name));
            if let Some(path) =
                checkpoint_files(folder)?.iter().chain(&logs).find(|own| is_input(own))
            {
                return Err(output_is_input(path));
            }
        }
        let is_shared = self.report.as_deref().and_then(canonical)
            == self.profile.as_deref().and_then(canonical);
        for (flag, path) in [("--report", &self.report), ("--profile", &self.profile)] {
            let Some(path) = path else { continue };
            if is_input(path) || is_shared || self.belongs_to_run(path) {
                let expected = "a file of its own, and no data, weights or other file of a run";
                return Err(Error::setting(flag, path.display(), expected));
            }
            expect_own_output(flag, path)?;
            expect_writable(path).map_err(FileError::io("write", path))?;
        }
        Ok(())
    }

    fn belongs_to_run(&self, path: &Path) -> bool {
        let parent = std::path::absolute(path).ok().and_then(|path| canonical(path.parent()?));
        let is_in_folder =
            self.out.iter().chain(&self.model).any(|folder| canonical(folder) == parent);
        let mut names = MODEL_FILES.iter().chain(&[LOG_FILE, PAGE_FILE]);
        path.extension().is_some_and(|kind| kind == "safetensors")
            || (is_in_folder && names.any(|name| path.ends_with(name)))
    }
}

fn canonical(path: &Path) -> Option<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path)).ok()
}

fn expect_writable(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::symlink_metadata(path) {
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
        Ok(_) if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(()),
    }
}
