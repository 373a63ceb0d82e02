//! Times the parts of a whole training step on the CPU: `cargo bench --bench step`.
//!
//! The shapes are those of the examples' `--synthetic`. `benches/compare` also times the peers.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::Bytes;
use tealight::models::Seq2Seq;
use tealight::prelude::*;
use tealight::train::Algorithm;

const BATCH_SIZE: usize = 64;
const STEPS: u64 = 15;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!(
        "{}, {} threads; median milliseconds",
        tealight::instruction_set(),
        tealight::threads()
    );
    println!("{:24}{:>10}{:>10}{:>10}{:>12}", "", "forward", "backward", "update", "ledger");
    for words in [20_000, 200_000] {
        let model = Sequential::new()
            .add(CpuEmbedding::new(words, 256))
            .add(Lstm::new(256, 256))
            .add(Dropout::new(0.2))
            .add(Lstm::new(256, 512).last())
            .add(Dropout::new(0.2))
            .add(SoftmaxHead::new(512, words));
        time(&format!("text_lstm, {words}"), model, Adam::new(1e-3), words, &[20, 1])?;
    }
    time("seq2seq_lstm", Seq2Seq::new(100, 100, 256, None), RmsProp::new(1e-3), 100, &[60, 70, 70])
}

/// `lengths` has one entry for each input, and a last one for the labels.
fn time(
    name: &str,
    model: impl Model,
    algorithm: impl Into<Algorithm>,
    vocabulary: usize,
    lengths: &[usize],
) -> Result<()> {
    model.prepare(Device::cpu(), 0);
    Device::cpu().reset_peak();
    let mut optimizer = Optimizer::new(algorithm, model.parameters());
    let mut random = StdRng::seed_from_u64(0);
    let mut ids = |&length: &usize| {
        let ids = (0..BATCH_SIZE * length).map(|_| random.random_range(0..vocabulary as u32));
        Tensor::ids(Vec::from_iter(ids), [BATCH_SIZE * length])?
            .with_rows(Rows::sequences([length; BATCH_SIZE])?)
    };

    let [mut forward, mut backward, mut update] = [const { Vec::new() }; 3];
    for step in 0..STEPS {
        let mut inputs: Vec<Tensor> = lengths.iter().map(&mut ids).collect::<Result<_>>()?;
        let labels = inputs.remove(lengths.len() - 1);
        let pass = Pass::training(0, step);
        let loss = timed(&mut forward, || pass.run(|| model.run(&inputs)?.cross_entropy(&labels)))?;
        timed(&mut backward, || optimizer.backward(&loss, labels.element_count()))?;
        timed(&mut update, || optimizer.step())?;
    }
    let [forward, backward, update] = [forward, backward, update].map(median_milliseconds);
    let peak = Bytes(Device::cpu().memory().peak_bytes);
    println!("{name:24}{forward:10.1}{backward:10.1}{update:10.1}{peak:>12}");
    Ok(())
}

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = work();
    times.push(start.elapsed());
    outcome
}

fn median_milliseconds(mut times: Vec<Duration>) -> f64 {
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64() * 1e3
}
