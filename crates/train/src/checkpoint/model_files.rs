//! The saved model in a run's folder: which files it may replace, and replacing them.

use std::io;
use std::path::{Path, PathBuf};

use tealight_core::{Error, Parameter, Result};
use tealight_nn::{BaseIdentity, FileError, save_without_base};
use tealight_sys::{MANIFEST_FILE, Manifest, Staging, checksum};

use super::{CHECKPOINTS_FOLDER, LOCK_FILE, MODEL_FILE};
use crate::TrainError;
use crate::ownership::{is_saved_model, output_is_input};
use crate::report::tensorboard::is_event_file;

/// Version 0.1 wrote these beside a `config.json`, and removed them when it saved the next model.
const ADAPTER_FILES: [&str; 2] =
    ["adapter/adapter_config.json", "adapter/adapter_model.safetensors"];

/// The files that a program saves beside the run's weights.
pub struct ExtraFiles<'a> {
    /// Writes the other files into a folder.
    pub save: &'a mut dyn FnMut(&Path) -> Result<()>,
    /// The files that the program reads, by their canonical paths.
    pub inputs: &'a [PathBuf],
    /// The names of the logs in the folder, which are no part of the model.
    pub logs: &'a [&'a str],
}

impl ExtraFiles<'_> {
    pub(crate) fn reborrow(&mut self) -> ExtraFiles<'_> {
        ExtraFiles { save: self.save, inputs: self.inputs, logs: self.logs }
    }
}

pub(crate) struct ModelFiles<'a, 'c> {
    pub folder: &'a Path,
    pub has_checkpoints: bool,
    /// Whether the checkpoints are those of a run that this one replaces.
    pub holds_old_run: bool,
    pub parameters: Vec<(String, Parameter)>,
    /// With `None`, only the weights are replaced, and other files are left alone.
    pub extra_files: Option<&'a mut ExtraFiles<'c>>,
}

impl ModelFiles<'_, '_> {
    /// Checks before training for anything that [`save`](Self::save) would refuse afterwards.
    pub fn check(&mut self) -> Result<()> {
        self.expect_base_elsewhere()?;
        // Read the base now, so that a checkpoint is quick, and can still be saved if it changes.
        BaseIdentity::of(&self.parameters)?;
        let listed = Manifest::read(self.folder)?;
        // A resumed run keeps its checkpoints, which prove that the files are tealight's.
        if self.is_finished_run(listed.is_some()) && !self.holds_old_run {
            return Ok(());
        }
        let mut names = Manifest { files: [(MODEL_FILE.into(), String::new())].into() };
        // A trial save is the only way to learn which files the program writes.
        if self.has_other_files(&listed.clone().unwrap_or_default(), "") {
            let staging = Staging::new(self.folder).map_err(self.failed())?;
            // A program may be unable to save before it has trained. The real save checks again.
            let _ = self.write(&staging.path());
            names.files.extend(staging.manifest().map_err(self.failed())?.files);
        }
        self.check_replaceable(listed, &names).map(drop)
    }

    pub fn save(&mut self) -> Result<()> {
        self.expect_base_elsewhere()?;
        let staging = Staging::new(self.folder).map_err(self.failed())?;
        self.write(&staging.path())?;
        let mut next = staging.manifest().map_err(self.failed())?;
        let old = self.check_replaceable(Manifest::read(self.folder)?, &next)?;
        for (name, checksum) in old.files {
            if self.extra_files.is_none() || self.is_input(&name) {
                next.files.entry(name).or_insert(checksum);
            }
        }
        staging.commit(&next).map_err(self.failed())
    }

    /// The saved model leaves its base out, so it must not take the base's place.
    fn expect_base_elsewhere(&self) -> Result<()> {
        BaseIdentity::file_at(&self.parameters, self.folder)
            .map_or(Ok(()), |file| Err(output_is_input(&file)))
    }

