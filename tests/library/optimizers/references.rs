//! Custom rules against PyTorch's numbers, and against plain loops in float64.

use std::iter::zip;

use serde::Deserialize;
use tealight::prelude::*;

use super::rules::{Adafactor, Lamb, Lion, Muon};
use crate::support::{assert_close, devices, random, weights};

/// Written by `scripts/optimizer_fixtures.py`.
#[derive(Deserialize)]
struct TorchRun {
    inputs: Vec<Vec<f32>>,
    targets: Vec<Vec<f32>>,
    first: Vec<Vec<f32>>,
    last: Vec<Vec<f32>>,
    average: Vec<Vec<f32>>,
}

#[test]
fn adafactor_beside_adamw_with_clipping_a_schedule_and_an_ema_gives_pytorchs_weights() -> Result<()>
{
    let run: TorchRun =
        serde_json::from_str(include_str!("../../fixtures/pytorch/optimizers.json")).unwrap();
    let inputs = Tensor::new(run.inputs.concat(), [7, 3])?;
    let targets = Tensor::new(run.targets.concat(), [7, 2])?;
    for device in devices() {
        let hidden = Dense::new(3, 5).activation(Activation::Tanh);
        let group = ParameterGroup::of(&hidden);
        let model = Sequential::new().add(hidden).add(Dense::new(5, 2));
        model.prepare(device, 0);
        for (parameter, values) in zip(model.parameters(), &run.first) {
            parameter.set(&Tensor::new(values, parameter.shape())?)?;
        }
        let mut optimizer = Optimizer::new(AdamW::new(0.03), model.parameters())
            .group(group, Algorithm::custom(Adafactor, 0.1).weight_decay(0.2))
            .clip_norm(0.5)
            .schedule_with("decay", |update| 0.9f64.powi(update as i32))
            .ema(0.8);
        for _ in 0..12 {
            optimizer.backward(&model.forward(&inputs)?.sub(&targets)?.powf(2.0)?.sum_all()?, 7)?;
            optimizer.step()?;
        }
        let average = optimizer.with_ema(|| Ok(weights(&model)))?;
        assert_close("the average", &average, &run.average.concat(), 1e-5);
        assert_close("the weights", &weights(&model), &run.last.concat(), 1e-5);
    }
    Ok(())
}

const ROWS: usize = 3;
const COLUMNS: usize = 5;

/// Compares a rule with `direction`, which gets the weights, the gradient and the step.
fn assert_follows(
    rule: impl UpdateRule,
    mut direction: impl FnMut(&[f64], &[f64], i32) -> Vec<f64>,
) -> Result<()> {
    let draw = |seed| random(&[ROWS, COLUMNS], seed as u64);
    let widen =
        |tensor: Tensor| Vec::from_iter(tensor.to_vec().unwrap().into_iter().map(f64::from));
    let mut expected = widen(draw(0));
    for step in 1..6 {
        let direction = direction(&expected, &widen(draw(step)), step);
        zip(&mut expected, direction).for_each(|(weight, change)| *weight -= 0.1 * change);
    }
    let expected = Vec::from_iter(expected.into_iter().map(|weight| weight as f32));

    let algorithm = Algorithm::custom(rule, 0.1);
    for device in devices() {
        let layer = Dense::new(COLUMNS, ROWS);
        layer.prepare(device, 0);
        let weight = layer.parameters().remove(0);
        weight.set(&draw(0))?;
        let mut optimizer = Optimizer::new(algorithm.clone(), layer.parameters());
        for step in 1..6 {
            optimizer.backward(&weight.tensor().mul(&draw(step))?.sum_all()?, 1)?;
            optimizer.step()?;
        }
        assert_close("the weights", &weight.tensor().to_vec()?, &expected, 1e-5);
    }
    Ok(())
}

fn norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

#[test]
fn lion_follows_a_plain_loop() -> Result<()> {
    let mut means = [0.0; ROWS * COLUMNS];
    assert_follows(Lion, |_, gradient, _| {
        let sign = |(mean, gradient): (&mut f64, &f64)| {
            let blend = 0.9 * *mean + 0.1 * gradient;
            *mean = 0.99 * *mean + 0.01 * gradient;
            blend.signum()
        };
        zip(&mut means, gradient).map(sign).collect()
    })
}

#[test]
fn lamb_follows_a_plain_loop() -> Result<()> {
    let mut moments = [(0.0, 0.0); ROWS * COLUMNS];
    assert_follows(Lamb, |weights, gradient, step| {
        let mut direction = Vec::new();
        for ((first, second), (weight, gradient)) in zip(&mut moments, zip(weights, gradient)) {
            *first = 0.9 * *first + 0.1 * gradient;
            *second = 0.99 * *second + 0.01 * gradient * gradient;
            let root = (*second / (1.0 - 0.99f64.powi(step))).sqrt();
            direction.push(*first / (1.0 - 0.9f64.powi(step)) / (root + 1e-6) + 0.01 * weight);
        }
        let trust = norm(weights) / norm(&direction);
        direction.iter().map(|change| change * trust).collect()
    })
}

#[test]
fn muon_follows_a_plain_loop() -> Result<()> {
    // `x·xᵀ·y`, for two matrices of the weights' shape.
    let gram_times = |x: &[f64], y: &[f64]| {
        let dot = |a: usize, b: usize| {
            (0..COLUMNS).map(|k| x[a * COLUMNS + k] * x[b * COLUMNS + k]).sum::<f64>()
        };
        let element = |at: usize| {
            (0..ROWS)
                .map(|row| dot(at / COLUMNS, row) * y[row * COLUMNS + at % COLUMNS])
                .sum::<f64>()
        };
        Vec::from_iter((0..x.len()).map(element))
    };
    let mut sums = [0.0; ROWS * COLUMNS];
    assert_follows(Muon, |_, gradient, _| {
        zip(&mut sums, gradient).for_each(|(sum, gradient)| *sum = 0.95 * *sum + gradient);
        let mut x = Vec::from_iter(sums.iter().map(|sum| sum / (norm(&sums) + 1e-7)));
        for _ in 0..5 {
            let once = gram_times(&x, &x);
            let twice = gram_times(&x, &once);
            x = (0..x.len())
                .map(|at| 3.4445 * x[at] - 4.775 * once[at] + 2.0315 * twice[at])
                .collect();
        }
        x
    })
}
