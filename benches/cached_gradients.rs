//! A contrastive loss in a tenth of its memory, beside whole batches: `cargo bench --bench cached_gradients`.
//!
//! Memory is the ledger's peak above what a batch of two examples takes: weights, gradients and buckets.

use std::time::Instant;

use tealight::Bytes;
use tealight::prelude::*;

const WORDS: u32 = 100;

#[derive(Module)]
struct Towers {
    left: Sequential,
    right: Sequential,
}

struct Matching;

impl Task<Towers> for Matching {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Towers, batch: &Batch) -> Result<Score> {
        let left = model.left.forward(&batch.input(0)?)?;
        let right = model.right.forward(&batch.input(1)?)?;
        loss::in_batch_contrastive(&left, &right, 0.1).map(Score::new)
    }
}

#[derive(Clone, Copy)]
struct Case {
    examples: u32,
    tokens: u32,
    width: usize,
}

struct Measured {
    losses: Vec<f32>,
    /// How far the first step moves each weight, which is its gradient.
    gradients: Vec<f32>,
    peak_bytes: usize,
    seconds: f64,
    plan: String,
}

fn measure(case: Case, workers: usize, limit_bytes: Option<usize>) -> Result<Measured> {
    let side = |at: u32| {
        let id = |t: u32| (at * 31 + t * t * at + t * (at / WORDS)) % WORDS;
        Field::id_sequence(Vec::from_iter((0..case.tokens).map(id)))
    };
    let example = |at| Example::from_fields([side(at), side(at + 1)], []);
    let data = Dataset::from_examples((0..case.examples).map(example))?;
    let tower = || {
        Sequential::new()
            .add(Embedding::new(WORDS as usize, 16).initializer(Initializer::Normal(0.0, 1.0)))
            .add(Dense::new(16, case.width).activation(Activation::Gelu))
            .add(Dropout::new(0.1))
            .add(Dense::new(case.width, 16))
            .add(Lambda::new(Tensor::mean_sequences))
    };
    let model = Towers { left: tower(), right: tower() };
    let weights = || {
        let all = model.parameters().into_iter().map(|own| own.tensor().to_vec());
        all.collect::<Result<Vec<_>>>().map(|all| all.concat())
    };
    let cpu = Device::cpu();
    let trainer = Trainer::with_task(&model, Sgd::new(1.0), Matching).progress(false);
    let mut trainer = trainer.batch_size(case.examples as usize).devices(vec![cpu; workers]);
    cpu.limit_memory(limit_bytes.map(|bytes| bytes.to_string().parse()).transpose()?)?;
    cpu.release()?;
    cpu.reset_peak();
    let plan = trainer.plan(&data)?.measures().join("; ");
    let before = weights()?;
    trainer.fit_steps(&data, 1)?;
    let gradients = before.iter().zip(weights()?).map(|(before, now)| before - now).collect();
    let mut seconds = f64::INFINITY;
    for _ in 0..3 {
        let start = Instant::now();
        trainer.fit_steps(&data, 1)?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    let (losses, peak_bytes) = (trainer.history().losses().to_vec(), cpu.memory().peak_bytes);
    Ok(Measured { losses, gradients, peak_bytes, seconds, plan })
}

/// As a share of the largest expected value.
fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    errors.fold(0.0, f32::max) / expected.iter().map(|value| value.abs()).fold(0.0, f32::max)
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    tealight::set_threads(1);
    for (examples, tokens, width) in [(4096, 16, 512), (64, 64, 2048)] {
        let case = Case { examples, tokens, width };
        let fixed_bytes = |workers| {
            measure(Case { examples: 2, tokens: 1, ..case }, workers, None)
                .map(|own| own.peak_bytes)
        };
        let whole = measure(case, 1, None)?;
        let activation_bytes = whole.peak_bytes - fixed_bytes(1)?;
        println!(
            "{examples} pairs of {tokens} tokens, width {width}: whole batches take {} and {:.3} s",
            Bytes(activation_bytes),
            whole.seconds
        );
        for workers in [1, 2] {
            let fixed_bytes = fixed_bytes(workers)?;
            let cut = measure(case, workers, Some(fixed_bytes + activation_bytes / 10))?;
            println!(
                "  workers {workers}: memory {:.3}×, time {:.2}×, losses off by {:.1e}, gradients by {:.1e} ({})",
                (cut.peak_bytes - fixed_bytes) as f64 / activation_bytes as f64,
                cut.seconds / whole.seconds,
                difference(&cut.losses, &whole.losses),
                difference(&cut.gradients, &whole.gradients),
                cut.plan
            );
        }
    }
    Ok(())
}
