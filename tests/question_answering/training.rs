//! The same result however a BERT's batch is split and wherever its parts run.

use tealight::models::{Bert, BertForQuestionAnswering};
use tealight::prelude::*;

use crate::support::{
    FAMILIES, answerer, assert_close, assert_refused, examples, fixture, open, span_trainer,
};

type Configure =
    for<'a> fn(Trainer<'a, BertForQuestionAnswering>) -> Trainer<'a, BertForQuestionAnswering>;

/// Dropout is on.
fn losses(family: &str, build: impl Fn(Bert) -> Bert, configure: Configure) -> Result<Vec<f32>> {
    let pretrained = open(fixture(family))?;
    let model = BertForQuestionAnswering::new(build(Bert::new(pretrained.config())));
    assert!(pretrained.load(&model)?.missing().is_empty());
    let mut trainer = configure(span_trainer(&model, 1e-2).batch_size(8));
    Ok(trainer.fit_steps(&examples(&pretrained)?, 8)?.losses().into())
}

#[test]
fn micro_batches_and_recomputation_change_no_loss() -> Result<()> {
    for family in FAMILIES {
        let whole = losses(family, |bert| bert, |trainer| trainer)?;
        let split = losses(family, |bert| bert, |trainer| trainer.micro_batch(3))?;
        assert_close(&split, &whole, 1e-5);
        assert_close(&losses(family, Bert::recomputed_blocks, |trainer| trainer)?, &whole, 1e-5);
    }
    Ok(())
}

/// With the `cuda` feature, a missing card fails the test.
fn card() -> Option<Device> {
    cfg!(feature = "cuda").then(|| Device::cuda(0).unwrap())
}

#[test]
fn a_pinned_word_embedding_stays_on_the_cpu_and_changes_no_loss() -> Result<()> {
    fn last_device() -> Device {
        card().unwrap_or(Device::cpu())
    }
    let pin = |bert: Bert| bert.word_embedding_on(Device::cpu());
    let pinned = losses("bert", pin, |trainer| trainer.device(last_device()))?;
    assert_close(&pinned, &losses("bert", |bert| bert, |trainer| trainer)?, 2e-5);

    let bert = pin(Bert::new(open(fixture("bert"))?.config()));
    bert.prepare(last_device(), 0);
    for (name, parameter) in bert.named_parameters() {
        let expected = if name.contains("word_embeddings") { Device::cpu() } else { last_device() };
        assert_eq!(parameter.device(), expected, "{name}");
    }
    Ok(())
}

#[test]
fn float16_follows_float32() -> Result<()> {
    let pretrained = open(fixture("distilbert"))?;
    let data = examples(&pretrained)?.take(8);
    for device in [Device::cpu()].into_iter().chain(card()) {
        let model = answerer(&pretrained)?;
        let mut trainer = span_trainer(&model, 2e-2).device(device).precision(Precision::MixedF16);
        let before = trainer.evaluate(&data)?.loss();
        let exact = span_trainer(&answerer(&pretrained)?, 0.0).evaluate(&data)?.loss();
        assert!((before - exact).abs() < 1e-2, "{before} for {exact}");

        trainer.fit_steps(&data, 30)?;
        assert!(trainer.evaluate(&data)?.loss() < 0.7 * before);
    }
    Ok(())
}

#[test]
fn a_span_outside_its_example_is_refused() -> Result<()> {
    let model = answerer(&open(fixture("distilbert"))?)?;
    let evaluate = |target: Field| {
        let short = Example::new(Field::id_sequence([2, 5, 3]), target.clone());
        let long = Example::new(Field::id_sequence([2, 5, 6, 7, 3]), target);
        span_trainer(&model, 0.0).evaluate(&Dataset::from_examples([short, long])?)
    };
    assert_refused(evaluate(Field::id_sequence([1, 3])), &["[1, 3]", "3 tokens"]);
    assert_refused(evaluate(Field::id(1)), &["two positions"]);
    Ok(())
}
