//! A denoising diffusion model of points on a circle.

use tealight::prelude::*;

const TIMES: usize = 100;

pub fn data(count: u32) -> Result<Dataset> {
    let point = |angle: f32| Example::unlabelled(Field::floats([angle.cos(), angle.sin()]));
    Ok(Dataset::from_examples((0..count).map(|i| point(i as f32)))?)
}

pub fn model() -> Sequential {
    Sequential::new()
        .add(Dense::new(18, 32).activation(Activation::Silu))
        .add(Dense::new(32, 32).activation(Activation::Silu))
        .add(Dense::new(32, 2))
}

fn denoise(net: &Sequential, x: &Tensor, t: &Tensor) -> Result<Tensor> {
    let frequencies: Vec<f32> = (0..8).map(|i| 1000f32.powf(-i as f32 / 8.0)).collect();
    let angles = (t.float()?.unsqueeze(1)? * Tensor::new(frequencies, [8])?)?;
    net.forward(&Tensor::concatenate(&[x, &angles.sin()?, &angles.cos()?], 1)?)
}

struct Denoising;

impl Task<Sequential> for Denoising {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(2 * batch.len())
    }

    fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
        let x = batch.input(0)?;
        let alphas: Vec<f32> = (0..TIMES).map(|t| 1.0 - 1e-3 * (t + 1) as f32).collect();
        let alpha_bars = Tensor::new(alphas, [TIMES, 1])?.log()?.cumsum(0)?.exp()?;
        let t = Tensor::random_ids(&Rows::examples(batch.len()), [], 0..TIMES)?;
        let noise = x.normal_noise_like()?;
        let kept = alpha_bars.index_select(0, &t)?;
        let noisy = ((kept.sqrt()? * x)? + (1.0 - kept)?.sqrt()? * &noise)?;
        Ok(Score::new((denoise(model, &noisy, &t)? - noise)?.square()?.sum_all()?))
    }
}

pub fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::with_task(model, Adam::new(1e-2), Denoising).ema(0.9)
}

pub fn train() -> Result<History> {
    trainer(&model()).fit(&data(256)?, 10)
}
