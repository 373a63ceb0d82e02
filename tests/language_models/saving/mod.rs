//! What a fine-tuned decoder is stored as: checkpoints, adapters, merged folders and GGUF files.

mod adapters;
mod checkpoints;
mod gguf;
mod llama_cpp;
mod merged;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tealight::Adapters;
use tealight::models::{Decoder, PretrainedDecoder};
use tealight::prelude::*;
use tempfile::TempDir;

use crate::library_support::random;

const FAMILIES: [&str; 5] = ["llama", "mistral", "qwen2", "qwen3", "gemma3"];
/// As in scripts/adapter_reference.py.
const IDS: [u32; 9] = [5, 300, 17, 42, 42, 199, 7, 88, 260];

fn fixture(name: &str) -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures").join(name)
}

fn decoder(family: &str) -> PathBuf {
    fixture("decoders").join(family)
}

fn copy_of(folder: &Path) -> Result<TempDir> {
    let copy = tempfile::tempdir()?;
    for (name, content) in contents(folder)? {
        fs::write(copy.path().join(name), content)?;
    }
    Ok(copy)
}

/// The files directly in a folder.
fn contents(folder: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let files = folder.read_dir()?.flatten().filter(|entry| entry.path().is_file());
    files.map(|file| Ok((file.file_name().display().to_string(), fs::read(file.path())?))).collect()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(path);
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn frozen(folder: &Path) -> Result<(PretrainedDecoder, Decoder)> {
    let pretrained = PretrainedDecoder::open(folder)?;
    let model = pretrained.model()?;
    model.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
    Ok((pretrained, model))
}

fn quantize(model: &Decoder) -> Result<()> {
    model.block_weights().iter().try_for_each(Parameter::quantize_to_nf4)
}

/// A model whose adapters have random values of about `size`, as if they were trained.
fn tuned(folder: &Path, size: f32) -> Result<(PretrainedDecoder, Decoder)> {
    let pretrained = PretrainedDecoder::open(folder)?;
    let model = pretrained.model()?;
    model.lora(2).apply(&model)?;
    randomise_trained(&model, size)?;
    Ok((pretrained, model))
}

fn randomise_trained(model: &Decoder, size: f32) -> Result<()> {
    let trained = model.parameters().into_iter().filter(|parameter| !parameter.is_frozen());
    trained.zip(0..).try_for_each(|(own, seed)| own.set(&random(own.shape(), seed).scale(size)?))
}

fn last_logits(model: &Decoder, ids: &[u32]) -> Result<Vec<f32>> {
    let input = Tensor::ids(ids, [ids.len()])?.with_rows(Rows::sequences([ids.len()])?)?;
    Pass::inference().run(|| model.logits_at(&input, &[ids.len() as u32 - 1])?.to_vec())
}

fn logits(model: &Decoder) -> Result<Vec<f32>> {
    last_logits(model, &IDS)
}

fn save_adapters(model: &Decoder, base: &PretrainedDecoder, folder: &Path) -> Result<()> {
    Adapters::of(model).save(folder, Some(base.name()), Some("CAUSAL_LM"))
}
