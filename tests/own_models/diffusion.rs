//! A loss that draws a time and noise for each example.

use tealight::prelude::*;

use crate::support::{FEATURES, Loss, assert_close, rows_of_features};

const TIMES: usize = 50;

fn denoising(model: &Sequential, batch: &Batch) -> Result<Tensor> {
    let clean = batch.input(0)?;
    let times = Tensor::random_ids(&Rows::examples(batch.len()), [], 0..TIMES)?;
    let signal = Tensor::linspace(0.99, 0.01, TIMES, clean.device())?.select_rows(&times)?;
    let (signal, noise) = (signal.unsqueeze(1)?, clean.normal_noise_like()?);
    let noisy = ((&clean * signal.sqrt()?)? + &noise * (1.0 - &signal)?.sqrt()?)?;
    let angles = (times.float()?.unsqueeze(1)? * Tensor::linspace(0.1, 1.0, 2, clean.device())?)?;
    // Printing must not change what the tracer or the planner finds.
    assert!(noisy.to_string().starts_with("tensor("));
    let input = Tensor::concatenate(&[&noisy, &angles.sin()?], 1)?;
    loss::huber(&model.forward(&input)?, &noise, 1.0)
}

fn model() -> Sequential {
    let hidden = Dense::new(FEATURES + 2, 8).activation(Activation::GeluTanh);
    Sequential::new().add(hidden.recomputed()).add(Dense::new(8, FEATURES))
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::with_task(model, Sgd::new(0.1), Loss(denoising)).batch_size(7).progress(false)
}

#[test]
fn random_times_are_the_same_in_every_split_and_after_resuming() -> Result<()> {
    let data = rows_of_features(14)?;
    let whole = trainer(&model()).fit_steps(&data, 4)?;

    let split = trainer(&model()).micro_batch(3).fit_steps(&data, 4)?;
    assert_close(split.losses(), whole.losses());
    let shared = trainer(&model()).devices(vec![Device::cpu(); 2]).fit_steps(&data, 4)?;
    assert_close(shared.losses(), whole.losses());

    let folder = tempfile::tempdir()?;
    let saving = || Checkpoints::new(folder.path()).every(1).resume(true).handle_signals(false);
    trainer(&model()).checkpoints(saving()).fit_steps(&data, 1)?;
    let resumed = trainer(&model()).checkpoints(saving()).fit_steps(&data, 4)?;
    assert_eq!(resumed.losses(), whole.losses());
    Ok(())
}
