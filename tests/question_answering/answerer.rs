//! From logits to answers, with a model whose logits are known.

use serde_json::json;
use tealight::data::Squad;
use tealight::models::{Answerer, Bert, BertForQuestionAnswering};
use tealight::prelude::*;

use crate::support::{
    answerer, assert_refused, built_in_questions, examples, fixture, open, span_trainer, windows,
};

/// Gives each word two fixed logits, wherever it stands.
#[derive(Module)]
struct Marker {
    logits: Embedding,
}

impl Model for Marker {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.logits.forward(&inputs[0])
    }
}

fn marker(marks: &[(&str, [f32; 2])]) -> Result<Marker> {
    let (pretrained, mut table) = (open(fixture("bert"))?, [[0.0; 2]; 128]);
    for (word, logits) in marks {
        let [ids, _] = pretrained.tokenizer().encode(word, 3)?;
        table[ids.as_ids().unwrap()[1] as usize] = *logits;
    }
    let logits = Embedding::new(128, 2);
    logits.weight().set(&Tensor::new(table.as_flattened(), [128, 2])?)?;
    Ok(Marker { logits })
}

/// Six tokens of context fit beside a question of one.
fn small_answerer() -> Result<Answerer> {
    Ok(Answerer::new(&open(fixture("bert"))?.windows(10, 2)?))
}

fn ask(answerer: &Answerer, model: &Marker, context: &str) -> Result<String> {
    Ok(Pass::inference().run(|| answerer.answer(model, "who", context))?.text)
}

#[test]
fn the_best_span_of_all_windows_is_cut_from_the_original_text() -> Result<()> {
    let model = marker(&[
        ("who", [9.0, 9.0]),
        ("was", [3.0, 0.0]),
        ("is", [0.0, 3.0]),
        ("in", [2.0, 2.0]),
    ])?;
    let context = format!("in {}😀 WÁS  the\tIs {}", "the ".repeat(20), "the ".repeat(9));
    for batch_size in [1, 16] {
        assert_eq!(
            ask(&small_answerer()?.batch_size(batch_size), &model, &context)?,
            "WÁS  the\tIs"
        );
    }
    Ok(())
}

#[test]
fn a_span_runs_forwards_and_is_not_too_long() -> Result<()> {
    let model = marker(&[
        ("was", [3.0, 0.0]),
        ("is", [0.0, 3.0]),
        ("in", [2.5, 2.5]),
        ("the", [-9.0, -9.0]),
    ])?;
    assert_eq!(ask(&small_answerer()?, &model, "is the in the was")?, "in");
    assert_eq!(
        ask(&small_answerer()?.max_answer_tokens(3), &model, "in was the is")?,
        "was the is"
    );
    assert_eq!(ask(&small_answerer()?.max_answer_tokens(2), &model, "in was the is")?, "in");
    assert_eq!(ask(&small_answerer()?, &model, "")?, "");
    Ok(())
}

#[test]
fn the_longest_answer_follows_the_training_answers_and_is_saved() -> Result<()> {
    let (pretrained, folder) = (open(fixture("bert"))?, tempfile::tempdir()?);
    let limit_for = |answerer: Answerer, words: usize| {
        let (context, answer) = ("in ".repeat(50), "in ".repeat(words));
        let row = json!({"question": "who", "context": context, "answers": {"text": answer, "answer_start": 3}});
        answerer.max_answer_tokens_for(&Squad::open(Files::from_text(&row.to_string()))?)
    };
    assert_eq!((limit_for(small_answerer()?, 29)?, limit_for(small_answerer()?, 41)?), (30, 41));

    let config = pretrained.config().clone().with_max_answer_tokens(41);
    pretrained.save(&BertForQuestionAnswering::new(Bert::new(&config)), &folder)?;
    assert_eq!(limit_for(Answerer::new(&open(&folder)?.windows(10, 2)?), 1)?, 41);
    Ok(())
}

#[test]
fn no_answer_wins_only_by_more_than_the_threshold() -> Result<()> {
    let model = marker(&[("[CLS]", [2.0, 2.0]), ("in", [1.5, 1.5])])?;
    let answer = Pass::inference().run(|| small_answerer()?.answer(&model, "who", "the in"))?;
    assert_eq!(
        (&*answer.text, answer.bytes, answer.score, answer.no_answer_score),
        ("in", 4..6, 3.0, 4.0)
    );

    assert_eq!(ask(&small_answerer()?.no_answer_threshold(0.5), &model, "the in")?, "");
    assert_eq!(ask(&small_answerer()?.no_answer_threshold(1.0), &model, "the in")?, "in");
    Ok(())
}

#[test]
fn scores_are_percentages_and_squad_2_allows_no_answer() -> Result<()> {
    let model = marker(&[("[CLS]", [1.0, 1.0]), ("in", [2.0, 2.0])])?;
    let row = |context: &str, answers: &[&str]| {
        let answers = json!({"text": answers, "answer_start": vec![0; answers.len()]});
        json!({"question": "who", "context": context, "answers": answers}).to_string()
    };
    let rows =
        [row("in", &["in"]), row("in was is", &["in was is"]), row("was", &[]), row("in", &[])];
    let squad = Squad::open(Files::from_text(&rows.join("\n")))?;

    let scores =
        Pass::inference().run(|| small_answerer()?.batch_size(3).evaluate(&model, &squad))?;
    assert_eq!((scores.questions(), scores.exact_match(), scores.f1()), (4, 50.0, 62.5));
    Ok(())
}

#[test]
fn the_answerers_loss_equals_the_trainers() -> Result<()> {
    let pretrained = open(fixture("bert"))?;
    let (model, squad) = (answerer(&pretrained)?, Squad::open(built_in_questions())?);
    let (answerer, examples) = (Answerer::new(&windows(&pretrained)?), examples(&pretrained)?);
    assert!(examples.len() > Some(squad.len()));

    let found = Pass::inference().run(|| answerer.evaluate(&model, &squad))?.loss();
    let expected = span_trainer(&model, 0.0).evaluate(&examples)?.loss();
    assert!((found - expected).abs() < 1e-5, "{found} for {expected}");
    Ok(())
}

#[test]
fn logits_that_are_no_numbers_and_options_that_cannot_work_are_refused() -> Result<()> {
    let model = marker(&[("in", [f32::NAN, 0.0])])?;
    assert_refused(ask(&small_answerer()?, &model, "in"), &["NaN"]);
    assert_refused(ask(&small_answerer()?.batch_size(0), &model, "the"), &["batch size is 0"]);
    assert_refused(
        ask(&small_answerer()?.max_answer_tokens(0), &model, "the"),
        &["longest answer"],
    );
    Ok(())
}
