//! `--synthetic`: the work that the benchmarks time.

use tealight::cli;
use tealight::prelude::*;

use crate::{Arguments, build_model, build_trainer};

/// Sources of 60 random characters, and targets of 70.
pub fn time(arguments: &Arguments) -> Result<()> {
    let (flags, characters) = (&arguments.flags, arguments.flags.vocabulary_size().unwrap_or(100));
    let data = flags.synthetic_data(characters, |draw| {
        let (source, target) = (draw(60), draw(71));
        Example::from_fields(
            [Field::id_sequence(source), Field::id_sequence(&target[..70])],
            [Field::id_sequence(&target[1..])],
        )
    });
    let model = build_model(arguments, [characters; 2])?;
    flags
        .fit(&mut build_trainer(flags, &model), cli::Job::new(&data).vocabulary_size(characters))
        .map(drop)
}
