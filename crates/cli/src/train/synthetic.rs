//! `--synthetic`: the work that the benchmarks time.

use tealight::cli::Job;
use tealight::jobs::{ChatTraining, NextToken, Tuning};
use tealight::models::{Decoder, DecoderConfig, PretrainedDecoder};
use tealight::prelude::*;

use super::shared::Shared;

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
