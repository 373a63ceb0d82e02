//! Small models whose losses are compared over a few steps. They reach the optimizers' kernels,
//! graphs, and the copies that overlap with arithmetic.

use super::comparison::Case;
use crate::models::{Transformer, TransformerConfig};
use crate::prelude::*;

const STEPS: usize = 4;
const WORDS: usize = 37;

/// Every step has the same batch, so that the loss falls fast and shows a wrong update.
fn case<M: Model>(
    name: &str,
    build: fn() -> Result<M>,
    examples: fn() -> Result<Vec<Example>>,
    trainer: for<'a> fn(&'a M) -> Trainer<'a, M>,
) -> Case {
    Case::new(format!("training {name}"), move |device, precision| {
        let (model, examples) = (build()?, examples()?);
        let trainer = trainer(&model).device(device).precision(precision).progress(false);
        let mut trainer = trainer.batch_size(examples.len()).shuffle(false);
        let history = trainer.fit_steps(&Dataset::from_examples(examples)?, STEPS)?;
        Ok(vec![("the losses".into(), history.losses().to_vec())])
    })
}

pub(super) fn cases() -> Vec<Case> {
    vec![
        case("an LSTM", lstm, next_words, |model| {
            Trainer::new(model, Adam::new(0.02)).clip_norm(1.0)
        }),
        case("with offload", streamed, next_words, |model| {
            Trainer::new(model, RmsProp::new(0.002)).micro_batch(2)
        }),
        case("with 8-bit state", perceptron, next_words, |model| {
            Trainer::new(model, AdamW::new(0.01)).eight_bit_state(true)
        }),
        case("a wide head", wide_head, next_words, |model| Trainer::new(model, Adam::new(0.002))),
        case("a Transformer", transformer, translations, |model| {
            Trainer::new(model, Sgd::new(0.02).momentum(0.9))
        }),
        case("on images", convolutional, pictures, |model| Trainer::new(model, Sgd::new(0.05))),
    ]
}

fn lstm() -> Result<Sequential> {
    let body = Sequential::new().add(CpuEmbedding::new(WORDS, 10)).add(Lstm::new(10, 19));
    Ok(body.add(Dropout::new(0.2)).add(Gru::new(19, 19)).add(SoftmaxHead::new(19, WORDS)))
}

fn streamed() -> Result<Sequential> {
    let block = EncoderBlock::new(16, 2, 24).causal().dropout(0.1).recomputed().streamed();
    let body = Sequential::new().add(Embedding::new(WORDS, 16)).add(block);
    Ok(body.add(SoftmaxHead::new(16, WORDS).mixed().optimizer_offloaded()))
}

/// Its matrices are large enough for their state to be kept in 8 bits.
fn perceptron() -> Result<Sequential> {
    Ok(Sequential::new().add(Embedding::new(WORDS, 128)).add(SoftmaxHead::new(128, WORDS)))
}

/// Its gradient is kept as two factors.
fn wide_head() -> Result<Sequential> {
    Ok(Sequential::new().add(Embedding::new(WORDS, 256)).add(SoftmaxHead::new(256, 4099)))
}

fn transformer() -> Result<Transformer> {
    Transformer::new(&TransformerConfig::base(WORDS).with_sizes(32, 1, 48).with_layers(1, 1))
}

#[derive(Module)]
struct Stem {
    convolution: Conv2d,
    norm: BatchNorm,
    pool: MaxPool2d,
}

impl Layer for Stem {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let fused = self.norm.fused().after(&self.convolution).activation(Activation::Relu);
        fused.max_pool(&self.pool).forward(images.clone())
    }
}

fn convolutional() -> Result<Sequential> {
    let convolution = Conv2d::new(3, 8, 3).padding(1).without_bias();
    let stem = Stem { convolution, norm: BatchNorm::new(8), pool: MaxPool2d::new(3).stride(2) };
    Ok(Sequential::new().add(stem).add(Flatten::new()).add(SoftmaxHead::new(8 * 4 * 4, 3)))
}

fn lines() -> impl Iterator<Item = Vec<u32>> {
    (0..4)
        .map(|line| Vec::from_iter((0..6 + line).map(|word| (5 * line + 3 * word) % WORDS as u32)))
}

fn next_words() -> Result<Vec<Example>> {
    let example = |line: Vec<u32>| {
        Example::new(Field::id_sequence(&line[..line.len() - 1]), Field::id_sequence(&line[1..]))
    };
    Ok(lines().map(example).collect())
}

fn translations() -> Result<Vec<Example>> {
    let example = |line: Vec<u32>| {
        let inputs = [Field::id_sequence(&line[..]), Field::id_sequence(&line[..line.len() - 1])];
        Example::from_fields(inputs, [Field::id_sequence(&line[1..])])
    };
    Ok(lines().map(example).collect())
}

fn pictures() -> Result<Vec<Example>> {
    let example = |index: u32| {
        let pixels = (0..243).map(|pixel| ((243 * index + pixel).pow(2) as f32).sin());
        Ok(Example::new(Field::shaped(Vec::from_iter(pixels), &[3, 9, 9])?, Field::id(index % 3)))
    };
    (0..12).map(example).collect()
}
