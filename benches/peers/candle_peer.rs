//! The two LSTM workloads on stock candle: candle-nn's layers and optimizer, and candle's autograd.
//!
//! `benches/compare` runs it. The flags and the report are those of `measure.py`.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, IndexOp, Module, Result, Tensor, Var};
use candle_nn::loss::cross_entropy;
use candle_nn::ops::dropout;
use candle_nn::{AdamW, Embedding, LSTM, Linear, Optimizer, ParamsAdamW, RNN, VarBuilder, VarMap};
use clap::{Parser, ValueEnum};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const WARM_UP_STEPS: usize = 2;
const LEARNING_RATE: f64 = 1e-3;
const EPSILON: f64 = 1e-7;

#[derive(Parser)]
struct Arguments {
    workload: Workload,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    vocab: u32,
    #[arg(long)]
    batch_size: std::num::NonZeroUsize,
    #[arg(long)]
    steps: std::num::NonZeroUsize,
    #[arg(long = "device", value_parser = ["cpu"])]
    _device: Option<String>,
    #[arg(long = "precision", value_parser = ["f32"])]
    _precision: Option<String>,
    #[arg(long)]
    report: PathBuf,
}

#[derive(Clone, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Workload {
    TextLstm,
    Seq2seqLstm,
}

/// Gives random ids `[examples, length]` for a length.
type Draw<'a> = &'a mut dyn FnMut(usize) -> Result<Tensor>;