    fn write(&mut self, folder: &Path) -> Result<()> {
        save_without_base(&self.parameters, &folder.join(MODEL_FILE))?;
        self.extra_files.as_mut().map_or(Ok(()), |extra_files| (extra_files.save)(folder))
    }

    /// Whether the folder has a protected file that the program's files might clash with.
    fn has_other_files(&self, listed: &Manifest, prefix: &str) -> bool {
        let Some(extra_files) = &self.extra_files else { return false };
        let is_known = |name: &str| {
            [MODEL_FILE, MANIFEST_FILE, LOCK_FILE, CHECKPOINTS_FOLDER].contains(&name)
                || extra_files.logs.contains(&name)
                || is_event_file(name)
                || (listed.holds(self.folder, name) && !self.is_input(name))
        };
        let is_known_folder = |prefix: &str| {
            listed.files.keys().any(|name| name.starts_with(prefix))
                && !self.has_other_files(listed, prefix)
        };
        let entries = self.folder.join(prefix).read_dir().into_iter().flatten().flatten();
        let mut names = entries.map(|entry| format!("{prefix}{}", entry.file_name().display()));
        names.any(|name| !is_known(&name) && !is_known_folder(&format!("{name}/")))
    }

    /// Whether this is a finished run's folder without a manifest. Version 0.1 wrote none, and a
    /// copied folder may lack it.
    fn is_finished_run(&self, has_manifest: bool) -> bool {
        !has_manifest && self.has_checkpoints && is_saved_model(&self.folder.join(MODEL_FILE))
    }

    /// Checks that `next` replaces only tealight's own files, and returns a manifest of those.
    fn check_replaceable(&self, listed: Option<Manifest>, next: &Manifest) -> Result<Manifest> {
        let mut old = listed.clone().unwrap_or_default();
        old.files.extend(self.recognise(listed.is_some(), next));
        for (name, checksum) in &next.files {
            let path = self.folder.join(name);
            if self.is_input(name) && old.files.get(name) != Some(checksum) {
                return Err(output_is_input(&path));
            }
            if !old.has_room_for(self.folder, name) {
                let found = path.ancestors().find(|own| own.symlink_metadata().is_ok());
                return Err(TrainError::ForeignFile { path: found.unwrap_or(&path).into() }.into());
            }
        }
        if listed.as_ref() != Some(&old) {
            old.write(self.folder).map_err(self.failed())?;
        }
        Ok(old)
    }

    /// The files that tealight wrote although the manifest may not list them, with their checksums.
    fn recognise(&self, has_manifest: bool, next: &Manifest) -> Vec<(String, String)> {
        let has_model = is_saved_model(&self.folder.join(MODEL_FILE));
        let is_finished_run = self.is_finished_run(has_manifest);
        let has_adapter = is_finished_run
            && next.files.contains_key("config.json")
            && is_saved_model(&self.folder.join(ADAPTER_FILES[1]));
        let recognised = |name: &str| {
            let path = self.folder.join(name);
            let found = || checksum(&path).ok().filter(|_| !path.is_symlink());
            let found = match name {
                // A program that saves no extra files may have overwritten the run's model itself.
                MODEL_FILE if has_model && (!has_manifest || self.extra_files.is_none()) => found(),
                MODEL_FILE => None,
                _ if is_finished_run => found(),
                _ if has_model || self.has_checkpoints => {
                    found().filter(|found| next.files.get(name) == Some(found))
                }
                _ => None,
            };
            Some((name.into(), found?))
        };
        let adapter = ADAPTER_FILES.into_iter().filter(|_| has_adapter);
        next.files.keys().map(String::as_str).chain(adapter).filter_map(recognised).collect()
    }

    fn is_input(&self, name: &str) -> bool {
        let inputs = self.extra_files.as_ref().map_or(&[][..], |extra_files| extra_files.inputs);
        self.folder.join(name).canonicalize().is_ok_and(|path| inputs.contains(&path))
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error + '_ {
        FileError::io("save the model in", self.folder)
    }
}
