//! No gradient is dropped in silence.

use tealight::prelude::*;

use crate::support::{CLASSES, FEATURES, Loss, assert_close, assert_fails, rows_of_features};

#[test]
fn a_penalty_on_a_gradient_is_an_error_unless_it_is_detached() -> Result<()> {
    let weight = Parameter::new([1], Initializer::Constant(3.0));
    let input = Tensor::new([1.0], [1])?.tracked()?;
    input.mul(&weight.tensor())?.sum_all()?.backward()?;
    let penalised =
        |gradient: Tensor| weight.tensor().add(&gradient.powf(2.0)?)?.sum_all()?.backward();
    assert_fails(penalised(input.gradient().unwrap()), &["no second derivatives", "detach"]);
    assert_fails(penalised(weight.gradient()?.unwrap()), &["no second derivatives"]);

    weight.clear_gradient();
    penalised(input.gradient().unwrap().detach()?)?;
    assert_eq!(weight.gradient()?.unwrap().to_vec()?, [1.0]);
    Ok(())
}

#[test]
fn a_task_that_takes_gradients_of_its_inputs_can_be_split() -> Result<()> {
    let fit = |examples| {
        let model = Dense::new(FEATURES, CLASSES);
        let task = Loss(|model: &Dense, batch: &Batch| {
            let input = batch.input(0)?.tracked()?;
            if !Pass::is_training() {
                return model.forward(&input)?.cross_entropy(&batch.target(0)?);
            }
            input.powf(2.0)?.sum_all()?.backward()?;
            let moved = input.add(&input.gradient().unwrap().detach()?)?;
            model.forward(&moved)?.cross_entropy(&batch.target(0)?)
        });
        let trainer = Trainer::with_task(&model, Sgd::new(0.1), task).progress(false);
        trainer.micro_batch(examples).fit(&rows_of_features(12)?, 2)
    };
    assert_close(fit(5)?.losses(), fit(12)?.losses());
    Ok(())
}

#[test]
fn probabilities_before_a_loss_that_takes_logits_are_refused_by_their_layer() -> Result<()> {
    let data = rows_of_features(12)?;
    let dense = || Sequential::new().add(Dense::new(FEATURES, CLASSES));
    let softmax = || Lambda::new(|logits| logits.softmax(1));
    for (model, named) in [
        (dense().add(softmax()), "`softmax` in layer `1` (Lambda)"),
        (
            dense().add(softmax().recomputed().examples_at_a_time(5)).add(Dropout::new(0.1)),
            "`softmax` in layer `1`",
        ),
        (
            dense().add(Dense::new(CLASSES, CLASSES).activation(Activation::Sigmoid)),
            "`sigmoid` in layer `1` (Dense)",
        ),
    ] {
        let mut trainer = Trainer::new(&model, Adam::new(0.1)).progress(false);
        assert_fails(trainer.fit(&data, 1), &["takes logits", named]);
        assert_fails(trainer.predict(&data), &["takes logits", named]);
    }
    let (logits, targets) = (Tensor::new([0.5, -1.0], [2, 1])?, Tensor::new([1.0, 0.0], [2])?);
    assert_fails(loss::binary_cross_entropy(&logits.sigmoid()?, &targets, None), &["`sigmoid`"]);

    let (logits, label) = (Tensor::new([0.5, -1.0], [1, 2])?, Tensor::ids([1], [1])?);
    let loss = |logits: &Tensor| logits.cross_entropy(&label)?.to_vec();
    assert_close(&loss(&logits.softmax(1)?.log()?)?, &loss(&logits)?);
    Ok(())
}

#[test]
fn a_trainable_parameter_outside_the_model_is_refused() -> Result<()> {
    let (data, gain) =
        (rows_of_features(12)?, Parameter::new([CLASSES], Initializer::Constant(1.0)));
    let captured = gain.clone();
    let scaled = Lambda::new(move |logits| logits.mul(&captured.tensor()));
    let model = Sequential::new().add(Dense::new(FEATURES, CLASSES)).add(scaled);
    let fit = || Trainer::new(&model, Adam::new(0.1)).progress(false).fit(&data, 1);
    assert_fails(fit(), &["layer `1` (Lambda)", "neither trained nor saved"]);
    gain.set_frozen(true);
    assert_eq!(fit()?.steps(), 1);
    Ok(())
}

#[test]
fn a_gradient_of_candles_that_is_right_only_for_one_example_is_refused_for_several() -> Result<()> {
    let layer = CandleLayer::new(|weights| {
        tealight::candle_nn::conv1d(4, 8, 3, Default::default(), weights)
    })?;
    let run = |examples: usize| {
        let values = Vec::from_iter((0..examples * 40).map(|at| (at as f32).sin()));
        Pass::training(0, 0).run(|| layer.forward(&Tensor::new(values, [examples, 4, 10])?))
    };
    run(1)?;
    assert_fails(run(2), &["`weight`", "conv1d"]);
    Ok(())
}
