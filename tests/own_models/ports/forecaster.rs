//! Forecasts three quantiles of the next value of series that differ in level and scale.

use tealight::prelude::*;

pub fn data(count: u32) -> Result<Dataset> {
    Ok(Dataset::from_examples((0..count).map(|i| {
        let value = |t| (i % 7) as f32 + (1 + i % 3) as f32 * ((i + t) as f32).sin();
        let series: Vec<f32> = (0..9).map(value).collect();
        Example::new(Field::floats(&series[..8]), Field::floats(&series[8..]))
    }))?)
}

#[derive(Module)]
pub struct Forecaster {
    body: Gru,
    head: Dense,
}

pub fn model() -> Forecaster {
    Forecaster { body: Gru::new(1, 16).last(), head: Dense::new(16, 3) }
}

impl Layer for Forecaster {
    fn forward(&self, past: &Tensor) -> Result<Tensor> {
        let (mean, std) = (past.mean_keepdim(1)?, (past.std_keepdim(1, 1)? + 1e-5)?);
        let state = self.body.forward(&((past - &mean) / &std)?.unsqueeze(2)?)?;
        self.head.forward(&state)? * std + mean
    }
}

struct Pinball;

impl Task<Forecaster> for Pinball {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(3 * batch.len())
    }

    fn score(&self, model: &Forecaster, batch: &Batch) -> Result<Score> {
        let quantiles = Tensor::new([0.1, 0.5, 0.9], [3])?;
        let errors = (batch.target(0)? - model.forward(&batch.input(0)?)?)?;
        let losses = (&quantiles * &errors)?.maximum(&((quantiles - 1.0) * errors)?)?;
        Ok(Score::new(losses.sum_all()?))
    }
}

pub fn trainer(model: &Forecaster) -> Trainer<'_, Forecaster> {
    Trainer::with_task(model, AdamW::new(1e-2).weight_decay(0.01), Pinball)
        .group(ParameterGroup::of(&model.head), AdamW::new(3e-2).weight_decay(0.01))
        .schedule_with("decay", |step| ((step + 1) as f64 / 5.0).min(0.98f64.powi(step as i32)))
        .clip_norm(1.0)
}

pub fn train() -> Result<History> {
    trainer(&model()).fit(&data(256)?, 10)
}
