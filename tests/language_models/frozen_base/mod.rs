//! Frozen weights that stay in their file and in its type, and NF4.

mod budgets;
mod files;
mod nf4;
mod ops;
mod states;

use std::path::Path;

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::library_support::random;

/// The memory that weights take on `device`. Only a test that runs alone can rely on it.
fn weight_bytes(device: Device) -> usize {
    let weights = device.memory().holders.into_iter().filter(|own| own.kind == MemoryKind::Weights);
    weights.map(|holder| holder.bytes).sum()
}

/// The output of a frozen layer for a few rows, and the gradient of those rows.
fn output_and_gradient(
    layer: &impl Layer,
    inputs: usize,
    (device, precision): (Device, Precision),
) -> Result<[Vec<f32>; 2]> {
    layer.prepare(device, 0);
    let input = random(&[3, inputs], 1).tracked()?;
    let pass = Pass::training(0, 0).device(device).precision(precision);
    let output = pass.run(|| layer.forward(&input)?.to_dtype(DType::F32))?;
    output.mul(&random(output.shape(), 2))?.sum_all()?.backward()?;
    Ok([output.to_vec()?, input.gradient().unwrap().to_vec()?])
}

const WORDS: usize = 600;

/// A table, twice `depth` matrices and a tied head, with LoRA. `load` gives it its weights.
fn adapted(
    [width, inner, depth]: [usize; 3],
    load: impl FnOnce(&Sequential) -> Result<()>,
) -> Result<Sequential> {
    let embedding = Embedding::new(WORDS, width);
    let head = SoftmaxHead::tied_to(&embedding);
    let block = || {
        let up = Dense::new(width, inner).activation(Activation::Tanh);
        Sequential::new().add(up).add(Dense::new(inner, width).without_bias())
    };
    let blocks = (0..depth).fold(Sequential::new().add(embedding), |all, _| all.add(block()));
    let model = blocks.add(head);
    load(&model)?;
    Lora::new(2).apply(&model)?;
    Ok(model)
}

/// The same, from a file of bf16 that is written first.
fn adapted_from_file(sizes: [usize; 3], path: &Path) -> Result<Sequential> {
    adapted(sizes, |model| files::write_and_load(model, DType::BF16, path))
}

/// Eight lines of different lengths.
fn lines() -> Result<Dataset> {
    let line = |line: usize| {
        let ids = Vec::from_iter((0..4 + line).map(|at| ((line * 131 + at * 57) % WORDS) as u32));
        Example::new(Field::id_sequence(&ids[1..]), Field::id_sequence(&ids[..ids.len() - 1]))
    };
    Ok(Dataset::from_examples((0..8).map(line))?)
}

/// Plain descent, so that the weights show the gradients.
fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Sgd::new(0.1)).batch_size(4).precision(Precision::F32).progress(false)
}

fn trained_weights(model: &impl Module) -> Result<Vec<f32>> {
    let trained = model.parameters().into_iter().filter(|parameter| !parameter.is_frozen());
    Ok(trained.map(|parameter| parameter.tensor().to_vec()).collect::<Result<Vec<_>>>()?.concat())
}
