//! Fine-tunes DistilBERT, or BERT, to find a question's answer in a text.

mod arguments;
mod questions;
mod synthetic;

use std::io::{Write, stderr, stdout};

use arguments::Arguments;
use questions::Questions;
use tealight::cli;
use tealight::models::{Answerer, Bert, BertConfig, BertForQuestionAnswering, Pretrained};
use tealight::prelude::*;

const DEFAULT_MODEL: &str = "distilbert/distilbert-base-uncased";
const BATCH_SIZE: usize = 16;

fn main() -> std::process::ExitCode {
    cli::main(|arguments: Arguments| {
        let flags = &arguments.flags;
        if flags.vocabulary_size().is_some() && (flags.model().is_some() || !flags.is_synthetic()) {
            return Err(Error::other("a model comes with its vocabulary: leave --vocab out"));
        }
        if flags.is_synthetic() { synthetic::time(&arguments) } else { learn_answers(&arguments) }
    })
}

fn build_model(arguments: &Arguments, config: &BertConfig) -> Result<BertForQuestionAnswering> {
    let mut bert = Bert::new(&config.clone().with_dropout(arguments.flags.dropout()));
    if let Some(device) = arguments.embedding_device {
        bert = bert.word_embedding_on(device);
    }
    let model = BertForQuestionAnswering::new(bert);
    arguments.lora.map_or(Ok(()), |rank| model.lora(rank).apply(&model)).map(|()| model)
}

fn learn_answers(arguments: &Arguments) -> Result<()> {
    let Arguments { flags, question, context, lora, .. } = arguments;
    let should_fit = flags.should_fit(question.is_some())?;
    let questions = Questions::open(flags)?;
    let Questions { all, train, validation, .. } = &questions;

    let pretrained = Pretrained::open(flags.model().unwrap_or(DEFAULT_MODEL.as_ref()))?;
    let windows = pretrained.windows(arguments.max_length, arguments.stride)?;
    let threshold = arguments.no_answer_threshold.or(pretrained.config().no_answer_threshold());
    let threshold = threshold.or(all.has_unanswerable().then_some(0.0));
    let mut config = pretrained.config().clone().with_no_answer_threshold(threshold);
    let mut answerer = Answerer::new(&windows)
        .batch_size(flags.micro_batch().or(flags.batch_size()).unwrap_or(BATCH_SIZE))
        .no_answer_threshold(threshold);
    answerer.check()?;
    let limit = questions.answer_limit(&answerer, should_fit && flags.takes_steps())?;
    if let Some(tokens) = limit {
        (config, answerer) =
            (config.with_max_answer_tokens(tokens), answerer.max_answer_tokens(tokens));
    }
    let asked = question.as_deref().zip(context.as_deref());
    let cut = asked.map(|(question, context)| windows.cut(question, context)).transpose()?;

    let model = build_model(arguments, &config)?;
    let report = pretrained.load(&model)?;
    let _ = writeln!(stderr(), "{report}");
    if !should_fit && !report.newly_initialised().is_empty() {
        return Err(Error::other(
            "this model has not learnt to answer questions. Train it with --data, or choose one \
             that has, such as distilbert/distilbert-base-cased-distilled-squad",
        ));
    }

    // The few built-in questions need more and larger steps, and so does an adapter.
    let (batch_size, epochs, rate) =
        if flags.files().is_some() { (BATCH_SIZE, 3, 5e-5) } else { (8, 4, 2e-4) };
    let rate = if lora.is_some() { 10.0 * rate } else { rate };
    let optimizer = AdamW::new(rate).decay_vectors(false);
    let mut trainer = Trainer::with_task(&model, optimizer, SpanExtraction::new())
        .schedule(Schedule::linear().warm_up_share(0.1))
        .clip_norm(1.0)
        .batch_size(batch_size);
    if !validation.is_empty() {
        trainer = trainer.validator(|model, pass| {
            let scores = pass.run(|| answerer.evaluate(model, validation))?;
            Ok(Metrics::from_means(scores.questions(), scores.means()))
        });
    }
    let mut trainer = flags.configure(trainer);
    if let Some(checkpoints) = questions.checkpoints(flags, limit) {
        trainer = trainer.checkpoints(checkpoints);
    }
    if should_fit {
        windows.check(validation)?;
        let read = if flags.only_evaluates() { validation } else { all };
        let examples = train.examples(&windows)?;
        let job = cli::Job::new(&examples)
            .epochs(epochs)
            .examples(read.len())
            .data_summary(read.summary()?)
            .vocabulary_size(pretrained.config().vocabulary_size());
        flags.fit(&mut trainer, job.save(|folder| pretrained.save(&model, folder)))?;
    }
    if let Some(((question, context), cut)) = asked.zip(cut) {
        if trainer.current_plan().is_none() {
            // Predicting makes a plan, which fits the model and the longest window into the budget.
            trainer.predict(&Dataset::from_examples([cut[0].example()])?)?;
        }
        let answer = trainer.inference()?.run(|| answerer.answer(&model, question, context))?;
        writeln!(
            stdout(),
            "{}",
            if answer.text.is_empty() { "(no answer)" } else { &answer.text }
        )?;
    }
    Ok(())
}
