use std::iter::zip;
use std::sync::{Mutex, PoisonError};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

/// Runs `body` on each device, and alone: the ledger is the whole process's.
pub fn on_every_device(mut body: impl FnMut(Device) -> Result<()>) -> Result<()> {
    static LEDGER: Mutex<()> = Mutex::new(());
    let _alone = LEDGER.lock().unwrap_or_else(PoisonError::into_inner);
    let card = cfg!(feature = "cuda").then(|| Device::cuda(0)).transpose()?;
    [Device::cpu()].into_iter().chain(card).try_for_each(|device| {
        println!("on {device}");
        body(device)
    })
}

/// Numbers between −1 and 1.
pub fn random(seed: u64, shape: &[usize], device: Device) -> Result<Tensor> {
    let mut random = StdRng::seed_from_u64(seed);
    let values = (0..shape.iter().product()).map(|_: usize| random.random_range(-1.0..1.0));
    Tensor::new(Vec::from_iter(values), shape)?.to_device(device)
}

/// Packed sequences of [`random`] tokens.
pub fn sequences(seed: u64, lengths: &[usize], width: usize, device: Device) -> Result<Tensor> {
    random(seed, &[lengths.iter().sum(), width], device)?
        .with_rows(Rows::sequences(lengths.iter().copied())?)
}

/// The module on `device`, with no bias left at zero and no norm's weight at one.
pub fn prepared<M: Module>(module: M, device: Device) -> Result<M> {
    module.prepare(device, 1);
    for (seed, parameter) in zip(100.., module.parameters()) {
        if let [width] = *parameter.shape() {
            let noise = random(seed, &[width], device)?.scale(0.3)?;
            parameter.set(&parameter.tensor().detach()?.add(&noise)?)?;
        }
    }
    Ok(module)
}

/// All of a module's gradients in a row. They are cleared.
pub fn take_gradients(module: &impl Module) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    for parameter in module.parameters() {
        all.extend(parameter.gradient()?.expect("each parameter is used").to_vec()?);
        parameter.clear_gradient();
    }
    Ok(all)
}

/// Allows an error of `share` of the largest expected value, and no NaN.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], share: f32) {
    assert_eq!(found.len(), expected.len());
    let allowed = share * expected.iter().fold(0.0, |most, value| value.abs().max(most));
    for (at, (found, expected)) in zip(found, expected).enumerate() {
        assert!((found - expected).abs() <= allowed, "element {at} is {found}, not {expected}");
    }
}

pub fn every_dropout(block: EncoderBlock) -> EncoderBlock {
    block.dropout(0.2).attention_dropout(0.3)
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let message = outcome.err().expect("should be refused").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
