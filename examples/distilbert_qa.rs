//! Fine-tunes DistilBERT, or BERT, to find a question's answer in a text.

use std::io::{Write, stderr, stdout};

use tealight::{
    cli,
    data::Squad,
    models::{Bert, BertConfig, BertForQuestionAnswering, Pretrained, Reader},
    prelude::*,
};

const DEFAULT_MODEL: &str = "distilbert/distilbert-base-uncased";
const BATCH_SIZE: usize = 16;

/// Fine-tunes a model from the Hugging Face hub on questions in SQuAD's formats, and answers one.
#[derive(clap::Parser)]
struct Arguments {
    /// The most tokens in a window: the question, and a part of its context
    #[arg(long, value_name = "N", default_value_t = 384)]
    max_length: usize,
    /// The tokens of context that neighbouring windows share
    #[arg(long, value_name = "N", default_value_t = 128)]
    stride: usize,
    /// Train only the head and LoRA adapters of this rank
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// Where the word embedding lives and runs. Default: with the rest
    #[arg(long, value_name = "DEVICE")]
    embedding_device: Option<Device>,
    /// Answer this, after training or with --model
    #[arg(long, value_name = "TEXT", requires = "context", conflicts_with = "synthetic")]
    question: Option<String>,
    /// The text that holds the answer
    #[arg(long, value_name = "TEXT", requires = "question")]
    context: Option<String>,
    /// Give no answer where that scores this much above the best span. Default: 0 for SQuAD 2.0
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    no_answer_threshold: Option<f32>,
    #[command(flatten)]
    flags: cli::Flags,
}

fn main() -> std::process::ExitCode {
    cli::main(|arguments: Arguments| {
        let flags = &arguments.flags;
        if flags.target_files().is_some() || flags.validation_targets.is_some() {
            return Err(Error::other("a question holds its own answers: leave --targets out"));
        }
        if flags.vocabulary().is_some() && (flags.model.is_some() || !flags.synthetic) {
            return Err(Error::other("a model comes with its vocabulary: leave --vocab out"));
        }
        if flags.synthetic { time_synthetic(&arguments) } else { learn_answers(&arguments) }
    })
}

fn build_model(arguments: &Arguments, config: &BertConfig) -> Result<BertForQuestionAnswering> {
    let mut bert = Bert::new(&config.clone().with_dropout(arguments.flags.dropout));
    if let Some(device) = arguments.embedding_device {
        bert = bert.word_embedding_on(device);
    }
    let model = BertForQuestionAnswering::new(bert);
    arguments.lora.map_or(Ok(()), |rank| model.lora(rank).apply(&model)).map(|()| model)
}

fn learn_answers(arguments: &Arguments) -> Result<()> {
    let Arguments { flags, question, context, lora, .. } = arguments;
    let should_fit = flags.should_fit(question.is_some())?;
    let squad = Squad::builder().skip_bad_rows(flags.skip_bad_rows);
    let built_in = || Files::from_text(include_str!("data/questions.json"));
    let all = squad.open(flags.files().unwrap_or_else(built_in))?;
    let (train, held_out) = all.split(flags.validation_fraction())?;
    let validation = flags.validation_file().map_or(Ok(held_out), |path| squad.open(path))?;

    let pretrained = Pretrained::open(flags.model.as_deref().unwrap_or(DEFAULT_MODEL.as_ref()))?;
    let threshold = arguments.no_answer_threshold.or(pretrained.config().no_answer_threshold());
    let threshold = threshold.or(all.has_unanswerable().then_some(0.0));
    let model =
        build_model(arguments, &pretrained.config().clone().with_no_answer_threshold(threshold))?;
    let windows = pretrained.windows(arguments.max_length, arguments.stride)?;
    let reader = Reader::new(&windows)
        .batch_size(flags.micro_batch.or(flags.batch_size).unwrap_or(BATCH_SIZE))
        .no_answer_threshold(threshold);
    reader.check()?;
    let asked = question.as_deref().zip(context.as_deref());
    asked.map(|(question, context)| windows.cut(question, context)).transpose()?;
    let _ = writeln!(stderr(), "{}", pretrained.load(&model)?);

    // The few built-in questions need more and larger steps, and so does an adapter.
    let (batch_size, epochs, rate) =
        if flags.files().is_some() { (BATCH_SIZE, 3, 5e-5) } else { (8, 4, 2e-4) };
    let rate = flags.learning_rate.unwrap_or(if lora.is_some() { 10.0 * rate } else { rate });
    let optimizer = AdamW::new(rate).decay_vectors(false);
    let mut trainer = Trainer::with_task(&model, optimizer, SpanExtraction::new())
        .schedule(Schedule::linear().warm_up_share(0.1))
        .clip_norm(1.0)
        .batch_size(batch_size);
    if !validation.is_empty() {
        trainer = trainer.validator(|model, pass| {
            let scores = pass.run(|| reader.evaluate(model, &validation))?;
            Ok(Metrics::from_means(scores.questions(), scores.means()))
        });
    }
    let mut trainer = flags.configure(trainer);
    if should_fit {
        windows.check(&validation)?;
        let examples = train.examples(&windows)?;
        let job = cli::Job::new(&examples)
            .epochs(epochs)
            .examples(if flags.only_evaluates() { &validation } else { &all }.len())
            .vocabulary(pretrained.config().vocabulary());
        flags.fit(&mut trainer, job.save(|folder| pretrained.save(&model, folder)))?;
    }
    if let Some((question, context)) = asked {
        let answer = trainer.inference()?.run(|| reader.answer(&model, question, context))?;
        writeln!(
            stdout(),
            "{}",
            if answer.text.is_empty() { "(no answer)" } else { &answer.text }
        )?;
    }
    Ok(())
}

/// Full windows of random words with a random span, and random weights in the model's sizes.
fn time_synthetic(arguments: &Arguments) -> Result<()> {
    let (flags, length) = (&arguments.flags, arguments.max_length);
    let config = match &flags.model {
        Some(name) => Pretrained::open(name)?.config().clone(),
        None => BertConfig::distilbert_base().with_vocabulary(flags.vocabulary().unwrap_or(30_522)),
    };
    if !(1..=config.max_length()).contains(&length) {
        return Err(Error::setting(
            "--max-length",
            length,
            format!("from 1 to {}", config.max_length()),
        ));
    }
    let data = flags.synthetic_data(config.vocabulary(), move |draw| {
        let span = Vec::from_iter(draw(2).into_iter().map(|id| id % length as u32));
        Example::new(Field::ids(draw(length)), Field::ids(span))
    });
    let model = build_model(arguments, &config)?;
    let optimizer = AdamW::new(flags.learning_rate.unwrap_or(5e-5));
    let trainer =
        Trainer::with_task(&model, optimizer, SpanExtraction::new()).batch_size(BATCH_SIZE);
    let job = cli::Job::new(&data).vocabulary(config.vocabulary());
    flags.fit(&mut flags.configure(trainer), job).map(drop)
}
