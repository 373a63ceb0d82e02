//! A word-level LSTM language model, with its embedding on the CPU.

mod arguments;
mod data;
mod synthetic;

use std::io::{Write, stdout};

use arguments::Arguments;
use data::read_data;
use tealight::cli;
use tealight::models::Sampling;
use tealight::prelude::*;

const TOKENIZER_FILE: &str = "tokenizer.json";

fn main() -> std::process::ExitCode {
    cli::main(|arguments: Arguments| {
        if arguments.flags.is_synthetic() {
            synthetic::time(&arguments)
        } else {
            learn_text(&arguments)
        }
    })
}

fn build_model(arguments: &Arguments, words: usize, text: Option<&Dataset>) -> Result<Sequential> {
    let Arguments { flags, embedding_device, .. } = arguments;
    let dropout = flags.dropout().unwrap_or(0.2);
    let model = match arguments.dense_embedding || !embedding_device.is_cpu() {
        false => Sequential::new().add(CpuEmbedding::new(words, 256)),
        true => Sequential::new().add(
            Embedding::new(words, 256).row_wise(!arguments.dense_embedding).on(*embedding_device),
        ),
    };
    let (top, mut head) = (Lstm::new(256, 512), SoftmaxHead::new(512, words));
    if let Some(text) = text.filter(|_| !arguments.zero_bias && flags.model().is_none()) {
        head = head.with_label_counts(&text.label_counts(words)?)?;
    }
    let model = model
        .add(Lstm::new(256, 256))
        .add(Dropout::new(dropout))
        .add(if arguments.prefixes || flags.is_synthetic() { top.last() } else { top })
        .add(Dropout::new(dropout))
        .add(head);
    flags.load(&model).map(|()| model)
}

fn build_trainer<'a>(flags: &cli::Flags, model: &'a Sequential) -> Trainer<'a, Sequential> {
    flags.configure(Trainer::new(model, Adam::new(1e-3)).batch_size(64))
}

fn learn_text(arguments: &Arguments) -> Result<()> {
    let Arguments { flags, prompt, top_k, .. } = arguments;
    let temperature = arguments.temperature.unwrap_or(if top_k.is_some() { 1.0 } else { 0.0 });
    let sampling = Sampling::temperature(temperature).top_k(*top_k).seed(flags.seed());

    let saved = flags.model_file(TOKENIZER_FILE)?.map(WordTokenizer::load).transpose()?;
    let should_fit = flags.should_fit(prompt.is_some())?;
    let data = should_fit.then(|| read_data(arguments, saved.as_ref())).transpose()?;
    let tokenizer = data.as_ref().map(|data| data.corpus.tokenizer()).or(saved.as_ref());
    let tokenizer = tokenizer.ok_or_else(|| Error::other("--model has no tokenizer"))?;
    let words = tokenizer.vocabulary().len();
    if saved.is_some() && flags.vocabulary_size().is_some_and(|limit| limit < words) {
        return Err(Error::other("a saved model keeps its vocabulary: leave --vocab out"));
    }

    let model = build_model(arguments, words, data.as_ref().map(|data| &data.train_lines))?;
    if let Some(prompt) = prompt {
        // A prompt that cannot work is refused now, and not after training.
        sampling.continue_text(&model, tokenizer, prompt, 0)?;
    }
    let mut trainer = build_trainer(flags, &model);
    if let Some(data) = &data {
        trainer = trainer.validation(&data.validation);
        let job = cli::Job::new(&data.train)
            .epochs(10)
            .examples(data.examples)
            .vocabulary_size(words)
            .data_summary(data.corpus.summary())
            .perplexity();
        flags.fit(
            &mut trainer,
            job.save(|folder| Ok(tokenizer.save(folder.join(TOKENIZER_FILE))?)),
        )?;
    }
    if let Some(prompt) = prompt {
        let rest = trainer
            .inference()?
            .run(|| sampling.continue_text(&model, tokenizer, prompt, arguments.words))?;
        writeln!(stdout(), "{}", WordTokenizer::join(prompt, &rest))?;
    }
    Ok(())
}
