//! One model's place in the cache, which is laid out as `huggingface_hub` has it:
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH                the content
//! models--OWNER--NAME/snapshots/COMMIT/FILE     a link to it
//! models--OWNER--NAME/refs/REVISION             the commit that a branch or a tag was at
//! .locks/models--OWNER--NAME/HASH.lock          held during a download
//! ```

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    PretrainedError,
    pretrained::{CONFIG_FILE, TOKENIZER_FILES, weights_in},
};

#[cfg_attr(not(feature = "hub"), allow(dead_code, reason = "only downloads read the name"))]
pub(super) struct Repository {
    pub name: String,
    pub revision: String,
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl Repository {
    /// Names become paths and addresses, so only those that the hub allows get this far.
    pub fn new(cache: &Path, given: &str) -> Result<Self, PretrainedError> {
        let (name, revision) = given.split_once('@').unwrap_or((given, "main"));
        if name.split('/').count() > 2 || !name.split('/').chain(revision.split('/')).all(is_plain)
        {
            return Err(PretrainedError::BadName { name: given.into() });
        }
        let folder = format!("models--{}", name.replace('/', "--"));
        Ok(Self {
            name: name.into(),
            revision: revision.into(),
            locks: cache.join(".locks").join(&folder),
            folder: cache.join(folder),
        })
    }

    pub fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(&self.revision)
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The revision's files as they were last seen, if the weights are among them.
    pub fn cached_snapshot(&self) -> Option<PathBuf> {
        // A revision that is a commit has no reference.
        let commit = fs::read_to_string(self.reference()).unwrap_or(self.revision.clone());
        let snapshot = is_plain(commit.trim()).then(|| self.snapshot(commit.trim()))?;
        (snapshot.join(CONFIG_FILE).is_file() && weights_in(&snapshot).is_some())
            .then_some(snapshot)
    }

    /// The files of a revision that is a commit, if all are there. They can never change.
    pub fn pinned_snapshot(&self) -> Option<PathBuf> {
        let has_tokenizer =
            |snapshot: &PathBuf| TOKENIZER_FILES.iter().any(|file| snapshot.join(file).is_file());
        self.cached_snapshot().filter(|_| !self.reference().exists()).filter(has_tokenizer)
    }
}

/// Whether `word` is safe as one part of a path or of an address.
pub(super) fn is_plain(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && word.chars().all(|found| found.is_ascii_alphanumeric() || "-_.".contains(found))
}
