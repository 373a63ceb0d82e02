//! `--synthetic`: the work that the benchmarks time.

use tealight::cli;
use tealight::models::TransformerPreset;
use tealight::prelude::*;

use crate::{Arguments, CONFIG_FILE, build_model, build_trainer, choose_preset};

/// 128 pairs of 32 random ids on each side.
pub fn time(arguments: &Arguments) -> Result<()> {
    let (flags, preset) = (&arguments.flags, choose_preset(arguments, TransformerPreset::BASE)?);
    let model = build_model(flags, preset.config(flags.vocabulary_size().unwrap_or(32_000)))?;
    let vocabulary = model.config().vocabulary_size();
    let data = flags.synthetic_data(vocabulary, |draw| {
        let (source, target) = (draw(32), draw(33));
        Example::from_fields(
            [Field::id_sequence(source), Field::id_sequence(&target[..32])],
            [Field::id_sequence(&target[1..])],
        )
    });
    let trainer = build_trainer(&model, 1e-4).batch_tokens(arguments.batch_tokens.unwrap_or(4096));
    let job = cli::Job::new(&data).vocabulary_size(vocabulary);
    let job = job.save(|folder| model.config().save(folder.join(CONFIG_FILE)));
    flags.fit(&mut flags.configure(trainer), job).map(drop)
}
