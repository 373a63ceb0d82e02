//! The job that answers questions.

use tealight::data::Squad;
use tealight::jobs::{QaModel, QaTraining};
use tealight::models::{Answerer, Bert, BertForQuestionAnswering, Pretrained};
use tealight::prelude::*;

const BASE: &str = "tests/fixtures/transformers/bert";
const QUESTIONS: &str = "examples/data/questions.json";

#[test]
fn a_saved_run_answers_with_its_own_windows_as_an_answerer_does() -> Result<()> {
    let run = tempfile::tempdir()?;
    let builder = QaTraining::builder().max_length(28).stride(5).hold_out(0.0);
    let training = builder.checkpoints(run.path()).open(BASE, QUESTIONS)?;
    training.fit_steps(&mut training.trainer().progress(false).learning_rate(1e-2), 2)?;

    let pretrained = Pretrained::open(run.path())?;
    let model = BertForQuestionAnswering::new(Bert::new(pretrained.config()));
    assert!(pretrained.load(&model)?.newly_initialised().is_empty());
    let answerer = Answerer::new(&pretrained.windows(28, 5)?);

    let (questions, mut count) = (Squad::builder().open_unanswered(QUESTIONS)?, 0);
    QaModel::open(run.path())?.batch_size(5).answer_each(&questions, |question, found| {
        let answer = || answerer.answer(&model, question.text(), question.context());
        let expected = Pass::inference().run(answer)?;
        assert!(found.bytes == expected.bytes && (found.score - expected.score).abs() < 1e-4);
        count += 1;
        Ok(())
    })?;
    assert_eq!(count, Squad::open(QUESTIONS)?.len());
    Ok(())
}

#[test]
fn a_model_that_has_not_learnt_to_answer_is_refused() {
    assert!(QaModel::open(BASE).is_err());
}
