//! Logits, gradients and updates against those of `transformers`.

use std::path::Path;

use tealight::data::Squad;
use tealight::models::{Bert, BertForQuestionAnswering, BertForSequenceClassification, Pretrained};
use tealight::prelude::*;
use tealight_nn::TensorFile;

use crate::distance::compare_gradients;
use crate::support::{
    FAMILIES, built_in_questions, distance, first_batch, fixture, largest, logits, open, windows,
};

const CLASSES: [&str; 3] = ["one", "two", "three"];

/// Compares with a file that the script's `reference` wrote for this head and these questions.
pub fn compare(
    pretrained: &Pretrained,
    head: &str,
    questions: &Path,
    reference: &Path,
) -> Result<()> {
    let bert = Bert::new(&pretrained.config().clone().with_dropout(0.0).with_labels(CLASSES));
    let spans = Squad::open(questions)?.examples(&windows(pretrained)?)?;
    let mut file = TensorFile::open(reference)?;
    if head == "span" {
        let model = BertForQuestionAnswering::new(bert);
        return compare_model(pretrained, &model, SpanExtraction::new(), &spans, &mut file);
    }
    let classes = spans.map(|window| {
        let class = Field::id((window.tokens() % CLASSES.len()) as u32);
        Example::from_fields(window.into_fields().0, [class])
    });
    let model = BertForSequenceClassification::new(bert);
    compare_model(pretrained, &model, Classification::new(), &classes, &mut file)
}

fn compare_model<M: Model>(
    pretrained: &Pretrained,
    model: &M,
    task: impl Task<M> + Clone,
    data: &Dataset,
    file: &mut TensorFile,
) -> Result<()> {
    let report = pretrained.load(model)?;
    assert_eq!(report.missing(), [""; 0]);
    for (name, parameter) in model.named_parameters() {
        if report.newly_initialised().contains(&name) {
            file.read_into(&format!("initial.{name}"), &parameter)?;
        }
    }
    let (batch, expected) = (first_batch(data)?, file.read_floats("logits")?);
    let logit_error = distance(&logits(model, &batch)?, &expected) / largest(&expected);
    assert!(logit_error <= 1e-4, "the logits are off by {logit_error} of the largest");

    let score = Pass::training(0, 0).run(|| task.score(model, &batch))?;
    score.loss().backward_scaled(1.0 / batch.len() as f32)?;
    let stored = file.names().into_iter().filter(|name| name.starts_with("gradient."));
    assert_eq!(stored.count(), model.parameters().len());
    let gradient_error =
        compare_gradients(model, |name| file.read_floats(&format!("gradient.{name}")))?;

    let rate = file.read_floats("learning_rate")?[0].into();
    let history = Trainer::with_task(model, AdamW::new(rate).decay_vectors(false), task)
        .schedule(Schedule::linear().warm_up(2))
        .clip_norm(1.0)
        .batch_size(4)
        .shuffle(false)
        .progress(false)
        .fit_steps(data, 10)?;
    let loss_error = distance(history.losses(), &file.read_floats("losses")?);
    assert!(loss_error <= 1e-3, "the losses are off by {loss_error}: {:?}", history.losses());
    println!(
        "logits {logit_error:.1e}, gradients {gradient_error:.2} of their allowance, losses {loss_error:.1e}"
    );
    Ok(())
}

fn compare_tiny(head: &str) -> Result<()> {
    FAMILIES.map(fixture).iter().try_for_each(|folder| {
        let reference = folder.join(format!("{head}.safetensors"));
        compare(&open(folder)?, head, &built_in_questions(), &reference)
    })
}

#[test]
fn question_answering_learns_as_in_transformers() -> Result<()> {
    compare_tiny("span")
}

#[test]
fn sequence_classification_learns_as_in_transformers() -> Result<()> {
    compare_tiny("class")
}
