//! candle and candle-nn computations as layers.

use rand::{Rng, SeedableRng, rngs::StdRng};
use tealight::{
    GradientCheck,
    candle_core::Tensor as CandleTensor,
    candle_nn::{self, VarBuilder, ops},
    prelude::*,
};

use crate::support::{assert_refused, devices, random, take_gradients, weights};

/// Noisy 6 × 6 pictures of one bar, across (class 0) or down (class 1).
fn bars(count: usize) -> Result<Dataset> {
    let mut random = StdRng::seed_from_u64(0);
    let picture = |index: usize| {
        let (class, place) = (index % 2, random.random_range(0..6));
        let is_bar = |pixel: usize| [pixel / 6, pixel % 6][class] == place;
        let pixels = (0..36).map(|pixel| f32::from(is_bar(pixel)) + random.random_range(-0.3..0.3));
        Example::new(
            Field::shaped(Vec::from_iter(pixels), &[1, 6, 6]).unwrap(),
            Field::id(class as u32),
        )
    };
    Ok(Dataset::from_examples((0..count).map(picture))?)
}

#[test]
fn a_convolutional_net_learns_to_tell_bars_apart() -> Result<()> {
    let (train, validation) = bars(160)?.split(0.25);
    for device in devices() {
        let model = Sequential::new()
            .add(CandleLayer::new(|weights| {
                candle_nn::conv2d(1, 4, 3, Default::default(), weights)
            })?)
            .add(CandleLayer::function(|maps| maps.relu()?.max_pool2d(2)?.flatten_from(1)))
            .add(Dropout::new(0.1))
            .add(SoftmaxHead::new(16, 2));
        let mut trainer = Trainer::new(&model, Adam::new(0.03)).device(device).progress(false);
        let before = trainer.evaluate(&validation)?.accuracy().unwrap();
        trainer.fit(&train, 12)?;
        let after = trainer.evaluate(&validation)?.accuracy().unwrap();
        assert!(before < 0.8 && after >= 0.95, "from {before} to {after} on {device}");
    }
    Ok(())
}

/// Linear, a norm, and Linear again.
fn sandwich(
    norm: fn(
        &CandleTensor,
        &CandleTensor,
        &CandleTensor,
    ) -> tealight::candle_core::Result<CandleTensor>,
) -> Result<CandleLayer> {
    CandleLayer::new(move |weights: VarBuilder| {
        let parts = candle_nn::layer_norm(6, 1e-5, weights.pp("norm"))?;
        Ok(candle_nn::seq()
            .add(candle_nn::linear(4, 6, weights.pp("first"))?)
            .add_fn(move |input| norm(input, parts.weight(), parts.bias().unwrap()))
            .add(candle_nn::linear(6, 3, weights.pp("second"))?))
    })
}

fn backward(layer: &CandleLayer) -> Result<()> {
    let output = Pass::training(0, 0).run(|| layer.forward(&random(&[5, 4], 0).tracked()?))?;
    output.mul(&random(output.shape(), 1))?.sum_all()?.backward()
}

#[test]
fn gradients_that_layer_norm_drops_are_named_and_the_slow_form_has_them() -> Result<()> {
    let fast = sandwich(|input, weight, bias| {
        input.apply(&candle_nn::LayerNorm::new(weight.clone(), bias.clone(), 1e-5))
    })?;
    assert_refused(backward(&fast), &["`first.weight`", "`norm.bias`", "layer_norm_slow"]);

    let slow = sandwich(|input, weight, bias| ops::layer_norm_slow(input, weight, bias, 1e-5))?;
    backward(&slow)?;
    assert_eq!(take_gradients(&slow).len(), slow.parameter_count());
    let check = GradientCheck::new().parameters(slow.parameters());
    check.run(&[random(&[5, 4], 0)], |input| slow.forward(&input[0]))
}

#[test]
fn a_gradient_dropped_behind_a_residual_connection_is_noticed() {
    let layer = CandleLayer::function(|input| input + ops::softmax_last_dim(input)?);
    assert_refused(backward(&layer), &["the input", "softmax"]);
}

#[test]
fn candles_own_random_numbers_are_refused() {
    let layer = CandleLayer::function(|input| ops::dropout(input, 0.5));
    assert_refused(backward(&layer), &["tealight's `Dropout`"]);
}

#[test]
fn running_statistics_change_only_when_a_step_is_committed() -> Result<()> {
    let norm = CandleLayer::new(|weights| candle_nn::batch_norm(4, 1e-5, weights))?;
    let mut optimizer = Optimizer::new(Sgd::new(0.0), norm.parameters());
    let before = weights(&norm);

    backward(&norm)?;
    optimizer.clear_gradients();
    optimizer.step()?;
    assert_eq!(weights(&norm), before);

    backward(&norm)?;
    assert_eq!(weights(&norm), before);
    optimizer.step()?;
    assert_ne!(weights(&norm), before);
    Ok(())
}

#[test]
fn a_tensor_given_to_candle_is_never_written_over() -> Result<()> {
    let given = random(&[64, 64], 0).scale(1.0)?.to_candle()?;
    let expected = given.flatten_all()?.to_vec1::<f32>()?;
    for seed in 1..5 {
        random(&[64, 64], seed).scale(2.0)?;
    }
    assert_eq!(Tensor::from_candle(&given)?.to_vec()?, expected);
    Ok(())
}
