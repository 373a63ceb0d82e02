//! Fine-tunes DistilBERT, or BERT, to find a question's answer in a text.

mod arguments;
mod stored_run;
mod synthetic;

use std::io::{Write, stderr, stdout};

use arguments::Arguments;
use stored_run::StoredRun;
use tealight::cli;
use tealight::data::Squad;
use tealight::jobs::{Answering, Questions};
use tealight::models::{Bert, BertConfig, BertForQuestionAnswering, Pretrained};
use tealight::prelude::*;

const DEFAULT_MODEL: &str = "distilbert/distilbert-base-uncased";
const BATCH_SIZE: usize = Answering::BATCH_SIZE;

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
    let run = StoredRun::find(flags)?;
    let reader = Squad::builder().skip_bad_rows(flags.skip_bad_rows()).strict_answers(run.is_old);
    let built_in = || Files::from_text(include_str!("../data/questions.json"));
    let files = flags.files().unwrap_or_else(built_in);
    let questions =
        Questions::open(&reader, files, flags.validation_files(), flags.validation_fraction())?;
    let Questions { all, train, validation, .. } = &questions;

    let pretrained = Pretrained::open(flags.model().unwrap_or(DEFAULT_MODEL.as_ref()))?;
    let Arguments { max_length, stride, no_answer_threshold, .. } = *arguments;
    let answering = Answering::new(&pretrained, max_length, stride, no_answer_threshold)?
        .suited_to(&questions)
        .batch_size(flags.micro_batch().or(flags.batch_size()).unwrap_or(BATCH_SIZE));
    answering.answerer().check()?;
    let limit = run.answer_limit(answering.answerer(), train, should_fit && flags.takes_steps())?;
    let answering = answering.max_answer_tokens(limit);
    let (windows, answerer) = (answering.windows(), answering.answerer());
    let asked = question.as_deref().zip(context.as_deref());
    let cut = asked.map(|(question, context)| windows.cut(question, context)).transpose()?;

    let model = build_model(arguments, answering.config())?;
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
    let trainer = answering.trainer(&model, rate, validation).batch_size(batch_size);
    let mut trainer = flags.configure(trainer);
    if let Some(checkpoints) = run.checkpoints(flags, limit) {
        trainer = trainer.checkpoints(checkpoints);
    }
    if should_fit {
        windows.check(validation)?;
        let read = if flags.only_evaluates() { validation } else { all };
        let examples = train.examples(windows)?;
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
