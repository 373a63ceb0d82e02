//! A variational autoencoder whose KL weight rises with the step.

use tealight::prelude::*;

pub fn data(count: u32) -> Result<Dataset> {
    let wave = |i| (i..i + 16).map(|j: u32| (j as f32).sin()).collect::<Vec<_>>();
    Ok(Dataset::from_examples((0..count).map(|i| Example::unlabelled(Field::floats(wave(i)))))?)
}

#[derive(Module)]
pub struct Vae {
    encoder: Dense,
    mean: Dense,
    log_variance: Dense,
    decoder: Sequential,
}

pub fn model() -> Vae {
    let hidden = |inputs| Dense::new(inputs, 32).activation(Activation::Relu);
    let decoder = Sequential::new().add(hidden(4)).add(Dense::new(32, 16));
    Vae { encoder: hidden(16), mean: Dense::new(32, 4), log_variance: Dense::new(32, 4), decoder }
}

struct Elbo;

impl Task<Vae> for Elbo {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Vae, batch: &Batch) -> Result<Score> {
        let x = batch.input(0)?;
        let hidden = model.encoder.forward(&x)?;
        let mean = model.mean.forward(&hidden)?;
        let log_variance = model.log_variance.forward(&hidden)?;
        let z = (&mean + (0.5 * &log_variance)?.exp()? * mean.normal_noise_like()?)?;
        let error = (model.decoder.forward(&z)? - x)?.square()?.sum_all()?;
        let kl =
            (-0.5 * (1.0 + &log_variance - mean.square()? - log_variance.exp()?)?.sum_all()?)?;
        let weight = 0.5 * (Pass::current_step() as f32 / 20.0).min(1.0);
        Ok(Score::new((error + weight * kl)?))
    }
}

pub fn trainer(model: &Vae) -> Trainer<'_, Vae> {
    Trainer::with_task(model, Adam::new(1e-2), Elbo)
}

pub fn train() -> Result<History> {
    trainer(&model()).fit(&data(256)?, 10)
}
