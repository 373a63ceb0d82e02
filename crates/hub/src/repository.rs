//! One repository's folder in the cache, in the layout of `huggingface_hub`:
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH                the content
//! models--OWNER--NAME/snapshots/COMMIT/FILE     a link to it
//! models--OWNER--NAME/refs/REVISION             the commit that a branch or a tag was at
//! .locks/models--OWNER--NAME/HASH.lock          held during a download
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use crate::HubError;
use crate::files::{FileSet, Need};
use crate::names::is_safe_name;

#[cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads read the name"))]
pub(crate) struct Repository {
    pub name: String,
    pub revision: String,
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl Repository {
    /// Names become paths and URLs, so only those that the hub allows are accepted.
    pub fn new(cache: &Path, given: &str) -> Result<Self, HubError> {
        let (name, revision) = given.split_once('@').unwrap_or((given, "main"));
        if name.split('/').count() > 2
            || !name.split('/').chain(revision.split('/')).all(is_safe_name)
        {
            return Err(HubError::BadName { name: given.into() });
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

    /// The revision's folder as it was last downloaded, if it has the required files.
    pub fn cached_snapshot(&self, files: &FileSet) -> Option<PathBuf> {
        // A revision that is a commit has no reference.
        let commit = fs::read_to_string(self.reference()).unwrap_or(self.revision.clone());
        let snapshot = is_safe_name(commit.trim()).then(|| self.snapshot(commit.trim()))?;
        files.is_in(&snapshot, Need::Required).then_some(snapshot)
    }

    /// The folder of a revision that is a commit, if complete. A commit never changes.
    pub fn pinned_snapshot(&self, files: &FileSet) -> Option<PathBuf> {
        let snapshot = self.cached_snapshot(files).filter(|_| !self.reference().exists())?;
        files.is_in(&snapshot, Need::Expected).then_some(snapshot)
    }
}
