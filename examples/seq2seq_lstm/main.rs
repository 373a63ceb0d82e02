//! Character-level translation with an LSTM encoder and decoder, on sentence pairs of any number.

mod arguments;
mod data;
mod synthetic;

use std::io::{Write, stdout};

use arguments::Arguments;
use data::{Data, read_data};
use tealight::cli;
use tealight::data::PairVocabularies;
use tealight::models::{BeamSearch, Seq2Seq};
use tealight::prelude::*;
use tealight::train::MODEL_FILE;

const VOCABULARY_FILE: &str = "characters.json";

fn main() -> std::process::ExitCode {
    cli::main(|arguments: Arguments| match arguments.flags.is_synthetic() {
        true => synthetic::time(&arguments),
        false => learn_pairs(&arguments),
    })
}

fn build_model(
    Arguments { flags, embedding, .. }: &Arguments,
    sizes: [usize; 2],
) -> Result<Seq2Seq> {
    let saved = flags.model_file(MODEL_FILE)?.map(Seq2Seq::saved_embedding).transpose()?.flatten();
    let model = Seq2Seq::new(sizes[0], sizes[1], 256, embedding.or(saved))
        .dropout(flags.dropout().unwrap_or(0.0));
    flags.load(&model).map(|()| model)
}

fn build_trainer<'a>(flags: &cli::Flags, model: &'a Seq2Seq) -> Trainer<'a, Seq2Seq> {
    flags.configure(Trainer::new(model, RmsProp::new(1e-3)).batch_size(64))
}

fn learn_pairs(arguments: &Arguments) -> Result<()> {
    let Arguments { flags, translate, .. } = arguments;
    if flags.vocabulary_size().is_some() {
        return Err(Error::other("every character gets an id: --vocab is for --synthetic"));
    }
    let saved = flags.model_file(VOCABULARY_FILE)?.map(PairVocabularies::load).transpose()?;
    let should_fit = flags.should_fit(!translate.is_empty())?;
    let data = should_fit.then(|| read_data(arguments, saved.as_ref())).transpose()?;
    let vocabularies = data.as_ref().map(|data| data.pairs.vocabularies()).or(saved.as_ref());
    let vocabularies = vocabularies.ok_or_else(|| Error::other("--model has no vocabulary"))?;
    // A text that cannot be translated is refused now, and not after training.
    translate.iter().try_for_each(|text| vocabularies.source().check_known(text))?;

    let sizes = [vocabularies.source().len(), vocabularies.target().len()];
    let model = build_model(arguments, sizes)?;
    let mut trainer = build_trainer(flags, &model);
    if let Some(Data { pairs, train, validation }) = &data {
        trainer = trainer.validation(validation);
        let job = cli::Job::new(train)
            .epochs(30)
            .examples(pairs.examples().len())
            .vocabulary_size(sizes[1])
            .data_summary(pairs.summary());
        flags.fit(
            &mut trainer,
            job.save(|folder| Ok(vocabularies.save(folder.join(VOCABULARY_FILE))?)),
        )?;
    }
    let search = BeamSearch::new(arguments.beam.into());
    for text in translate {
        let translation =
            trainer.inference()?.run(|| model.translate(vocabularies, text, &search))?;
        writeln!(stdout(), "{translation}")?;
    }
    Ok(())
}
