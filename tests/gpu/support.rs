//! The model of the `text_lstm` example at small sizes, and ways to compare runs.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;
use tealight::{MemoryKind, OutOfMemory};

pub const MIB: usize = 1 << 20;
pub const TWO_CARDS: (&str, &str) = ("CUDA_EMU_DEVICES", "1024,512");
/// Makes each tensor an allocation of the driver, of its exact size.
pub const NO_POOL: (&str, &str) = ("TEALIGHT_CUDA_POOL", "0");

pub fn card() -> Result<Device> {
    Device::cuda(0)
}

/// A word-level language model and its data.
#[derive(Clone, Copy)]
pub struct Words {
    pub vocabulary: usize,
    pub embedding_width: usize,
    pub hidden: usize,
    pub batch_size: usize,
    pub line_lengths: [usize; 2],
    pub scores_last_only: bool,
}

impl Words {
    /// Lines of uneven lengths, and widths that are not multiples of a vector load.
    pub const SMALL: Self = Self {
        vocabulary: 37,
        embedding_width: 10,
        hidden: 14,
        batch_size: 8,
        line_lengths: [1, 6],
        scores_last_only: false,
    };

    /// The batch and the embedding's width of `text_lstm --synthetic`, which decide what a step costs.
    pub const SYNTHETIC: Self = Self {
        vocabulary: 500,
        embedding_width: 256,
        hidden: 16,
        batch_size: 64,
        line_lengths: [20, 20],
        scores_last_only: true,
    };

    pub fn model(self, embedding_device: Device) -> Sequential {
        let Self { vocabulary, embedding_width, hidden, .. } = self;
        let top = Lstm::new(hidden, 2 * hidden);
        Sequential::new()
            .add(CpuEmbedding::new(vocabulary, embedding_width).on(embedding_device))
            .add(Lstm::new(embedding_width, hidden))
            .add(Dropout::new(0.2))
            .add(if self.scores_last_only { top.last() } else { top })
            .add(Dropout::new(0.2))
            .add(SoftmaxHead::new(2 * hidden, vocabulary))
    }

    /// Endless lines in which three words in four follow from the one before.
    pub fn data(self) -> Dataset {
        let (words, [shortest, longest]) = (self.vocabulary as u32, self.line_lengths);
        Dataset::from_iterator(move |_| {
            let mut random = StdRng::seed_from_u64(0);
            std::iter::repeat_with(move || {
                let length = random.random_range(shortest..=longest);
                let mut line = vec![random.random_range(0..words)];
                for position in 0..length {
                    let surprise = random.random_bool(0.25).then(|| random.random_range(0..words));
                    line.push(surprise.unwrap_or((line[position] + 1) % words));
                }
                let targets = match self.scores_last_only {
                    true => Field::id(line[length]),
                    false => Field::id_sequence(&line[1..]),
                };
                Example::new(Field::id_sequence(&line[..length]), targets)
            })
        })
    }

    pub fn trainer<M: Model>(self, model: &M, device: Device) -> Trainer<'_, M> {
        Trainer::new(model, Adam::new(0.01))
            .device(device)
            .batch_size(self.batch_size)
            .steps_per_epoch(1000)
            .progress(false)
    }

    /// Trains a new model, drops it, and returns the loss of each step.
    pub fn losses(
        self,
        [embedding_device, device]: [Device; 2],
        precision: Precision,
        steps: usize,
    ) -> Result<Vec<f32>> {
        let model = self.model(embedding_device);
        let mut trainer = self.trainer(&model, device).precision(precision);
        Ok(trainer.fit_steps(&self.data(), steps)?.losses().to_vec())
    }
}

/// Makes a test for f16 and one for bf16 of a function that takes the precision.
macro_rules! in_16_bits {
    ($test:ident) => {
        mod $test {
            #[test]
            #[ignore = "needs compute capability 7.0"]
            fn in_f16() -> tealight::Result<()> {
                super::$test(tealight::Precision::MixedF16)
            }

            #[test]
            #[ignore = "needs compute capability 8.0"]
            fn in_bf16() -> tealight::Result<()> {
                super::$test(tealight::Precision::MixedBf16)
            }
        }
    };
}
pub(crate) use in_16_bits;

pub fn weights(model: &impl Module) -> Result<Vec<f32>> {
    let parts = model.parameters().into_iter().map(|parameter| parameter.tensor().to_vec());
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

/// Asserts that the device holds only weights and optimizer state.
#[track_caller]
pub fn assert_only_state_is_held(device: Device) {
    let usage = device.memory();
    let lasting = usage.bytes_of(MemoryKind::Weights) + usage.bytes_of(MemoryKind::Optimizer);
    assert_eq!(usage.used_bytes, lasting, "{usage:?}");
}

/// The tolerance is absolute below 1 and relative above.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(is_close, "element {index} is {found}, and not {expected}");
    }
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[track_caller]
pub fn out_of_memory<T>(result: Result<T>) -> OutOfMemory {
    match result {
        Err(Error::OutOfMemory(refusal)) => *refusal,
        Err(other) => panic!("expected to run out of memory, but: {other}"),
        Ok(_) => panic!("expected to run out of memory"),
    }
}
