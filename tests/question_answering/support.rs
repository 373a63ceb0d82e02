use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tealight::data::{Batching, SlidingWindows, Squad};
use tealight::models::{Bert, BertForQuestionAnswering, Hub, Pretrained};
use tealight::prelude::*;
use tempfile::TempDir;

pub use crate::distance::{distance, largest};

pub const FAMILIES: [&str; 2] = ["distilbert", "bert"];
pub const MODEL_FILES: [&str; 3] = ["config.json", "model.safetensors", "vocab.txt"];

/// From the working folder, so that a packed test finds its files on another machine.
pub fn in_repository(path: &str) -> PathBuf {
    std::env::current_dir().unwrap().join(path)
}

/// The folder of a tiny model that `scripts/transformers_reference.py` made, or a file in it.
pub fn fixture(name: &str) -> PathBuf {
    in_repository("tests/fixtures/transformers").join(name)
}

/// Opens a folder, with no way to the network.
pub fn open(folder: impl AsRef<Path>) -> Result<Pretrained> {
    Pretrained::open_with(&Hub::new(fixture("no cache")).offline(true), folder)
}

/// A copy of a tiny model, to damage.
pub fn copy_of(family: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in MODEL_FILES {
        fs::copy(fixture(family).join(file), folder.path().join(file)).unwrap();
    }
    folder
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn answerer(pretrained: &Pretrained) -> Result<BertForQuestionAnswering> {
    let model = BertForQuestionAnswering::new(Bert::new(pretrained.config()));
    model.prepare(Device::cpu(), 0);
    pretrained.load(&model).map(|_| model)
}

pub fn built_in_questions() -> PathBuf {
    in_repository("examples/data/questions.json")
}

/// The windows that the script cuts too.
pub fn windows(pretrained: &Pretrained) -> Result<SlidingWindows> {
    let length = pretrained.config().max_length().min(384);
    pretrained.windows(length, length / 3)
}

pub fn examples(pretrained: &Pretrained) -> Result<Dataset> {
    Ok(Squad::open(built_in_questions())?.examples(&windows(pretrained)?)?)
}

pub fn first_batch(data: &Dataset) -> Result<Batch> {
    Ok(data.batches(&Batching::examples(4).shuffle(false), 0, 0)?.next().unwrap()?)
}

pub fn logits(model: &impl Model, batch: &Batch) -> Result<Vec<f32>> {
    Pass::inference().run(|| model.run(&batch.input_tensors()?)?.to_vec())
}

pub fn span_trainer<M: Model>(model: &M, learning_rate: f64) -> Trainer<'_, M> {
    Trainer::with_task(model, AdamW::new(learning_rate), SpanExtraction::new()).progress(false)
}

/// `tolerance` is a share of the largest expected value.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let (distance, allowed) = (distance(found, expected), tolerance * largest(expected));
    assert!(distance <= allowed, "they differ by {distance}, and {allowed} is allowed");
}

/// Expects an error whose message has all of these parts.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
}
