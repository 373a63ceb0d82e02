//! The index of a model whose tensors are spread over several files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tealight_core::{ErrorKind, Result};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use crate::names::is_safe_name;

/// A file such as `model.safetensors.index.json`, which says which shard holds each tensor.
#[derive(Clone, Debug)]
pub struct ShardIndex {
    folder: PathBuf,
    shard_of_tensor: BTreeMap<String, String>,
}

impl ShardIndex {
    /// Reads the index. It is an error if it names anything but files beside itself.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            weight_map: BTreeMap<String, String>,
        }
        let path = path.as_ref();
        let unusable = |problem: String| {
            let path = path.display();
            ErrorKind::File.error(format!(
                "{path} is no usable index of shards: {problem}. Fetch it again, or choose another \
                 model"
            ))
        };
        let text =
            read_text(path, SETTINGS_LIMIT_BYTES).map_err(|cause| unusable(cause.to_string()))?;
        let Stored { weight_map } =
            serde_json::from_str(&text).map_err(|cause| unusable(cause.to_string()))?;
        if let Some((tensor, shard)) = weight_map.iter().find(|(_, shard)| !is_safe_name(shard)) {
            let problem = format!(
                "it puts {tensor:?} in {shard:?}, which is no plain file name in its folder"
            );
            return Err(unusable(problem));
        }
        if weight_map.is_empty() {
            return Err(unusable("its `weight_map` is empty".into()));
        }
        Ok(Self { folder: path.parent().unwrap_or(path).into(), shard_of_tensor: weight_map })
    }

    /// The shards' file names, each once, sorted.
    pub fn shards(&self) -> Vec<&str> {
        BTreeSet::from_iter(self.shard_of_tensor.values().map(String::as_str)).into_iter().collect()
    }

    /// Each tensor's name, with the file name of its shard.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.shard_of_tensor.iter().map(|(tensor, shard)| (tensor.as_str(), shard.as_str()))
    }

    pub(crate) fn is_index(file: &str) -> bool {
        file.ends_with(".index.json")
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.shards().into_iter().all(|shard| self.folder.join(shard).is_file())
    }
}
