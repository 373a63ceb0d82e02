//! Translation with a Transformer, on subwords and in batches of tokens.

mod arguments;
mod corpus;
mod synthetic;

use std::io::{Write, stdout};
use std::path::Path;

use arguments::Arguments;
use tealight::cli;
use tealight::models::{BeamSearch, Transformer, TransformerConfig, TransformerPreset, Translator};
use tealight::prelude::*;

const CONFIG_FILE: &str = "config.json";

fn main() -> std::process::ExitCode {
    cli::main(|arguments: Arguments| match arguments.flags.is_synthetic() {
        true => synthetic::time(&arguments),
        false => learn_pairs(&arguments),
    })
}

fn saved_config(flags: &cli::Flags) -> Result<Option<TransformerConfig>> {
    flags.model_file(CONFIG_FILE)?.map(TransformerConfig::load).transpose()
}

fn choose_preset(arguments: &Arguments, usual: TransformerPreset) -> Result<TransformerPreset> {
    let saved = saved_config(&arguments.flags)?.as_ref().map(TransformerPreset::nearest);
    if saved.zip(arguments.preset).is_some_and(|(saved, chosen)| saved != chosen) {
        return Err(Error::other("a saved model keeps its size: leave --preset out"));
    }
    Ok(saved.or(arguments.preset).unwrap_or(usual))
}

fn build_model(flags: &cli::Flags, new: TransformerConfig) -> Result<Transformer> {
    let config = saved_config(flags)?.unwrap_or(new).with_dropout(flags.dropout());
    let model = Transformer::new(&config)?;
    flags.load(&model).map(|()| model)
}

fn build_trainer(model: &Transformer, learning_rate: f64) -> Trainer<'_, Transformer> {
    let optimizer = Adam::new(learning_rate).betas(0.9, 0.98).epsilon(1e-8);
    Trainer::with_task(model, optimizer, Classification::new().label_smoothing(0.1))
}

fn learn_pairs(arguments: &Arguments) -> Result<()> {
    let Arguments { flags, subwords, translate, .. } = arguments;
    let should_fit = flags.should_fit(!translate.is_empty())?;
    let preset = choose_preset(arguments, TransformerPreset::TINY)?;
    let search = BeamSearch::new(arguments.beam).length_penalty(arguments.length_penalty);
    let texts =
        translate.iter().map(|given| file_or_text(flags, given)).collect::<Result<Vec<_>>>()?;
    let built_in = include_str!("../data/pairs.tsv");
    let corpus =
        should_fit.then(|| subwords.read(flags, preset.vocabulary_size(), built_in)).transpose()?;
    let tokenizer = match &corpus {
        Some(corpus) => corpus.tokenizer.clone(),
        None => {
            subwords.tokenizer(flags)?.ok_or_else(|| Error::other("--model has no tokenizer"))?
        }
    };
    let translator = Translator::new(&tokenizer, search)?;
    texts.iter().try_for_each(|text| translator.check_lines(text))?;

    // The few built-in pairs need small batches, and are soon learnt.
    let (batch_tokens, warm_up, epochs) = match flags.files() {
        Some(_) => (preset.batch_tokens(), preset.warm_up(), 10),
        None => (256, 100, 5),
    };
    let model = build_model(flags, preset.config(tokenizer.len()))?;
    let mut trainer = build_trainer(&model, preset.learning_rate())
        .schedule(Schedule::inverse_square_root(arguments.warm_up.unwrap_or(warm_up)))
        .batch_tokens(arguments.batch_tokens.unwrap_or(batch_tokens))
        .clip_norm(1.0);
    if let Some(corpus) = &corpus {
        trainer = corpus.configure(flags, trainer);
        if let references @ [_, ..] = &corpus.references[..] {
            trainer = trainer.further_metrics(|model, pass| {
                let bleu = pass.run(|| translator.bleu(model, references))?;
                Ok(Metrics::from_means(1, [("bleu", bleu)]))
            });
        }
        let job = corpus.job(|folder| model.config().save(folder.join(CONFIG_FILE)));
        flags.fit(&mut trainer, job.epochs(epochs).leave_stdout(!texts.is_empty()))?;
    } else {
        trainer = flags.configure(trainer);
    }
    texts.iter().try_for_each(|text| {
        let print = |line| Ok(writeln!(stdout(), "{line}")?);
        trainer.inference()?.run(|| translator.translate_lines(&model, text, print))
    })
}

fn file_or_text(flags: &cli::Flags, given: &str) -> Result<Files> {
    let path = Path::new(given);
    if path.exists() {
        return Ok(flags.input(path));
    }
    // Sentences have full stops and slashes too, but seldom an ending such as `.txt`.
    let is_ending = |ending: &str| {
        ending.starts_with(|first: char| first.is_ascii_alphabetic())
            && ending.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let has_ending = path.extension().and_then(|ending| ending.to_str()).is_some_and(is_ending);
    let is_in_folder = path.parent().is_some_and(|folder| folder.is_dir());
    if (has_ending || is_in_folder) && !given.ends_with(' ') {
        return Err(Error::other(format!(
            "--translate: there is no file {given}. If that is the text to translate, end it with a space"
        )));
    }
    Ok(Files::from_text(&format!("{}\n", given.trim_end())))
}
