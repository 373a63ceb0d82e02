//! The saved model in a run's folder: which files it may replace, and replacing them.

use std::{
    io,
    path::{Path, PathBuf},
};

use tealight_core::{Error, Parameter, Result};
use tealight_nn::{FileError, save_weights};
use tealight_sys::{MANIFEST_FILE, Manifest, Staging, checksum};

use super::{CHECKPOINTS_FOLDER, LOCK_FILE, MODEL_FILE};
use crate::{
    TrainError,
    ownership::{is_saved_model, output_is_input},
    report::tensorboard::is_event_file,
};

/// What the first release saved with a `config.json`, and removed with the next model.
const ADAPTER_FILES: [&str; 2] =
    ["adapter/adapter_config.json", "adapter/adapter_model.safetensors"];

/// What a program adds to the run's model.
#[doc(hidden)]
pub struct Companions<'a> {
    /// Writes the other files into a folder.
    pub save: &'a mut dyn FnMut(&Path) -> Result<()>,
    /// The files that the program reads, by their canonical paths.
    pub inputs: &'a [PathBuf],
    /// The names of the logs in the folder, which are no part of the model.
    pub logs: &'a [&'a str],
}

impl Companions<'_> {
    pub(crate) fn reborrow(&mut self) -> Companions<'_> {
        Companions { save: self.save, inputs: self.inputs, logs: self.logs }
    }
}

pub(crate) struct ModelFiles<'a, 'c> {
    pub folder: &'a Path,
    pub has_checkpoints: bool,
    /// Whether the checkpoints are those of a run that this one replaces.
    pub holds_old_run: bool,
    pub parameters: Vec<(String, Parameter)>,
    /// Without them, any other files are the program's business.
    pub companions: Option<&'a mut Companions<'c>>,
}

impl ModelFiles<'_, '_> {
    /// Refuses now what [`save`](Self::save) would refuse after the run.
    pub fn check(&mut self) -> Result<()> {
        let listed = Manifest::read(self.folder)?;
        // A resumed run's checkpoints will still vouch for its files when it ends.
        if self.is_finished_run(listed.is_some()) && !self.holds_old_run {
            return Ok(());
        }
        let mut names = Manifest { files: [(MODEL_FILE.into(), String::new())].into() };
        // Only saving shows which names a program uses.
        if self.has_other_files(&listed.clone().unwrap_or_default(), "") {
            let staging = Staging::new(self.folder).map_err(self.failed())?;
            // A program may be unable to save before it has trained. The real save checks again.
            let _ = self.write(&staging.path());
            names.files.extend(staging.manifest().map_err(self.failed())?.files);
        }
        self.make_room(listed, &names).map(drop)
    }

    pub fn save(&mut self) -> Result<()> {
        let staging = Staging::new(self.folder).map_err(self.failed())?;
        self.write(&staging.path())?;
        let mut next = staging.manifest().map_err(self.failed())?;
        let old = self.make_room(Manifest::read(self.folder)?, &next)?;
        for (name, checksum) in old.files {
            if self.companions.is_none() || self.is_input(&name) {
                next.files.entry(name).or_insert(checksum);
            }
        }
        staging.commit(&next).map_err(self.failed())
    }

    fn write(&mut self, folder: &Path) -> Result<()> {
        save_weights(&self.parameters, &folder.join(MODEL_FILE))?;
        self.companions.as_mut().map_or(Ok(()), |companions| (companions.save)(folder))
    }

    /// Whether a program's file could meet one that it may not replace.
    fn has_other_files(&self, listed: &Manifest, prefix: &str) -> bool {
        let Some(companions) = &self.companions else { return false };
        let is_known = |name: &str| {
            [MODEL_FILE, MANIFEST_FILE, LOCK_FILE, CHECKPOINTS_FOLDER].contains(&name)
                || companions.logs.contains(&name)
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

    /// Whether only the checkpoints tell whose the files are. The first release wrote no manifest,
    /// and a copy may lack it.
    fn is_finished_run(&self, has_manifest: bool) -> bool {
        !has_manifest && self.has_checkpoints && is_saved_model(&self.folder.join(MODEL_FILE))
    }

    /// The folder's manifest, once it is certain that `next` replaces only what that lists.
    fn make_room(&self, listed: Option<Manifest>, next: &Manifest) -> Result<Manifest> {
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

    /// The files that are tealight's whatever the manifest says, with their checksums.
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
                // A program without companions may save over the run's model itself.
                MODEL_FILE if has_model && (!has_manifest || self.companions.is_none()) => found(),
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
        let inputs = self.companions.as_ref().map_or(&[][..], |companions| companions.inputs);
        self.folder.join(name).canonicalize().is_ok_and(|path| inputs.contains(&path))
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error + '_ {
        FileError::io("save the model in", self.folder)
    }
}
