//! `--synthetic`: the work that the benchmarks time.

use tealight::cli;
use tealight::models::{BertConfig, Pretrained};
use tealight::prelude::*;

use crate::{Arguments, BATCH_SIZE, build_model};

/// Full windows of random words with a random span, and random weights in the model's sizes.
pub fn time(arguments: &Arguments) -> Result<()> {
    let (flags, length) = (&arguments.flags, arguments.max_length);
    let config = match flags.model() {
        Some(name) => Pretrained::open(name)?.config().clone().with_random_weights(),
        None => BertConfig::distilbert_base()
            .with_vocabulary_size(flags.vocabulary_size().unwrap_or(30_522)),
    };
    if !(1..=config.max_length()).contains(&length) {
        return Err(Error::setting(
            "--max-length",
            length,
            format!("from 1 to {}", config.max_length()),
        ));
    }
    let data = flags.synthetic_data(config.vocabulary_size(), move |draw| {
        let span = Vec::from_iter(draw(2).into_iter().map(|id| id % length as u32));
        Example::new(Field::id_sequence(draw(length)), Field::id_sequence(span))
    });
    let model = build_model(arguments, &config)?;
    let optimizer = AdamW::new(5e-5);
    let trainer =
        Trainer::with_task(&model, optimizer, SpanExtraction::new()).batch_size(BATCH_SIZE);
    let job = cli::Job::new(&data).vocabulary_size(config.vocabulary_size());
    flags.fit(&mut flags.configure(trainer), job).map(drop)
}