trait Model: Sized {
    fn new(vocabulary: usize, variables: &VarBuilder<'_>) -> Result<Self>;
    fn loss(&self, draw: Draw<'_>) -> Result<Tensor>;
}

fn lstm(inputs: usize, width: usize, variables: VarBuilder<'_>) -> Result<LSTM> {
    candle_nn::lstm(inputs, width, Default::default(), variables)
}

struct TextLstm {
    embedding: Embedding,
    layers: [LSTM; 2],
    head: Linear,
}

impl Model for TextLstm {
    fn new(vocabulary: usize, variables: &VarBuilder<'_>) -> Result<Self> {
        Ok(Self {
            embedding: candle_nn::embedding(vocabulary, 256, variables.pp("embedding"))?,
            layers: [lstm(256, 256, variables.pp(0))?, lstm(256, 512, variables.pp(1))?],
            head: candle_nn::linear(512, vocabulary, variables.pp("head"))?,
        })
    }

    fn loss(&self, draw: Draw<'_>) -> Result<Tensor> {
        let [lower, upper] = &self.layers;
        let states = lower.seq(&self.embedding.forward(&draw(20)?)?)?;
        let states = upper.seq(&dropout(&lower.states_to_tensor(&states)?, 0.2)?)?;
        let last = dropout(states[states.len() - 1].h(), 0.2)?;
        cross_entropy(&self.head.forward(&last)?, &draw(1)?.flatten_all()?)
    }
}

struct Seq2SeqLstm {
    /// The identity matrix, whose rows are the one-hot vectors.
    one_hot: Embedding,
    encoder: LSTM,
    decoder: LSTM,
    head: Linear,
}

impl Model for Seq2SeqLstm {
    fn new(vocabulary: usize, variables: &VarBuilder<'_>) -> Result<Self> {
        Ok(Self {
            one_hot: Embedding::new(Tensor::eye(vocabulary, DType::F32, &Device::Cpu)?, vocabulary),
            encoder: lstm(vocabulary, 256, variables.pp("encoder"))?,
            decoder: lstm(vocabulary, 256, variables.pp("decoder"))?,
            head: candle_nn::linear(256, vocabulary, variables.pp("head"))?,
        })
    }

    fn loss(&self, draw: Draw<'_>) -> Result<Tensor> {
        let (source, target) = (self.one_hot.forward(&draw(60)?)?, draw(71)?);
        let read = self.encoder.seq(&source)?;
        let previous = self.one_hot.forward(&target.i((.., ..70))?)?;
        let states = self.decoder.seq_init(&previous, &read[read.len() - 1])?;
        let hidden = self.decoder.states_to_tensor(&states)?.flatten_to(1)?;
        cross_entropy(&self.head.forward(&hidden)?, &target.i((.., 1..))?.flatten_all()?)
    }
}

/// Each variable with the running mean of its gradient's square. candle-nn has no RMSprop.
struct RmsProp(Vec<(Var, Tensor)>, f64);

impl Optimizer for RmsProp {
    type Config = f64;

    fn new(variables: Vec<Var>, learning_rate: f64) -> Result<Self> {
        let with_mean = |variable: Var| variable.zeros_like().map(|mean| (variable, mean));
        Ok(Self(variables.into_iter().map(with_mean).collect::<Result<_>>()?, learning_rate))
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        for (variable, mean) in &mut self.0 {
            let Some(gradient) = gradients.get(variable) else { continue };
            *mean = mean.affine(0.9, 0.0)?.add(&gradient.sqr()?.affine(0.1, 0.0)?)?.detach();
            let direction = gradient.div(&mean.sqrt()?.affine(1.0, EPSILON)?)?;
            variable.set(&variable.sub(&direction.affine(self.1, 0.0)?)?)?;
        }
        Ok(())
    }

    fn learning_rate(&self) -> f64 {
        self.1
    }

    fn set_learning_rate(&mut self, learning_rate: f64) {
        self.1 = learning_rate;
    }
}

/// Each step's loss and seconds.
fn train<M: Model, O: Optimizer>(job: &Arguments, config: O::Config) -> Result<Vec<(f32, f64)>> {
    let variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let model = M::new(job.vocab as usize, &builder)?;
    let mut optimizer = O::new(variables.all_vars(), config)?;
    let (mut random, examples) = (StdRng::seed_from_u64(0), job.batch_size.get());
    let mut draw = |length: usize| {
        let ids = (0..examples * length).map(|_| random.random_range(0..job.vocab));
        Tensor::from_iter(ids, &Device::Cpu)?.reshape((examples, length))
    };
    let mut step = || {
        let loss = model.loss(&mut draw)?;
        optimizer.backward_step(&loss)?;
        loss.to_scalar()
    };
    let timed = |_| {
        let start = Instant::now();
        Ok((step()?, start.elapsed().as_secs_f64()))
    };
    (0..job.steps.get()).map(timed).collect()
}

fn locked_version() -> Option<&'static str> {
    let (_, rest) = include_str!("../../Cargo.lock").split_once("name = \"candle-core\"")?;
    rest.split('"').nth(1)
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    // `cargo bench` and `cargo test --all-targets` run this too, without its flags.
    if !std::env::args().any(|argument| argument.starts_with("--report")) {
        return Ok(());
    }
    let job = Arguments::parse();
    let adam =
        ParamsAdamW { lr: LEARNING_RATE, eps: EPSILON, weight_decay: 0.0, ..Default::default() };
    let steps = match job.workload {
        Workload::TextLstm => train::<TextLstm, AdamW>(&job, adam),
        Workload::Seq2seqLstm => train::<Seq2SeqLstm, RmsProp>(&job, LEARNING_RATE),
    };
    let (losses, mut seconds): (Vec<_>, Vec<_>) = steps?.into_iter().unzip();
    let settled = &mut seconds[WARM_UP_STEPS.min(losses.len() - 1)..];
    settled.sort_by(f64::total_cmp);
    let report = serde_json::json!({
        "version": locked_version(),
        "losses": losses,
        "seconds_per_step": settled[(settled.len() - 1) / 2].midpoint(settled[settled.len() / 2]),
        "peak_bytes": {"cpu": tealight_sys::platform().peak_resident_bytes()},
    });
    Ok(fs::write(&job.report, format!("{report}\n"))?)
}
