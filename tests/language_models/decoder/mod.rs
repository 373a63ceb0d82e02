//! The one decoder, on the tiny models of `scripts/language_model_reference.py`.

#[cfg(target_os = "linux")]
mod budget;
mod folders;
mod generation;
mod options;
#[cfg(feature = "hub")]
mod published;
mod reference;
mod shared_prefixes;
mod training;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tealight::candle_core as candle;
use tealight::models::{Decoder, Hub, PretrainedDecoder};
use tealight::prelude::*;
use tempfile::TempDir;

const FAMILIES: [&str; 6] = ["llama", "mistral", "qwen2", "qwen3", "gemma3", "llama-biased"];

fn fixture(name: &str) -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures/decoders").join(name)
}

/// Opens a folder, with no way to the network.
fn open(folder: impl AsRef<Path>) -> Result<PretrainedDecoder> {
    PretrainedDecoder::open_with(&Hub::new(fixture("no cache")).offline(true), folder)
}

fn model_on(device: Device, family: &str) -> Result<Decoder> {
    let model = open(fixture(family))?.model()?.frozen();
    model.prepare(device, 0);
    Ok(model)
}

/// A copy of a tiny model with changes to its configuration. The value "absent" removes a key.
fn changed(family: &str, changes: &Value) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for file in fs::read_dir(fixture(family))? {
        let file = file?;
        fs::copy(file.path(), folder.path().join(file.file_name()))?;
    }
    change_config(folder.path(), changes).map(|()| folder)
}

fn change_config(folder: &Path, changes: &Value) -> Result<()> {
    let path = folder.join("config.json");
    let mut config: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(&path)?).unwrap();
    config.extend(changes.as_object().unwrap().clone());
    config.retain(|_, value| value != "absent");
    Ok(fs::write(path, Value::from(config).to_string())?)
}

fn pack(sequences: &[Vec<u32>]) -> Result<Tensor> {
    let rows = Rows::sequences(sequences.iter().map(Vec::len))?;
    Tensor::ids(sequences.concat(), [rows.row_count()])?.with_rows(rows)
}

/// What `transformers` and PEFT have computed.
struct Results(HashMap<String, candle::Tensor>);

impl Results {
    fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(candle::safetensors::load(path, &candle::Device::Cpu)?))
    }

    fn of(family: &str) -> Result<Self> {
        Self::load(fixture(&format!("results/{family}.safetensors")))
    }

    fn floats(&self, name: &str) -> Vec<f32> {
        self.0[name].flatten_all().unwrap().to_vec1().unwrap()
    }

    fn ids(&self, name: &str) -> Vec<u32> {
        self.floats(name).into_iter().map(|id| id as u32).collect()
    }

    fn prompts(&self) -> Vec<Vec<u32>> {
        let mut ids = self.ids("ids").into_iter();
        let take = |length| ids.by_ref().take(length as usize).collect();
        self.ids("lengths").into_iter().map(take).collect()
    }
}

/// The logits after the first of the prompts.
fn next_logits(model: &Decoder) -> Result<Vec<f32>> {
    let prompt = &Results::of("llama")?.prompts()[..1];
    let last = prompt[0].len() as u32 - 1;
    Pass::inference().run(|| model.logits_at(&pack(prompt)?, &[last])?.to_vec())
}
