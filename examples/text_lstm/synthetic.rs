//! `--synthetic`: the work that the benchmarks time.

use tealight::cli;
use tealight::prelude::*;

use crate::{Arguments, build_model, build_trainer};

/// Lines of random words, and one more to predict.
pub fn time(arguments: &Arguments) -> Result<()> {
    let (flags, words) = (&arguments.flags, arguments.flags.vocabulary_size().unwrap_or(20_000));
    let length = arguments.length.get().into();
    let data = flags.synthetic_data(words, move |draw| {
        Example::new(Field::id_sequence(draw(length)), Field::id(draw(1)[0]))
    });
    let model = build_model(arguments, words, None)?;
    flags
        .fit(&mut build_trainer(flags, &model), cli::Job::new(&data).vocabulary_size(words))
        .map(drop)
}
