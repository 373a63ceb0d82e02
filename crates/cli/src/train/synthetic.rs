//! `--synthetic`: the work that the benchmarks time.

use std::sync::Arc;

use tealight::cli::Job;
use tealight::data::{Batching, ImageProcessor};
use tealight::jobs::{ChatTraining, NextToken, Tuning};
use tealight::layers::BatchStatistics;
use tealight::models::{Decoder, DecoderConfig, ImageClassifier, PretrainedDecoder};
use tealight::prelude::*;

use super::shared::Shared;

/// A larger batch repeats them, so that they take little memory.
const DISTINCT_PICTURES: usize = 32;

/// The workload `lm_finetune`: a loss at every position of 4 × 256 random ids, under plain AdamW.
/// Without `--model`, the decoder has the sizes of SmolLM2-135M and random weights.
pub fn time_decoder(shared: &Shared, base_bits: Option<u8>) -> Result<()> {
    let flags = &shared.flags;
    let model = match flags.model_that_the_job_checks() {
        Some(name) => PretrainedDecoder::open(name)?.model()?,
        None => {
            let config = DecoderConfig::smollm2_135m();
            let vocabulary = flags.vocabulary_size().unwrap_or(config.vocabulary_size());
            Decoder::new(&config.with_vocabulary_size(vocabulary))
        }
    };
    match (base_bits, flags.model()) {
        (None, _) => {}
        (Some(4), Some(_)) => {
            model.block_weights().iter().try_for_each(Parameter::quantize_to_nf4)?
        }
        (Some(bits), _) => {
            return Err(Error::setting("--base-bits", bits, "4, and given with --model"));
        }
    }
    if let Tuning::Lora(rank) = shared.tuning().unwrap_or(Tuning::Lora(ChatTraining::LORA_RANK)) {
        model.lora(rank).apply(&model)?;
    }

    let (config, length) = (model.config(), shared.max_length.unwrap_or(256));
    if !(1..=config.max_length()).contains(&length) {
        let expected = format!("from 1 to {}, the model's limit", config.max_length());
        return Err(Error::setting("--max-length", length, expected));
    }
    let data = flags.synthetic_data(config.vocabulary_size(), move |draw| {
        let ids = draw(length + 1);
        Example::new(
            Field::id_sequence(ids[..length].to_vec()),
            Field::id_sequence(ids[1..].to_vec()),
        )
    });
    let trainer = Trainer::with_task(&model, AdamW::new(2e-4), NextToken).batch_size(4);
    let precision = flags.precision_or(|device| config.fastest_precision(device));
    let job = Job::new(&data).brief().vocabulary_size(config.vocabulary_size());
    flags.fit(&mut flags.configure(trainer).precision(precision), job).map(drop)
}

/// The workload `image_classifier`: the same 32 random pictures in each step, with random labels,
/// under plain AdamW. Without `--model`, it is a ResNet-18 with random weights and 1,000 classes.
pub fn time_image_classifier(shared: &Shared, statistics: BatchStatistics) -> Result<()> {
    /// With these, random bytes have a mean of 0 and a variance of 1.
    const MEAN: f32 = 0.5;
    const DEVIATION: f32 = 0.29;
    let flags = &shared.flags;
    let builder = ImageClassifier::builder().dropout(flags.dropout());
    let model = match flags.model_that_the_job_checks() {
        Some(name) => builder.open(name)?,
        None => builder.untrained_resnet18(flags.vocabulary_size().unwrap_or(1000))?,
    };
    statistics.apply(&model)?;
    if let Some(Tuning::Lora(rank)) = shared.tuning() {
        model.lora(rank)?.apply(&model)?;
    }
    let processor = model.folder().map(ImageProcessor::load).transpose()?;
    let shape = processor.map_or([3, 224, 224], |own| own.shape());
    let (classes, batch_size) = (model.classes().len(), flags.batch_size().unwrap_or(32));

    let labels = flags.synthetic_data(classes, |draw| Example::unlabelled(Field::id(draw(1)[0])));
    let pictures = (0..batch_size.clamp(1, DISTINCT_PICTURES)).map(|index| {
        let bytes = random_bytes(index, shape.iter().product());
        Field::pixels(bytes, shape, &[MEAN; 3], &[DEVIATION; 3])
    });
    let pictures = Arc::new(pictures.collect::<Result<Vec<_>, _>>()?);
    let data = Dataset::from_fallible_iterator(move |epoch| {
        let (pictures, singly) = (pictures.clone(), Batching::examples(1).prefetch(0));
        let labels = labels.batches(&singly, epoch, 0).into_iter().flatten();
        labels.zip((0..pictures.len()).cycle()).map(move |(label, index)| {
            Ok(Example::new(pictures[index].clone(), label?.inputs()[0].clone()))
        })
    });
    let data = data.version(&format!("synthetic, {classes} classes"));
    let trainer = Trainer::new(&model, AdamW::new(1e-3)).batch_size(32);
    let job = Job::new(&data).brief().vocabulary_size(classes);
    flags.fit(&mut flags.configure(trainer), job).map(drop)
}

/// The top bytes of a linear congruential sequence.
fn random_bytes(seed: usize, count: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed as u64), next).skip(2);
    states.take(count).map(|state| (state >> 56) as u8).collect()
}
