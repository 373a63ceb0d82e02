//! Which files of a repository to download.

use std::path::Path;

use tealight_core::Result;

use crate::names::is_safe_name;
use crate::{HubError, ShardIndex};

/// The files to download from a repository. All come from one commit, in the order in which they are
/// named here. A file whose name ends in `.index.json` brings [the shards](ShardIndex) that it lists.
///
/// ```
/// # use tealight_hub::FileSet;
/// let files = FileSet::new("config.json")
///     .optional(["generation_config.json"])
///     .required(["model.safetensors", "model.safetensors.index.json"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileSet {
    pub(crate) first: String,
    #[cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads check"))]
    pub(crate) check: fn(&Path) -> Result<()>,
    pub(crate) groups: Vec<(Need, Vec<String>)>,
}

/// What it means if the cache has no file of a group.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Need {
    Optional,
    Expected,
    Required,
}

impl FileSet {
    /// Starts with one file. A repository without it counts as absent.
    pub fn new(first: impl Into<String>) -> Self {
        Self { first: first.into(), check: |_| Ok(()), groups: Vec::new() }
    }

    /// Checks the first file, so that a useless repository is refused before a large download.
    pub fn check_first(self, check: fn(&Path) -> Result<()>) -> Self {
        Self { check, ..self }
    }

    /// Adds the first of these files that the repository has, if it has any.
    pub fn optional(self, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Need::Optional, choices)
    }

    /// As [`optional`](Self::optional), but the hub is asked even for a commit that is in the cache,
    /// where another program may have left the file out.
    pub fn expected(self, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Need::Expected, choices)
    }

    /// Adds the first of these files that the repository has. It is an error if it has none.
    pub fn required(self, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Need::Required, choices)
    }

    fn with(mut self, need: Need, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        self.groups.push((need, choices.into_iter().map(Into::into).collect()));
        self
    }

    /// Names become paths and URLs, so only plain ones are accepted.
    pub(crate) fn check_names(&self) -> Result<(), HubError> {
        let mut all = self.groups.iter().flat_map(|(_, files)| files).chain([&self.first]);
        let unsafe_name = all.find(|file| !file.split('/').all(is_safe_name));
        unsafe_name.map_or(Ok(()), |file| Err(HubError::BadFileName { file: file.clone() }))
    }

    /// Whether `snapshot` has the first file, and a file of each group of at least this `need`.
    pub(crate) fn is_in(&self, snapshot: &Path, need: Need) -> bool {
        let has = |file: &String| {
            let path = snapshot.join(file);
            let has_shards = || ShardIndex::load(&path).is_ok_and(|index| index.is_complete());
            path.is_file() && (!ShardIndex::is_index(file) || has_shards())
        };
        has(&self.first)
            && self.groups.iter().all(|(own, files)| *own < need || files.iter().any(has))
    }
}
