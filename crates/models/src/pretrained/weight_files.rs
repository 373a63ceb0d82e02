//! A folder's tensors, whether they are in one safetensors file or in shards.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use tealight_core::{ErrorKind, Result};
use tealight_hub::ShardIndex;
use tealight_nn::TensorFile;
use tealight_sys::WEIGHTS_FILE;

use super::load::with_advice;
use super::missing_file;

pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";

pub(crate) struct WeightFiles {
    files: Vec<TensorFile>,
    file_of_tensor: BTreeMap<String, usize>,
}

impl WeightFiles {
    /// Reads the headers. As in `transformers`, a single file is preferred to shards.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut all = Self { files: Vec::new(), file_of_tensor: BTreeMap::new() };
        if folder.join(WEIGHTS_FILE).is_file() {
            return all.add(&folder.join(WEIGHTS_FILE)).map(|()| all);
        }
        if !folder.join(INDEX_FILE).is_file() {
            let advice = "Nor has it an index of shards. If its weights are in another format, load \
                          it in `transformers` and call `save_pretrained`";
            return Err(missing_file(folder, WEIGHTS_FILE, advice));
        }
        let index = ShardIndex::load(folder.join(INDEX_FILE))?;
        let shards = index.shards();
        for shard in &shards {
            if !folder.join(shard).is_file() {
                let advice = format!("Its {INDEX_FILE} lists that shard. Fetch or copy it again");
                return Err(missing_file(folder, shard, &advice));
            }
            all.add(&folder.join(shard))?;
        }
        let holder = |tensor: &str| all.file_of_tensor.get(tensor).map(|&file| shards[file]);
        if let Some((tensor, shard)) =
            index.tensors().find(|&(own, shard)| holder(own) != Some(shard))
        {
            return Err(ErrorKind::File.error(format!(
                "{} puts `{tensor}` in {shard}, which lacks it. Fetch the index and its shards \
                 again, from one revision",
                folder.join(INDEX_FILE).display()
            )));
        }
        Ok(all)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let file = TensorFile::open_model(path).map_err(with_advice)?;
        for name in file.names() {
            if self.file_of_tensor.insert(name.clone(), self.files.len()).is_some() {
                return Err(ErrorKind::File.error(format!(
                    "`{name}` is in {} and in another shard. Fetch the shards again, from one \
                     revision",
                    path.display()
                )));
            }
        }
        self.files.push(file);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.file_of_tensor.keys().map(String::as_str)
    }

    /// The file that holds this tensor.
    pub fn file_of(&self, name: &str) -> Option<&TensorFile> {
        self.file_of_tensor.get(name).map(|&file| &self.files[file])
    }
}

impl fmt::Debug for WeightFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} tensors in {} files", self.file_of_tensor.len(), self.files.len())
    }
}
