//! A folder that `transformers` loads.

mod shard;
mod target;

use std::fs;
use std::path::Path;

use serde_json::{Map, json};
use shard::Shard;
use target::Target;
use tealight_core::internal::ParameterExt;
use tealight_core::{DType, Error, Result};
use tealight_nn::FileError;
use tealight_sys::{SHARD_INDEX_FILE, Staging, WEIGHTS_FILE, platform};

use super::gguf::vocabulary;
use super::rows::MergedRows;
use super::{Export, expect_disk_space};
use crate::PretrainedDecoder;

impl Export<'_> {
    /// Writes the weights, the configuration, the tokenizer and the chat template as
    /// `from_pretrained` reads them. `folder` must be new or empty, or hold an earlier export.
    pub fn merged(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, rows) = (folder.as_ref(), MergedRows::of(self)?);
        let dtype = self.dtype.unwrap_or_else(|| lossless_type(&rows));
        let shards = Shard::all(&rows.parameters, dtype, self.shard_bytes)?;
        let tokenizer_bytes = vocabulary::needed_bytes(self.pretrained.tokenizer_folder());
        self.expect_memory(rows.adapter_bytes.max(tokenizer_bytes))?;
        let format = self.chat_format()?;
        let target = Target::open(folder, self.pretrained.folder(), &rows.parameters)?;
        let total_bytes = shards.iter().map(Shard::bytes).sum();
        expect_disk_space(folder, folder, total_bytes)?;

        let failed = FileError::io("write", folder);
        let staging = Staging::new(folder).map_err(&failed)?;
        self.pretrained.save_settings(staging.path(), dtype)?;
        PretrainedDecoder::save_stop_ids(&format, staging.path())?;
        drop(format);
        platform().release_freed_memory();
        for (name, text) in &self.extra_files {
            if Path::new(name).file_name() != Some(name.as_ref()) {
                return Err(Error::setting(
                    "an export's extra file",
                    name,
                    "a name without a folder",
                ));
            }
            fs::write(staging.path().join(name), text).map_err(&failed)?;
        }
        let names = Vec::from_iter((1..=shards.len()).map(|number| match shards.len() {
            1 => WEIGHTS_FILE.into(),
            count => format!("model-{number:05}-of-{count:05}.safetensors"),
        }));
        if shards.len() > 1 {
            let entries = shards.iter().zip(&names).flat_map(|(shard, file)| {
                shard.tensor_names().map(move |name| (name.into(), json!(file)))
            });
            let weight_map = Map::from_iter(entries);
            let index = json!({"metadata": {"total_size": total_bytes}, "weight_map": weight_map});
            fs::write(staging.path().join(SHARD_INDEX_FILE), format!("{index:#}\n"))
                .map_err(&failed)?;
        }
        let mut manifest = staging.manifest().map_err(&failed)?;
        target.expect_room_for(manifest.files.keys().chain(&names))?;

        // No shard has a name until all are written, so that a kill leaves none behind.
        let written = shards.iter().map(|shard| shard.write(&rows, folder));
        for (name, (file, checksum)) in names.into_iter().zip(written.collect::<Result<Vec<_>>>()?)
        {
            file.commit(&staging.path().join(&name)).map_err(&failed)?;
            manifest.files.insert(name, checksum);
        }
        staging.commit(&manifest).map_err(failed)
    }
}

/// A trained change is often smaller than the gap between two 16-bit numbers.
fn lossless_type(rows: &MergedRows<'_>) -> DType {
    let mut types = rows.parameters.iter().map(|(_, own)| {
        own.file_tensor().filter(|_| !own.is_nf4()).map_or(DType::F32, |file| file.dtype())
    });
    let first = types.next().filter(|&first| types.all(|other| other == first));
    first.filter(|_| !rows.has_adapters()).unwrap_or(DType::F32)
}
