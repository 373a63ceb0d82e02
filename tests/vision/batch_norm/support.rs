use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

pub const RECIPES: [BatchStatistics; 3] =
    [BatchStatistics::WholeBatch, BatchStatistics::Groups(4), BatchStatistics::Frozen];

/// The CPU, and with the `cuda` feature the first GPU.
pub fn devices() -> Vec<Device> {
    let card = cfg!(feature = "cuda").then(|| Device::cuda(0).unwrap());
    [Device::cpu()].into_iter().chain(card).collect()
}

pub fn numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.0..2.0)).collect()
}

/// Examples `[3, 5]` in three classes.
pub fn examples(count: usize) -> Result<Dataset> {
    let labels = Field::id_rows(Vec::from_iter((0..count as u32).map(|at| at * at % 3)));
    Ok(Dataset::from_arrays([Field::float_rows(numbers(count * 15, 1), &[3, 5])?], [labels])?)
}

/// Batch norm from its definition, for whole batches in one pass.
#[derive(Module)]
pub struct PlainNorm {
    weight: Parameter,
    bias: Parameter,
    running_mean: Parameter,
    running_var: Parameter,
    num_batches_tracked: Parameter,
    #[module(skip)]
    statistics: BatchStatistics,
}

impl PlainNorm {
    pub fn new(channels: usize, statistics: BatchStatistics) -> Self {
        let all = |value| Parameter::new([channels], Initializer::Constant(value));
        let count = Parameter::new([0; 0], Initializer::ZEROS);
        let running = [all(0.0), all(1.0), count];
        running.iter().for_each(|own| own.set_frozen(true));
        let [running_mean, running_var, num_batches_tracked] = running;
        Self {
            weight: all(1.0),
            bias: all(0.0),
            running_mean,
            running_var,
            num_batches_tracked,
            statistics,
        }
    }

    /// For channels in the last dimension.
    fn normalize(&self, input: &Tensor, mean: &Tensor, variance: &Tensor) -> Result<Tensor> {
        let standard = input.sub(mean)?.div(&variance.affine(1.0, 1e-5)?.sqrt()?)?;
        standard.mul(&self.weight.tensor())?.add(&self.bias.tensor())
    }

    fn train(&self, input: &Tensor, group: usize) -> Result<Tensor> {
        let (count, channels) = (input.shape()[0], input.shape()[2]);
        let examples = input.rows().cloned().unwrap_or(Rows::examples(count));
        let running = [&self.running_mean, &self.running_var];
        let mut next = running.map(|own| own.tensor().scale(0.9).unwrap());
        let mut outputs = Vec::new();
        for first in (0..examples.example_count()).step_by(group) {
            let rows = examples.rows_of(first).start..examples.rows_of(first + group).start;
            let own = input.slice(0, rows.clone())?;
            let values = own.reshape([own.element_count() / channels, channels])?;
            outputs.push(self.normalize(&own, &values.mean(0)?, &values.var(0, 0)?)?);
            let share = 0.1 * rows.len() as f32 / count as f32;
            for (next, seen) in next.iter_mut().zip([values.mean(0)?, values.var(0, 1)?]) {
                *next = next.add(&seen.scale(share)?)?;
            }
        }
        running.iter().zip(&next).try_for_each(|(own, next)| own.set_at_next_step(next))?;
        let batches = &self.num_batches_tracked;
        batches.set_at_next_step(&batches.tensor().affine(1.0, 1.0)?)?;
        Tensor::concatenate(&Vec::from_iter(&outputs), 0)
    }
}

impl Layer for PlainNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (count, channels) = (input.shape()[0], input.shape()[1]);
        let plane = input.element_count() / count / channels;
        let last = input.reshape([count, channels, plane])?.transpose(1, 2)?;
        let output = match (self.statistics, Pass::is_training()) {
            (BatchStatistics::WholeBatch, true) => self.train(&last, count)?,
            (BatchStatistics::Groups(size), true) => self.train(&last, size)?,
            _ => self.normalize(&last, &self.running_mean.tensor(), &self.running_var.tensor())?,
        };
        output.transpose(1, 2)?.reshape(input.shape())?.with_rows_of(input)
    }
}

/// How a test wraps each of a network's two blocks.
pub type Wrap = fn(Block<Sequential>) -> Block<Sequential>;

/// Two blocks with a norm in each: of `[examples, 3, width]`, and of `[examples, 8]`.
pub fn network_of<N: Layer>(width: usize, norm: impl Fn(usize) -> N, wrap: Wrap) -> Sequential {
    let first = Sequential::new().add(Dense::new(5, width)).add(norm(3));
    let second = Sequential::new().add(Dense::new(3 * width, 8)).add(norm(8));
    Sequential::new()
        .add(wrap(Block::new(first.add(Lambda::new(|x| x.tanh()?.flatten())))))
        .add(Dropout::new(0.1))
        .add(wrap(Block::new(second.add(Lambda::new(Tensor::tanh)))))
        .add(Dense::new(8, 3))
}

pub fn network(statistics: BatchStatistics, wrap: Wrap) -> Sequential {
    network_of(6, |channels| BatchNorm::new(channels).statistics(statistics), wrap)
}

pub fn plain_network(statistics: BatchStatistics) -> Sequential {
    network_of(6, |channels| PlainNorm::new(channels, statistics), |block| block)
}

/// Adam would magnify the rounding of the gradients that a norm cancels.
pub fn trainer<M: Model>(model: &M, batch_size: usize) -> Trainer<'_, M> {
    Trainer::new(model, Sgd::new(0.05)).batch_size(batch_size).progress(false)
}

/// Each parameter's values, running statistics included.
pub type State = Vec<(String, Vec<f32>)>;

pub fn state(model: &impl Module) -> State {
    let read = |(name, own): (String, Parameter)| (name, own.tensor().to_vec().unwrap());
    model.named_parameters().into_iter().map(read).collect()
}

/// The state after `epochs` of plain ops on whole batches.
pub fn plainly_trained(
    statistics: BatchStatistics,
    data: &Dataset,
    batch_size: usize,
    epochs: usize,
) -> Result<State> {
    let model = plain_network(statistics);
    trainer(&model, batch_size).fit(data, epochs).map(|_| state(&model))
}

/// `tolerance` is a share of the largest expected value, or of 0.1 if that is more.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, case: &dyn Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    let allowed = tolerance * expected.iter().fold(0.1, |most, value| value.abs().max(most));
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= allowed, "{case:?}, at {at}: {found} for {expected}");
    }
}

#[track_caller]
pub fn assert_state(model: &impl Module, expected: &State, case: &dyn Debug) {
    let found = state(model);
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        assert_close(found, expected, 1e-4, &(case, name));
    }
}

/// The first norm's count of steps.
pub fn batches_tracked(model: &impl Module) -> f32 {
    state(model).iter().find(|(name, _)| name.ends_with("num_batches_tracked")).unwrap().1[0]
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let Err(error) = outcome else { panic!("expected an error with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
}
