//! ResNet and ViT, on the tiny models that `scripts/image_model_reference.py` writes.

mod folders;
mod published;
mod reference;
mod training;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tealight::candle_core;
use tealight::models::ImageClassifier;
use tealight::prelude::*;

const RESNETS: [&str; 4] = ["timm-basic", "timm-resnext", "resnet-basic", "resnet-bottleneck"];
const CLASSES: [&str; 3] = ["ant", "bee", "cat"];

/// Those that have a head, and results from Python.
fn classifiers() -> impl Iterator<Item = &'static str> {
    RESNETS.into_iter().chain(["vit"])
}

fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures/image_models").join(name)
}

fn open(name: &str) -> Result<ImageClassifier> {
    ImageClassifier::open(fixture(name))
}

/// Images of a size that the fixture `name` takes, as the script makes them.
fn pattern(name: &str, examples: usize) -> Result<Tensor> {
    let [height, width] = if name.starts_with("vit") { [32, 30] } else { [45, 38] };
    let pixel = |at: usize| ((at * at % 1009 * 31 + at * 7) % 251) as f32 / 125.0 - 1.0;
    let pixels = Vec::from_iter((0..examples * 3 * height * width).map(pixel));
    Tensor::new(pixels, [examples, 3, height, width])
}

/// Image N has class N modulo 3.
fn labelled(images: &Tensor) -> Result<Dataset> {
    let labels = Vec::from_iter((0..images.shape()[0] as u32).map(|example| example % 3));
    let images = Field::float_rows(images.to_vec()?, &images.shape()[1..])?;
    Ok(Dataset::from_arrays([images], [Field::id_rows(labels)])?)
}

fn infer(model: &impl Layer, images: &Tensor) -> Result<Vec<f32>> {
    Pass::inference().run(|| model.forward(images))?.to_vec()
}

type Tensors = BTreeMap<String, candle_core::Tensor>;

fn tensors(path: &Path) -> Tensors {
    candle_core::safetensors::load(path, &candle_core::Device::Cpu).unwrap().into_iter().collect()
}

fn floats(tensor: &candle_core::Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The largest difference, as a share of the largest expected value or of `floor`.
fn difference(found: &[f32], expected: &[f32], floor: f32) -> f32 {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().all(|value| value.is_finite()), "{found:?}");
    let largest = expected.iter().fold(floor, |largest, value| value.abs().max(largest));
    let differences = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    differences.fold(0.0, f32::max) / largest
}

#[track_caller]
fn assert_close(what: &str, found: &[f32], expected: &[f32]) {
    assert!(difference(found, expected, 1e-6) <= 1e-4, "{what}: {found:?} is not {expected:?}");
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
}
