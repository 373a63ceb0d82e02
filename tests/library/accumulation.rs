//! Micro-batches, placement and batch sizes never change the mathematics.

use tealight::IGNORED_LABEL;
use tealight::prelude::*;

use crate::support::{WORDS, assert_close, devices, language_model, lines, weights};

/// With plain descent at rate 1, the weights move by exactly the gradient.
fn gradient(data: &Dataset, micro_batch: usize, dropout: f32) -> Result<Vec<f32>> {
    let model = language_model(dropout);
    let mut trainer =
        Trainer::new(&model, Sgd::new(1.0)).shuffle(false).micro_batch(micro_batch).progress(false);
    model.prepare(Device::cpu(), 0);
    let before = weights(&model);
    trainer.fit_steps(data, 1)?;
    Ok(before.iter().zip(weights(&model)).map(|(before, after)| before - after).collect())
}

#[test]
fn lines_of_11_and_101_words_give_one_sum_divided_by_110() -> Result<()> {
    let data = lines(&[10, 100]);
    let model = language_model(0.0);
    model.prepare(Device::cpu(), 0);
    let batch = data.batches(&tealight::data::Batching::examples(2), 0, 0)?.next().unwrap()?;
    model
        .forward(&batch.input(0)?)?
        .cross_entropy(&batch.target(0)?)?
        .scale(1.0 / 110.0)?
        .backward()?;
    let expected = crate::support::take_gradients(&model);

    assert_close("two micro-batches", &gradient(&data, 1, 0.0)?, &expected, 1e-5);
    Ok(())
}

#[test]
fn uneven_micro_batches_give_the_whole_batch_gradient_with_dropout_on() -> Result<()> {
    let data = lines(&[1, 9, 0, 0, 4, 7, 2]);
    let whole = gradient(&data, 7, 0.4)?;
    assert_ne!(whole, gradient(&data, 7, 0.0)?);
    for micro_batch in [1, 2, 3] {
        assert_close("gradients", &gradient(&data, micro_batch, 0.4)?, &whole, 1e-5);
    }
    Ok(())
}

#[test]
fn devices_and_placement_give_the_same_losses() -> Result<()> {
    let losses = |device, embedding_device, micro_batch: usize| {
        let model = Sequential::new()
            .add(Embedding::new(WORDS, 5).row_wise(true).on(embedding_device))
            .add(Dropout::new(0.3))
            .add(Gru::new(5, 7))
            .add(SoftmaxHead::new(7, WORDS));
        let trainer = Trainer::new(&model, Adam::new(0.01)).device(device).batch_size(5);
        let history = trainer
            .micro_batch(micro_batch)
            .progress(false)
            .fit(&lines(&[3, 8, 1, 5, 2, 6, 4]), 3)?;
        Result::<_>::Ok(history.losses().to_vec())
    };
    let expected = losses(Device::cpu(), Device::cpu(), 5)?;
    for device in devices() {
        for embedding_device in devices() {
            assert_close("losses", &losses(device, embedding_device, 2)?, &expected, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn an_epoch_weighs_each_target_alike_at_any_batch_size() -> Result<()> {
    // A model that answers 0, so each example's loss is its target squared: 10, 10 and 9.
    let targets = Field::float_rows([10f32.sqrt(), 10f32.sqrt(), 3.0], &[])?;
    let data = Dataset::from_arrays([Field::float_rows([0.0; 3], &[1])?], [targets])?;
    let model = Dense::new(1, 1).without_bias();
    let trainer = |batch_size| {
        let trainer = Trainer::with_task(&model, Sgd::new(0.1), Regression::new());
        trainer.batch_size(batch_size).shuffle(false).progress(false)
    };

    let history = trainer(2).fit(&data, 1)?;
    assert_close("steps", history.losses(), &[10.0, 9.0], 1e-6);
    assert!((history.epochs()[0].training().loss() - 29.0 / 3.0).abs() < 1e-5);
    for batch_size in 1..=3 {
        assert!((trainer(batch_size).evaluate(&data)?.loss() - 29.0 / 3.0).abs() < 1e-5);
    }
    Ok(())
}

#[test]
fn a_batch_without_targets_makes_no_update() -> Result<()> {
    let ignored = Example::new(Field::id_sequence([1, 2]), Field::id_sequence([IGNORED_LABEL; 2]));
    let empty = Example::new(Field::id_sequence([]), Field::id_sequence([]));
    let real = Example::new(Field::id_sequence([1, 2]), Field::id_sequence([2, 3]));
    let train = |examples: Vec<Example>| {
        let model = language_model(0.0);
        let mut trainer =
            Trainer::new(&model, Adam::new(0.1)).batch_size(1).shuffle(false).progress(false);
        let history = trainer.fit(&Dataset::from_examples(examples)?, 1)?;
        Result::<_>::Ok((history.losses().to_vec(), weights(&model)))
    };
    assert_eq!(train(vec![ignored, real.clone(), empty])?, train(vec![real])?);
    Ok(())
}

#[test]
fn a_seed_fixes_every_bit_and_another_changes_them() -> Result<()> {
    for device in devices() {
        let train = |seed| {
            let model = language_model(0.3);
            let trainer = Trainer::new(&model, Adam::new(0.01)).device(device).seed(seed);
            trainer.batch_size(2).progress(false).fit(&lines(&[3, 8, 1, 5, 2]), 2)?;
            Result::<_>::Ok(weights(&model))
        };
        assert_eq!(train(7)?, train(7)?);
        assert_ne!(train(7)?, train(8)?);
    }
    Ok(())
}

#[test]
fn a_hand_written_loop_matches_the_trainer() -> Result<()> {
    let (data, by_trainer, by_hand) = (lines(&[3, 8, 1]), language_model(0.3), language_model(0.3));
    Trainer::new(&by_trainer, Adam::new(0.01)).shuffle(false).progress(false).fit(&data, 3)?;

    by_hand.prepare(Device::cpu(), 0);
    let mut optimizer = Optimizer::new(Adam::new(0.01), by_hand.parameters());
    let in_order = tealight::data::Batching::examples(3).shuffle(false);
    let batch = data.batches(&in_order, 0, 0)?.next().unwrap()?;
    for number in 0..3 {
        let forward = || by_hand.forward(&batch.input(0)?)?.cross_entropy(&batch.target(0)?);
        optimizer.backward(&Pass::training(0, number).run(forward)?, 12)?;
        optimizer.step()?;
    }
    assert_eq!(weights(&by_hand), weights(&by_trainer));
    Ok(())
}
